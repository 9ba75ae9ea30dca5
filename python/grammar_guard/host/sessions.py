"""Takes a turn that failed its final check out of its streaming session.

SGLang commits a turn when it finishes, which is before its check. The turn is taken back when the
next one arrives, since every rank sees that arrival at the same point.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from grammar_guard.hooks import hook
from grammar_guard.host import runtime
from grammar_guard.host.runtime import Runtime

_TURN = "grammar_guard_turn"
# The attributes of a session that are not its history.
_NOT_HISTORY = (_TURN, "close_on_finish", "last_active_time")


@dataclass
class _Turn:
    history: dict[str, Any]
    """The session's attributes before this turn."""
    req: Any = None
    """Set once the turn has been committed with a final check to pass."""
    check: Future[None] | None = None
    """None on the ranks that do not run it."""


def is_streaming_turn(req: Any) -> bool:
    return hasattr(req.session, _TURN)


def note_check(req: Any, check: Future[None] | None) -> None:
    """Every rank calls this for a streaming turn that goes to its final check."""
    turn = getattr(req.session, _TURN)
    turn.req, turn.check = req, check


@hook("sglang.srt.session.session_controller.Session.create_req")
def create_req(original: Callable[..., Any], session: Any, *args: Any, **kwargs: Any) -> Any:
    """A streaming session keeps a turn that failed its final check."""
    state = runtime.active
    if state is not None and session.streaming and not session._inflight:
        last = getattr(session, _TURN, None)
        if last is not None and last.req is not None:
            _take_back_if_failed(state, session, last)
        history = {k: copy.copy(v) for k, v in vars(session).items() if k not in _NOT_HISTORY}
        setattr(session, _TURN, _Turn(history))
    return original(session, *args, **kwargs)


def _take_back_if_failed(state: Runtime, session: Any, turn: _Turn) -> None:
    # This waits only if the client did not wait for the reply, and then for one check.
    failed = turn.check is not None and turn.check.exception() is not None
    if state.ranks.highest(int(failed)):
        turn.req.release_mm_inputs_on_abort()
        vars(session).update(turn.history)
        # As after an abort, the next turn computes the history's KV cache again.
        state.scheduler.tree_cache.release_session(session.session_id)

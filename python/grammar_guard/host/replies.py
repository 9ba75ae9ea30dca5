"""Holds a reply's last message until a worker has run its final check.

The request itself is over by then and its memory is released, so the scheduler waits for nothing.
Only the rank that sends replies checks them; the others have no decision to agree with.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from types import SimpleNamespace
from typing import Any

from grammar_guard import limits
from grammar_guard.errors import as_guard_error
from grammar_guard.hooks import hook
from grammar_guard.host import release, runtime, sessions
from grammar_guard.host.finish import abort_reason
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.host.runtime import HeldReply, Runtime

_STREAMER = "sglang.srt.managers.scheduler_components.output_streamer.SchedulerOutputStreamer"


@hook(f"{_STREAMER}.stream_output")
def stream_output(
    original: Callable[..., None], streamer: Any, reqs: list[Any], *args: Any, **kwargs: Any
) -> None:
    """`stop` is sent with no final check, and text is sent that a stop would trim."""
    state = runtime.active
    if state is None or all(req.grammar is None for req in reqs):
        return original(streamer, reqs, *args, **kwargs)
    state.masks.accept_queued()  # So that a rejected token is known before it is streamed.
    now = []
    for req in reqs:
        grammar = req.grammar
        if not isinstance(grammar, RequestGrammar):
            now.append(req)
        elif not req.finished():
            # Text that has been sent can no longer be trimmed: at a stop string, or at a failure
            # on which the ranks have yet to agree.
            may_stop = grammar.stops is not None and grammar.stops.is_undecided()
            if not may_stop and grammar.guard.error is None:
                now.append(req)
        elif (held := _start_check(state, streamer, req, grammar)) is None:
            _count(state, req, grammar)
            now.append(req)
        else:
            grammar.is_counted = True  # Once its check is done.
            streamer.send_to_detokenizer = SimpleNamespace(send_output=held.messages.append)
            try:
                original(streamer, [req], *args, **kwargs)
            finally:
                streamer.send_to_detokenizer = held.sender
            state.held.append(held)
    return original(streamer, now, *args, **kwargs)


@hook(f"{release.SCHEDULER}.process_input_requests")
def send_checked(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Replies whose final check is done are sent on each turn of the loop."""
    state = runtime.active
    if state is not None and state.held:
        _send_checked(state)
    return original(*args, **kwargs)


@hook(f"{release.SCHEDULER}.maybe_sleep_on_idle")
def stay_awake(original: Callable[..., None], scheduler: Any) -> None:
    """An idle scheduler would sleep for a second on a reply that awaits its check."""
    state = runtime.active
    if state is None or not state.held:
        original(scheduler)
    else:
        wait([held.check for held in state.held], limits.IDLE_WAIT_SECONDS, FIRST_COMPLETED)
        _send_checked(state)


def _start_check(
    state: Runtime, streamer: Any, req: Any, grammar: RequestGrammar
) -> HeldReply | None:
    reply, grammar.unchecked = grammar.unchecked, None
    if reply is None or grammar.check is None or grammar.constraint is None:
        return None
    in_session = sessions.is_streaming_turn(req)
    # Each pipeline stage has its own copy of a session.
    checks_here = state.ranks.leads if in_session else state.reports
    check = state.compiler.check(grammar.check, reply) if checks_here else None
    if in_session:
        sessions.note_check(req, check)
    if check is None or not state.reports:
        return None
    if state.has_detokenizer:
        finish = req.finished_reason.to_json()["type"]
        return HeldReply(req.rid, grammar.constraint, finish, check, streamer.send_to_detokenizer)
    # The Rust frontend takes no message that could be held.
    if (error := check.exception()) is not None:
        req.finished_reason = abort_reason(
            state, req.rid, grammar.constraint, as_guard_error(error)
        )
    return None


def _count(state: Runtime, req: Any, grammar: RequestGrammar) -> None:
    reason = req.finished_reason.to_json()
    # A prefill server's handoff has the length 0. So has the request with which SGLang caches the
    # prompt when `n` is above 1.
    is_reply = req.sampling_params.max_new_tokens and reason.get("length") != 0
    if is_reply and grammar.constraint is not None and state.reports and not grammar.is_counted:
        state.metrics.replies.labels(reason["type"]).inc()
    grammar.is_counted = True


def _send_checked(state: Runtime) -> None:
    for held in [held for held in state.held if held.check.done()]:
        state.held.remove(held)
        error = held.check.exception()
        state.metrics.replies.labels(held.finish_reason if error is None else "abort").inc()
        for message in held.messages:
            if error is not None:
                reason = abort_reason(state, held.rid, held.constraint, as_guard_error(error))
                message.finished_reasons[0] = reason.to_json()
            held.sender.send_output(message)

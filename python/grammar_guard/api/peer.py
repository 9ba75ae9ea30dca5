"""Under prefill/decode disaggregation, ends a request when its other side has, with the same cause.

Both servers get each request, and each waits five minutes for the other to start the transfer. One
that refuses the request never starts it, and a transfer that fails carries no cause. So a server
that gives up leaves a note on the board of `api/note_board.py`, and both servers poll that.
"""

from __future__ import annotations

import asyncio
import logging
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import aiohttp
from sglang.srt.disaggregation.utils import FAKE_BOOTSTRAP_HOST
from sglang.srt.runtime_context import get_disagg
from sglang.srt.utils.network import NetworkAddress

from grammar_guard import limits
from grammar_guard.api.errors import cause_in
from grammar_guard.api.note_board import PATH, Note
from grammar_guard.hooks import hook

logger = logging.getLogger("grammar_guard")

# The attributes that this module adds to a request's state, and to the tokenizer manager.
_ROOM, _LINKS = "grammar_guard_room", "grammar_guard_links"


@dataclass(eq=False)
class _Room:
    link: _Link
    number: str
    state: Any
    """SGLang's `ReqState`."""
    note: asyncio.Future[Note] = field(default_factory=asyncio.Future)
    wants_cause: bool = False
    """Whether its transfer has failed, and its error waits for a note."""

    def is_open(self) -> bool:
        return self.wants_cause or not (self.state.finished or self.state.output_ids)


class _Link:
    """This process's polls of one bootstrap server. They stop while there is nothing to say."""

    def __init__(self, manager: Any, url: str) -> None:
        self._manager, self._url = manager, url
        self._rooms: set[_Room] = set()
        self._unsent: dict[str, Note] = {}
        self._task: asyncio.Task[None] | None = None

    def watch(self, room: _Room) -> None:
        self._rooms.add(room)
        self._start()

    def leave(self, room: _Room, note: Note) -> None:
        self._unsent[room.number] = note
        self._start()

    def _start(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        timeout = aiohttp.ClientTimeout(limits.NOTE_GRACE_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session:
            while self._rooms or self._unsent:
                if len(self._unsent) < limits.NOTES_PER_POLL:
                    await asyncio.sleep(limits.NOTE_POLL_SECONDS)
                self._rooms = {room for room in self._rooms if room.is_open()}
                notes = await self._visit(session) if self._rooms or self._unsent else {}
                for room in self._rooms:
                    if room.number in notes and not room.note.done():
                        room.note.set_result(notes[room.number])
                    if room.note.done() and room.is_open():
                        self._abort(room.state.obj.rid)
        self._task = None
        if self._rooms or self._unsent:  # They came while the session was closing.
            self._start()

    async def _visit(self, session: aiohttp.ClientSession) -> dict[str, Note]:
        numbers = list(islice(self._unsent, limits.NOTES_PER_POLL))
        body = {
            "side": self._manager.disaggregation_mode.value,
            "left": {number: self._unsent.pop(number) for number in numbers},
            "rooms": [room.number for room in self._rooms],
        }
        try:
            async with session.post(self._url, json=body, allow_redirects=False) as response:
                return await response.json()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            # SGLang's own timeouts still hold, as they do beside a server without the guard.
            logger.debug("Grammar Guard: the bootstrap server takes no notes: %r", error)
            return {}

    def _abort(self, rid: str) -> None:
        # SGLang aborts every request whose id starts with this one, so those have to end first.
        running = self._manager.rid_to_state
        if rid in running and not any(other != rid and other.startswith(rid) for other in running):
            self._manager.abort_request(rid)


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager._wait_one_response")
def watch_room(
    original: Callable[..., Any], manager: Any, obj: Any, *args: Any, **kwargs: Any
) -> Any:
    """A request waits five minutes for a side that has refused it."""
    if (url := _board_url(manager, obj)) is not None:
        state = kwargs.get("state") or manager.rid_to_state[obj.rid]
        links = vars(manager).setdefault(_LINKS, weakref.WeakValueDictionary())
        link = links.get(url) or links.setdefault(url, _Link(manager, url))
        link.watch(room := _Room(link, str(obj.bootstrap_room), state))
        vars(state)[_ROOM] = room
    return original(manager, obj, *args, **kwargs)


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager._handle_abort_finish_reason")
async def share_failure(
    original: Callable[..., Awaitable[Any]],
    manager: Any,
    out: Any,
    state: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """One side's error never reaches the other. This sees every request's last message."""
    room: _Room | None = vars(state).pop(_ROOM, None)
    reason = out["meta_info"]["finish_reason"]
    if room is not None and reason.get("type") == "abort" and not state.output_ids:
        message = reason.get("message") or ""
        is_transfer_failure = reason.get("status_code") == 500 and cause_in(message) is None
        if is_transfer_failure:
            room.wants_cause = True
            room.link.watch(room)
            await asyncio.wait([room.note], timeout=limits.NOTE_GRACE_SECONDS)
            room.wants_cause = False
        if room.note.done():
            out["meta_info"]["finish_reason"] = room.note.result()
        elif not is_transfer_failure:
            room.link.leave(room, reason | {"message": message[: limits.NOTE_CHARACTERS]})
    return await original(manager, out, state, *args, **kwargs)


def _board_url(manager: Any, request: Any) -> str | None:
    """None unless the request has another side."""
    mode, flags = manager.disaggregation_mode.value, get_disagg()
    host = getattr(request, "bootstrap_host", None)  # An embedding request has none.
    if mode == "null" or flags.disaggregation_transfer_backend == "fake":
        return None
    if host in (None, FAKE_BOOTSTRAP_HOST) or request.bootstrap_room is None:
        return None
    port = (mode == "decode" and request.bootstrap_port) or flags.disaggregation_bootstrap_port
    return NetworkAddress(host, port).to_url() + PATH

"""A route on the prefill's bootstrap server, where a request's two sides leave each other notes.

A *room* is SGLang's number for the pair of requests. A *note* is the finish reason with which one
side gave up before the first token. `api/peer.py` is the client.
"""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aiohttp import web

from grammar_guard import limits
from grammar_guard.hooks import hook

PATH = "/grammar_guard/notes"

Note = dict[str, Any]


class NoteBoard:
    def __init__(self) -> None:
        # By room, oldest first: when it expires, the side that left it, and the note.
        self._notes: OrderedDict[str, tuple[float, str, Note]] = OrderedDict()

    def visit(self, side: str, left: Mapping[str, Note], rooms: Iterable[str]) -> dict[str, Note]:
        """Takes this side's notes, and hands over the other side's for `rooms`."""
        now, notes = time.monotonic(), self._notes
        while notes and (len(notes) > limits.NOTES_KEPT or next(iter(notes.values()))[0] < now):
            notes.popitem(last=False)
        for room, note in left.items():
            if self._take(room, side) is None:  # Otherwise both have given up, and neither waits.
                notes[room] = now + limits.NOTE_LIFE_SECONDS, side, note
        return {room: found for room in rooms if (found := self._take(room, side)) is not None}

    def _take(self, room: str, reader: str) -> Note | None:
        if room in self._notes and self._notes[room][1] != reader:
            return self._notes.pop(room)[2]
        return None


@hook("sglang.srt.disaggregation.common.conn.CommonKVBootstrapServer._setup_routes")
def add_route(original: Callable[..., None], server: Any) -> None:
    """The two sides have no place to say that they have given up."""
    original(server)
    board = NoteBoard()

    async def handle(request: web.Request) -> web.Response:
        try:
            return web.json_response(board.visit(**await request.json()))
        except (ValueError, TypeError, AttributeError):
            raise web.HTTPBadRequest(text="expected side, left and rooms") from None

    server.app.router.add_post(PATH, handle)

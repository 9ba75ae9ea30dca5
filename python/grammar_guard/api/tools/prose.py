"""The text outside our calls. Models also call in ways that only SGLang's parser knows."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Collection
from typing import Any

from grammar_guard import limits
from grammar_guard.api.tools.reader import Call, Piece

Found = tuple[str, list[Call]]
"""The content and the calls that a parser finds."""


class Prose:
    """SGLang's parsers drop text after a marker, so one is believed only if it finds a call."""

    def __init__(
        self, new_parser: Callable[[], Any], names: Collection[str], is_stream: bool
    ) -> None:
        self._new_parser, self._names, self._is_stream = new_parser, names, is_stream
        self._parser: Any = None
        self._sent = self._held = ""
        self._is_trusted = True
        """Whether the parser has let through nothing but the text as it is."""
        self._is_in_call = False
        """Whether it has begun a call, in which the tool's name may be escaped or left out."""

    def add(self, text: str) -> list[Piece]:
        """What can be sent now."""
        self._held += text
        if not self._is_stream:
            return []
        passed = self._through_parser(text)
        self._sent, self._held = self._sent + passed, self._held[len(passed) :]
        start = self._held[: limits.NAMELESS_PROSE]
        is_no_call = start != self._held and not (self._is_in_call or self._names_a_tool(start))
        return [Piece(passed), *(self.flush() if is_no_call else ())]

    def flush(self) -> list[Piece]:
        """The rest of this stretch of text, and the calls in it."""
        sent, held = self._sent, self._held
        self._parser, self._sent, self._held, self._is_trusted = None, "", "", True
        self._is_in_call = False
        for parse in (self._parse_whole, self._parse_stream) if (sent + held).strip() else ():
            with contextlib.suppress(Exception):  # As the routes do.
                content, calls = parse(sent + held)
                if any(call.name in self._names for call in calls):
                    rest = content.partition(sent.strip())[2] if sent.strip() else content
                    rest = rest.removeprefix(sent[len(sent.rstrip()) :])
                    pieces = [Piece(text, call) for call in calls for text in ("", *call.pieces)]
                    return [Piece(rest), *pieces]
        return [Piece(held)]

    def _through_parser(self, text: str) -> str:
        was_trusted, self._is_trusted = self._is_trusted, False
        if was_trusted:
            with contextlib.suppress(Exception):
                self._parser = self._parser or self._new_parser()
                content, items = self._parser.parse_stream_chunk(text)
                passed = content or ""
                self._is_in_call |= any(item.name in self._names for item in items)
                self._is_trusted = self._held.startswith(passed)
        return passed if self._is_trusted else ""

    def _names_a_tool(self, text: str) -> bool:
        return any(name in text or json.dumps(name)[1:-1] in text for name in self._names)

    def _parse_whole(self, text: str) -> Found:
        parser = self._new_parser()
        content, items = parser.parse_non_stream(text) if parser.has_tool_call(text) else (text, [])
        return content, [_call(item.name, item.parameters) for item in items]

    def _parse_stream(self, text: str) -> Found:
        """Raises if a call's arguments are not JSON."""
        parser = self._new_parser()
        results = [parser.parse_stream_chunk(chunk) for chunk in re.split(r"(?<=[>\n])", text)]
        results.append(parser.parse_stream_end())
        calls: list[Call] = []
        for item in (item for _, items in results for item in items):
            if item.name:
                calls.append(_call(item.name))
            calls[-1].pieces += filter(None, [item.parameters])
        for call in calls:
            json.loads("".join(call.pieces))
        return "".join(content or "" for content, _ in results), calls


def _call(name: str, *pieces: str) -> Call:
    return Call(name, [*pieces], is_whole=True, is_prose=True)

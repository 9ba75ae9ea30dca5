"""Reads one call's arguments as they arrive, and gives them as JSON text."""

from __future__ import annotations

import json
import re

import regex

from grammar_guard import limits
from grammar_guard.api.tools import workers
from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.syntax import Syntax
from grammar_guard.constraints.styles.read import marker_pattern
from grammar_guard.constraints.styles.table import STYLES
from grammar_guard.errors import Cause, GuardError

_NOT_YET_TEXT = re.compile(r"[\s0-9.eE+-]*+|\s*+(?:true|false|null)\s*+", re.IGNORECASE)
_BRANCHES = {"anyOf", "oneOf", "if", "dependentSchemas"}


class Arguments:
    fault: GuardError | None = None
    """Why they could not be decoded at the last end marker."""

    async def read(self, text: str) -> tuple[str, int | None]:
        """`text` runs from their start. Gives the new JSON, and their end once it is there."""
        raise NotImplementedError


class JsonArguments(Arguments):
    def __init__(self) -> None:
        self._read = self._depth = 0
        self._in_string = self._escaped = False

    async def read(self, text: str) -> tuple[str, int | None]:
        start = self._read or len(text) - len(text.lstrip())
        end = self._find_end(text[start:])
        self._read = len(text) if start < len(text) or self._read else 0
        return text[start:][:end], None if end is None else start + end

    def _find_end(self, text: str) -> int | None:
        for index, char in enumerate(text):
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._escaped, self._in_string = char == "\\", char != '"'
            elif char in '"{[':
                self._in_string = char == '"'
                self._depth += char != '"'
            elif self._depth and char in "}]":
                self._depth -= 1
                if not self._depth:
                    return index + 1
            elif not (self._depth or char.isalnum() or char in "+-."):
                return index
        return None


class StyledArguments(Arguments):
    """Only the schema tells `7` from `"7"`, so the sandbox decodes them at their end marker.

    If that fails, the marker was part of a value. In a stream, a long string does not wait.
    """

    def __init__(self, contract: Contract, syntax: Syntax, name: str, is_stream: bool) -> None:
        self._schemas, self._syntax = contract.readings(name, syntax), syntax
        self._is_loose = name not in contract.strict
        self._searched = 0
        self._sent = ""
        root, style = self._schemas[0], STYLES[syntax.style]
        assert style is not None
        self._style = (
            style.in_call(syntax.call_end, syntax.framed) if contract.is_read_back else style
        )
        # Under such a root, a later member may change how an earlier one is read.
        self._streams = is_stream and isinstance(root, dict) and _BRANCHES.isdisjoint(root)
        self._head = marker_pattern(style.member[0] + style.quote, r"[^\n<>]{1,200}?")
        self._closer = regex.compile(("\n?" if self._style.framed else "") + self._style.closer)
        self._at = 0
        """How far the members have been followed."""
        self._member: re.Match[str] | None = None
        """The head of the one that is being written."""
        self._is_string: bool | None = None

    async def read(self, text: str) -> tuple[str, int | None]:
        pattern, before = self._syntax.pattern(self._syntax.end), len(self._sent)
        while (end := pattern.search(text, self._searched, partial=True)) and not end.partial:
            self._searched = end.end()
            if (whole := await self._decode(text[: end.start()])) is None:
                continue
            if whole.startswith(self._sent):
                return whole[before:], end.start()
            self.fault = GuardError(Cause.FINAL_CHECK, "its start was streamed in another reading")
        self._searched = end.start() if end else len(text)
        while self._streams and await self._follow_member(text):
            pass
        return self._sent[before:], None

    async def _follow_member(self, text: str) -> bool:
        """Adds what it can of a long string to `_sent`. Returns whether the member has ended."""
        if self._member is None:
            if (head := self._head.search(text, self._at)) is None:
                self._at = max(self._at, len(text) - 400)
                return False
            self._member, self._at, self._is_string = head, head.end(), None
        closer = self._closer.search(text, self._at, partial=True)
        end = closer.start() if closer else len(text)
        if self._is_string is None and end - self._member.end() > limits.UNSTREAMED_STRING:
            self._is_string = await self._begin_string(self._member, text[:end])
        if self._is_string:
            self._sent += json.dumps(text[self._at : end], ensure_ascii=False)[1:-1]
        self._at = end
        if closer is None or closer.partial:
            return False
        self._member, self._at = None, end + len(self._style.quote)
        return True

    async def _begin_string(self, head: re.Match[str], text: str) -> bool | None:
        """Has the members so far decoded, with a sample in this value's place. None: too soon."""
        style, value = self._style, text[head.end() :]
        if _NOT_YET_TEXT.fullmatch(value):
            return None
        sample = {"{": "{}", "[": "[]"}.get(value.lstrip()[0], "x")
        closing = style.quote + style.member[1].replace("{key}", head["key"]) + style.object[1]
        members = await self._decode(text[: head.end()] + sample + closing, is_partial=True) or ""
        start = members.removesuffix(f'{sample}"}}')
        if start == members or not start.endswith(': "') or not start.startswith(self._sent):
            return False
        self._sent, self._at = start, head.end() + (style.framed and value.startswith("\n"))
        return True

    async def _decode(self, text: str, is_partial: bool = False) -> str | None:
        for schema in self._schemas:
            try:
                flags = {"is_loose": self._is_loose, "is_partial": is_partial}
                return await workers.decode(schema, self._syntax.style, text, **flags)
            except GuardError as error:
                self.fault = self.fault if is_partial else error
        return None

"""Finds the calls in an answer as it arrives, by the syntax that its grammar was written from."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from grammar_guard.api.tools.arguments import Arguments, JsonArguments, StyledArguments
from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.syntax import Syntax
from grammar_guard.errors import GuardError


@dataclass(eq=False)
class Call:
    name: str
    pieces: list[str] = field(default_factory=list)
    """Its arguments so far, as JSON text."""
    is_whole: bool = False
    is_decoded: bool = False
    """Whether its arguments were decoded from another style, and checked on the way."""
    fault: GuardError | None = None
    """Why they could not be."""
    is_prose: bool = False
    """Whether SGLang's parser found it in free text, where no mask held it."""


class Piece(NamedTuple):
    """Content if `call` is None. Otherwise more of that call's arguments; its first is empty."""

    text: str
    call: Call | None = None


def find_head(
    contract: Contract, syntaxes: Iterable[Syntax], text: str, blank: str = "", in_text: bool = True
) -> tuple[regex.Match[str], Syntax] | None:
    """The start of the first block up to its arguments, or what may yet become one.

    It may follow the regex `blank` and, with `in_text`, anything.
    """
    heads = []
    for syntax in syntaxes:
        template, at = syntax.opening + syntax.begin, 0
        pattern = syntax.pattern(template, blank)
        while head := (pattern.search if in_text else pattern.match)(text, at, partial=True):
            is_open = head.partial and not (in_text and _is_too_long(head[0], template, contract))
            if is_open or (not head.partial and head["name"] in contract.parameters):
                heads.append((head, syntax))
                break
            if not in_text:
                break
            at = head.start() + 1
    return min(heads, key=lambda pair: (pair[0].start(), pair[0].partial), default=None)


def _is_too_long(start: str, template: str, contract: Contract) -> bool:
    """Whether a head's start has run on past any name. Its whitespace is bounded too."""
    room = len(start) - len(template) - 12 * template.count("~") - 12
    return room > 0 and all(room > len(name) for name in contract.parameters)


class CallReader:
    def __init__(self, contract: Contract, is_stream: bool) -> None:
        self.call: Call | None = None
        """The last one that has begun."""
        self._contract, self._is_stream = contract, is_stream
        self._syntaxes = [
            each for each in contract.syntaxes if each.head is not None or not contract.allows_prose
        ]
        self._step: Callable[[], Awaitable[bool]] = self._outside
        self._buffer, self._is_last = "", False
        self._pieces: list[Piece] = []
        self._syntax, self._head = contract.syntaxes[0], ""
        self._arguments = Arguments()

    @property
    def unfinished(self) -> str:
        """The text of a call that has begun and is not whole."""
        return self._head + self._buffer if self.call and not self.call.is_whole else ""

    async def feed(self, text: str, is_last: bool = False) -> list[Piece]:
        self._buffer += text
        self._is_last = is_last
        while await self._step():
            pass
        pieces, self._pieces = self._pieces, []
        return pieces

    # Each step returns whether another can follow without more text.

    async def _outside(self) -> bool:
        contract, has_prose = self._contract, self._contract.allows_prose
        blank = r"\n{0,2}" if has_prose else r"\s*"
        if (found := find_head(contract, self._syntaxes, self._buffer, blank, has_prose)) is None:
            return await self._pass_on() if has_prose else self._start_answer()
        head, syntax = found
        self._emit(self._buffer[: head.start()])
        self._buffer = self._buffer[head.start() :]
        if not head.partial:
            return self._begin(syntax, head)
        is_text = has_prose and self._buffer.strip() if self.call else not contract.forced
        if self._is_last and is_text:  # It will never be a call.
            await self._pass_on()
        return False

    def _start_answer(self) -> bool:
        text = self._buffer.lstrip()
        for marker in filter(None, (syntax.before_answer for syntax in self._syntaxes)):
            if marker.startswith(text) and marker != text and not self._is_last:
                return False
            if text.startswith(marker):
                self._buffer = text.removeprefix(marker)
                break
        self._step = self._pass_on
        return True

    async def _pass_on(self) -> bool:
        self._emit(self._buffer)
        self._buffer = ""
        return False

    def _begin(self, syntax: Syntax, head: regex.Match[str]) -> bool:
        self._syntax, self._head, self._buffer = syntax, head[0], self._buffer[len(head[0]) :]
        self.call = Call(head["name"], is_decoded=syntax.style != "json")
        self._arguments = JsonArguments()
        if self.call.is_decoded:
            self._arguments = StyledArguments(self._contract, syntax, head["name"], self._is_stream)
        self._pieces.append(Piece("", self.call))
        self._step = self._in_arguments
        return True

    async def _in_arguments(self) -> bool:
        call = self.call
        assert call is not None
        text, end = await self._arguments.read(self._buffer)
        if self._is_last and end is None and not (text or call.pieces):
            text = "{"  # Clients read empty arguments as `{}`, which would look whole.
        if text:
            call.pieces.append(text)
            self._pieces.append(Piece(text, call))
        call.is_whole, call.fault = end is not None, self._arguments.fault
        if call.is_whole:
            self._buffer, self._step = self._buffer[end:], self._after_arguments
        return call.is_whole

    async def _after_arguments(self) -> bool:
        syntax = self._syntax
        if syntax.opening:
            pattern = syntax.pattern(syntax.end + syntax.separator + syntax.begin)
            if head := pattern.match(self._buffer, partial=True):
                return not head.partial and self._begin(syntax, head)
        end = syntax.pattern(syntax.end + syntax.closing).match(self._buffer, partial=True)
        if end is not None and end.partial:
            return False
        self._buffer, self._step = self._buffer[end.end() if end else 0 :], self._outside
        return True

    def _emit(self, content: str) -> None:
        if content:
            self._pieces.append(Piece(content))

"""Finds the calls in a reply as it arrives, by the syntax that its grammar was written from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.syntax import NAME_ENDS, Syntax

_NAME = rf"(?P<name>[^{NAME_ENDS}]+?)(?=\s*[{NAME_ENDS}]|:[0-9])"


class Arguments(NamedTuple):
    """A call's arguments as the model wrote them."""

    name: str
    style: str
    text: str


class NotDecoded(Exception):
    """The reader needs to know what these arguments are as JSON. It can then be fed again."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments


@dataclass
class Call:
    name: str
    pieces: list[str] = field(default_factory=list)
    """Its arguments so far, as JSON text."""
    is_whole: bool = False
    is_decoded: bool = False
    """Whether its arguments were decoded from another style, and checked on the way."""


class Piece(NamedTuple):
    """Content if `call` is None. Otherwise more of that call's arguments; its first is empty."""

    text: str
    call: int | None = None


class CallReader:
    """JSON arguments are passed on as they come. Those in another style wait for their call's end.

    Decoding them may be slow, so it is not done here: `decoded` has each text as JSON, or None if
    it is no valid list of arguments, as when the end marker was part of a value. Its keys are
    hashes of `Arguments`, since a value may hold thousands of end markers.
    """

    def __init__(self, contract: Contract, decoded: Mapping[int, str | None]) -> None:
        self.calls: list[Call] = []
        self._contract, self._decoded = contract, decoded
        self._syntaxes = [
            syntax for syntax in contract.syntaxes if syntax.trigger or not contract.allows_prose
        ]
        self._step: Callable[[], bool] = self._outside
        self._buffer, self._is_last = "", False
        self._pieces: list[Piece] = []
        self._syntax = contract.syntaxes[0]
        self._json = _JsonScanner()
        self._searched = 0

    def feed(self, text: str, is_last: bool = False) -> list[Piece]:
        self._buffer += text
        self._is_last = is_last
        while self._step():
            pass
        pieces, self._pieces = self._pieces, []
        return pieces

    # Each step returns whether another can follow without more text.

    def _outside(self) -> bool:
        heads = [(head, each) for each in self._syntaxes if (head := self._find_head(each))]
        if not heads:
            return self._pass_on() if self._contract.allows_prose else self._start_answer()
        head, syntax = min(heads, key=lambda pair: (pair[0].start(), pair[0].partial))
        self._emit(self._buffer[: head.start()])
        self._buffer = self._buffer[head.start() :]
        if not head.partial:
            return self._begin(syntax, head["name"], len(head[0]))
        contract = self._contract
        is_text = (
            contract.allows_prose and self._buffer.strip() if self.calls else not contract.forced
        )
        if self._is_last and is_text:  # It will never be a call.
            self._pass_on()
        return False

    def _find_head(self, syntax: Syntax) -> regex.Match[str] | None:
        """The start of the next block, or what may yet become one."""
        blank = r"\n{0,2}" if self._contract.allows_prose else r"\s*"
        pattern = _pattern(syntax, syntax.opening + syntax.begin, blank)
        find = pattern.search if self._contract.allows_prose else pattern.match
        at = 0
        while head := find(self._buffer, at, partial=True):
            if head.partial or head["name"] in self._contract.parameters:
                return head
            if not self._contract.allows_prose:
                break
            at = head.start() + 1
        return None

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

    def _pass_on(self) -> bool:
        self._emit(self._buffer)
        self._buffer = ""
        return False

    def _begin(self, syntax: Syntax, name: str, length: int) -> bool:
        self._buffer, self._syntax = self._buffer[length:], syntax
        self._json, self._searched = _JsonScanner(), 0
        self._pieces.append(Piece("", len(self.calls)))
        self.calls.append(Call(name))
        self._step = self._json_arguments if syntax.style == "json" else self._styled_arguments
        return True

    def _json_arguments(self) -> bool:
        text = self._buffer if self.calls[-1].pieces else self._buffer.lstrip()
        end = self._json.find_end(text)
        self._buffer = "" if end is None else text[end:]
        self._add_arguments(text[:end], is_whole=end is not None)
        return end is not None

    def _styled_arguments(self) -> bool:
        syntax, call = self._syntax, self.calls[-1]
        end = _pattern(syntax, syntax.end).search(self._buffer, self._searched, partial=True)
        if end is None or end.partial:
            self._searched = end.start() if end else len(self._buffer)
            return False
        arguments = Arguments(call.name, syntax.style, self._buffer[: end.start()].strip())
        if hash(arguments) not in self._decoded:
            raise NotDecoded(arguments)
        if (json := self._decoded[hash(arguments)]) is None:
            self._searched = end.end()
        else:
            self._buffer = self._buffer[end.start() :]
            call.is_decoded = True
            self._add_arguments(json, is_whole=True)
        return True

    def _after_arguments(self) -> bool:
        syntax = self._syntax
        if syntax.opening:
            pattern = _pattern(syntax, syntax.end + syntax.separator + syntax.begin)
            if head := pattern.match(self._buffer, partial=True):
                return not head.partial and self._begin(syntax, head["name"], head.end())
        end = _pattern(syntax, syntax.end + syntax.closing).match(self._buffer, partial=True)
        if end is not None and end.partial:
            return False
        self._buffer, self._step = self._buffer[end.end() if end else 0 :], self._outside
        return True

    def _add_arguments(self, text: str, is_whole: bool) -> None:
        if text:
            self.calls[-1].pieces.append(text)
            self._pieces.append(Piece(text, len(self.calls) - 1))
        if is_whole:
            self.calls[-1].is_whole, self._step = True, self._after_arguments

    def _emit(self, content: str) -> None:
        if content:
            self._pieces.append(Piece(content))


class _JsonScanner:
    """Finds where a JSON value ends, over any number of texts."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = self._escaped = False

    def find_end(self, text: str) -> int | None:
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


@functools.cache
def _pattern(syntax: Syntax, template: str, before: str = "") -> regex.Pattern[str]:
    parts = [
        {"text": regex.escape(value), "regex": value, "name": _NAME}[kind]
        for kind, value in syntax.parts(template)
    ]
    return regex.compile(before + "".join(parts))

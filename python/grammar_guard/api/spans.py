"""Finds where each scalar of a JSON answer, or of a call's arguments, was written."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grammar_guard.api.tools.reader import Call
from grammar_guard.api.tools.syntax import Syntax
from grammar_guard.constraints.build import UNCLOSED_JSON_STRING
from grammar_guard.constraints.schema.source import child
from grammar_guard.constraints.styles.read import marker_pattern
from grammar_guard.constraints.styles.table import STYLES

_TOKEN = re.compile(
    UNCLOSED_JSON_STRING.encode() + rb'(?P<closed>")?|[^][{},:"\s]++|[][{},:]', re.DOTALL
)
_PYTHON = {b"true": b"True", b"false": b"False", b"null": b"None"}


class Span(NamedTuple):
    """In bytes. A string's has its opening quote, and the closing one is what ends it."""

    pointer: str
    start: int
    end: int


def in_json(text: bytes) -> Iterator[Span]:
    """Of the text's first value, which may be cut short."""
    for path, token in _scalars(text):
        yield Span(_pointer("", path), token.start(), token.end() - bool(token["closed"]))


def in_calls(text: bytes, calls: Sequence[Call], syntaxes: Sequence[Syntax]) -> Iterator[Span]:
    at = 0
    for number, call in enumerate(calls):
        root, arguments = f"/tool_calls/{number}", "".join(call.pieces).encode(errors="replace")
        at = max(text.find(call.name.encode(errors="replace"), at), at)
        if (start := text.find(arguments, at)) >= 0:
            for pointer, first, end in in_json(arguments):
                yield Span(root + pointer, start + first, start + end)
            at = start + len(arguments)
            continue
        member = None  # In another style, the values are looked for one after another.
        for path, token in _scalars(arguments):
            if path and path[0] != member:
                at = _after_key(text, at, str(member := path[0]), syntaxes)
            if len(path) > 1 and isinstance(path[-1], str):
                at = _after_key(text, at, path[-1], ())
            if found := _spelling(token[0]).search(text, at):
                yield Span(_pointer(root, path), *found.span())
                at = found.end()


def _scalars(text: bytes) -> Iterator[tuple[list[str | int], re.Match[bytes]]]:
    path: list[str | int] = []
    wants_key = False
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in (b"[", b"{"):
            path.append(0 if word == b"[" else "")
        elif word in (b"]", b"}"):
            del path[-1:]
        elif word == b"," and path and isinstance(path[-1], int):
            path[-1] += 1
        elif wants_key:
            path[-1] = _decoded(word)
        elif word not in (b",", b":"):
            yield path, token
        if not path:
            return
        wants_key = word in (b"{", b",") and isinstance(path[-1], str)


def _after_key(text: bytes, at: int, key: str, syntaxes: Sequence[Syntax]) -> int:
    styles = filter(None, (STYLES[syntax.style] for syntax in syntaxes))
    heads = [marker_pattern(each.member[0], re.escape(each.escaped(key))) for each in styles]
    for pattern in (*(head.pattern for head in heads), re.escape(key)):
        if found := re.compile(pattern.encode(errors="replace")).search(text, at):
            return found.end()
    return at


def _spelling(scalar: bytes) -> re.Pattern[bytes]:
    ways = [scalar, _PYTHON.get(scalar, scalar)]
    if scalar.startswith(b'"'):
        ways = [_decoded(scalar).encode(errors="replace"), scalar[:-1]]
    return re.compile(b"|".join(map(re.escape, ways)))


def _decoded(string: bytes) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(string))
    return string[1:].decode(errors="replace")  # It was cut short.


def _pointer(root: str, path: Sequence[str | int]) -> str:
    return root + "".join(child("", step) for step in path)

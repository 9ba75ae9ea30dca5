"""Finds a schema's value in a reply, whatever its style, and gives it as JSON text.

A text may have several *readings*: `7` may be a number or a string, and a marker may lie inside a
value. The schema's shapes choose among them, and its validator judges the result.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.build import JSON_STRING
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.schema.check import DECODER, Checker
from grammar_guard.constraints.schema.matching import first_end
from grammar_guard.constraints.schema.shapes import Array, Numeric, Object, Shape, String
from grammar_guard.constraints.styles.embedded import Embedded, by_kind
from grammar_guard.constraints.styles.table import KINDS, PLAIN_KEY, Pair, Style
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

SPACE = re.compile("[ \t\n\r]*")
_NUMERAL = re.compile(r"-?[0-9][0-9.eE+-]{0,2000}")
_JSON_KINDS = {"n": "null", "t": "boolean", "f": "boolean", "[": "array", "{": "object"}
_PYTHON = {"None": "null", "True": "true", "False": "false"}  # Each pair has one length.
_STRING_OR_PYTHON = re.compile(f"{JSON_STRING}|None|True|False")

Readings = Iterator[tuple[str, int]]
"""Each reading's JSON text and the place where it ends, the likeliest first."""


class ValueReader:
    def __init__(self, embedded: Embedded, settings: Settings) -> None:
        document, self.writer = embedded.open(JsonStyle(), settings)
        keywords = {name for schema in document.schemas for name in schema.keywords}
        if {"format", "pattern"} <= keywords:
            self.writer.grammar(document.root)  # Fills `patterns.overruled`.
        self._checker = Checker(document, settings, frozenset(self.writer.patterns.overruled))
        self.embedded = embedded
        self._shapes = embedded.root_shapes(document, self.writer) if embedded.style else []

    def find(self, reply: str, at: int) -> Iterator[tuple[str | GuardError, int]]:
        """Each reading with its end, or what is wrong with it."""
        if (style := self.embedded.style) is None:
            readings = _json_at(reply, at)
        else:
            readings = _Styled(self, style, reply).root(self._shapes, at)
        faults = 0
        try:
            for value, end in readings:
                fault = self._fault(value)
                yield fault or value, end
                faults += fault is not None
                if faults == limits.VALUE_READINGS:
                    return
        except RecursionError:
            yield GuardError(Cause.FINAL_CHECK, "the reply is nested too deeply to be checked"), at

    def find_loosely(self, reply: str, at: int) -> Readings:
        """Readings that may break the schema. A value keeps its declared type if its text fits."""
        if (style := self.embedded.style) is None:
            return _json_at(reply, at)
        return _Loose(self, style, reply).root(self._shapes, at)

    def _fault(self, json_text: str) -> GuardError | None:
        value = DECODER.decode(json_text)
        try:
            self._checker.check(value)
        except GuardError as error:
            return error
        return None


def _json_at(reply: str, at: int) -> Readings:
    # What follows a number may look like more of it.
    numeral = _NUMERAL.match(reply, at)
    for text in (reply[at:end] for end in range(numeral.end(), at, -1)) if numeral else [reply]:
        try:
            end = DECODER.raw_decode(text)[1] + at if numeral else DECODER.raw_decode(text, at)[1]
        except (ValueError, ArithmeticError):
            continue
        if not numeral or end == at + len(text):
            yield reply[at:end], end


@lru_cache(maxsize=1024)
def marker_pattern(template: str, key: str = "") -> re.Pattern[str]:
    """`key` is a regex."""
    parts = {"{key}": f"(?P<key>{key})", "{type}": "(?P<type>[a-z]+)", "\t": SPACE.pattern + "+"}
    pieces = re.split(r"(\{key\}|\{type\}|\t)", template)
    return re.compile("".join(parts.get(piece) or re.escape(piece) for piece in pieces))


class _Styled:
    """The readings of one reply. A `closing` is what must follow a value, and is read with it."""

    def __init__(self, reader: ValueReader, style: Style, reply: str) -> None:
        self._reader = reader
        self._solver = reader.writer.solver
        self._style = style
        self._reply = reply
        # A call's arguments may be given without the marker that follows them.
        self._with_call_end = reply + style.call_end if style.holds_end else reply

    def root(self, shapes: list[Shape], at: int) -> Readings:
        for shape in shapes:
            if isinstance(shape, Object):
                yield from self._object(shape, at, None)
        if others := [shape for shape in shapes if not isinstance(shape, Object)]:
            yield from self._value(others, "", at, None)

    def _value(self, shapes: list[Shape], label: str, at: int, closing: str | None) -> Readings:
        """`label` is the text of `{type}`. The root has none, and no closing."""
        style, kinds = self._style, by_kind(shapes)
        for kind in KINDS:
            if kind not in kinds or (label and style.types[kind] != label):
                continue
            if kind == "string":
                yield from self._string(kinds[kind], at, closing)
            elif style.item is None or kind not in ("array", "object"):
                yield from self._json(kind, kinds[kind], at, closing)
            else:
                for shape in kinds[kind]:
                    if kind == "array":
                        yield from self._array(shape, style.item, at, closing)
                    else:
                        yield from self._object(shape, at, closing)

    def _json(self, kind: str, shapes: list[Any], at: int, closing: str | None) -> Readings:
        reply = self._reply
        at = self._after("\t", at) or at
        if self._style.call_end and reply.startswith(("[", "{", *_PYTHON), at):
            rest = _STRING_OR_PYTHON.sub(lambda each: _PYTHON.get(each[0], each[0]), reply[at:])
            reply = reply[:at] + rest
        if _JSON_KINDS.get(reply[at : at + 1], "number") != kind or reply.startswith('"', at):
            return
        for text, end in _json_at(reply, at):
            after = self._after(f"\t{closing}", end) if closing else end
            if after is not None and any(_fits(shape, text) for shape in shapes):
                yield text, after

    def _string(self, shapes: list[String], at: int, closing: str | None) -> Readings:
        has_grammar = any(shape.languages for shape in shapes)
        for value, end in self._raw_texts(at, closing, may_hold_stop=has_grammar):
            choices = [value]
            if self._style.framed and closing is not None:
                lead = value.removeprefix("\n")
                choices = [lead.removesuffix("\n")]
                if has_grammar:
                    choices += [lead, value.removesuffix("\n"), value]
            for choice in dict.fromkeys(choices):
                if self._is_valid(choice, shapes):
                    yield json.dumps(choice, ensure_ascii=False), end
                    break

    def _raw_texts(self, at: int, closing: str | None, may_hold_stop: bool) -> Readings:
        reply, quote, stop = self._reply, self._style.quote, self._style.string_end
        if closing is None and not quote:
            stops = () if may_hold_stop else (stop, *self._reader.embedded.ends)
            ends = range(at, first_end(stops, reply, at))
            # It most likely ends just before a marker.
            likely = [end for end in ends[-100:] if reply.startswith(stops, end)]
            yield from ((reply[at:end], end) for end in dict.fromkeys([*likely, *reversed(ends)]))
        elif reply.startswith(quote, at):
            end = at = at + len(quote)
            while found := re.compile(self._style.closer).search(self._with_call_end, end):
                end = found.start()
                if (after := self._after(quote + (closing or ""), end)) is not None:
                    yield reply[at:end], after
                if not may_hold_stop:
                    return
                end += 1

    def _is_valid(self, value: str, shapes: list[String]) -> bool:
        passing = self._reader.writer.patterns.passing
        return any(
            shape.meet(String(values=(value,))) and list(passing(shape, (value,)))
            for shape in shapes
        )

    def _object(self, shape: Object, at: int, closing: str | None) -> Readings:
        style = self._style
        declared = {style.escaped(key): key for key in shape.keys}
        odd = [re.escape(key) for key in declared if not re.fullmatch(PLAIN_KEY, key)]
        undeclared = '[^"]+' if style.escapes else PLAIN_KEY
        head = marker_pattern(style.member[0], "|".join([*sorted(odd, key=len)[::-1], undeclared]))
        if style.holds_end:
            head = re.compile(f"(?:{re.escape(style.call_end)}{SPACE.pattern})?{head.pattern}")

        def members(_: int, found: re.Match[str]) -> Readings:
            key = declared.get(found["key"]) or self._unescaped(found["key"])
            shapes = self._solver.shapes(self._solver.member(shape, key))
            label, after = found.groupdict().get("type", ""), style.member[1]
            after = after.replace("{key}", found["key"])
            for value, end in self._value(shapes, label, found.end(), after):
                yield f"{json.dumps(key, ensure_ascii=False)}: {value}", end

        for parts, end in self._series(style.object, head, members, at, closing):
            keys = {DECODER.raw_decode(part)[0] for part in parts}
            # The validator names a missing key of the root; further in, another shape may fit.
            if closing is None or keys.issuperset(shape.required):
                stray = style.holds_end and self._after("\t" + style.member_start, end)
                yield "{" + ", ".join(parts) + "}", stray or end

    def _array(self, shape: Array, item: Pair, at: int, closing: str | None) -> Readings:
        def items(index: int, found: re.Match[str]) -> Readings:
            shapes, label = self._solver.shapes(shape.item(index)), found.groupdict().get("type")
            return self._value(shapes, label or "", found.end(), item[1])

        for parts, end in self._series(
            self._style.array, marker_pattern(item[0]), items, at, closing
        ):
            if len(parts) >= shape.low and (shape.high is None or len(parts) <= shape.high):
                yield "[" + ", ".join(parts) + "]", end

    def _series(
        self,
        brackets: Pair,
        head: re.Pattern[str],
        read: Callable[[int, re.Match[str]], Readings],
        at: int,
        closing: str | None,
    ) -> Iterator[tuple[list[str], int]]:
        """The members or items between the brackets. `read` gives those after a match of `head`."""
        last = brackets[1] + (closing or "")

        def search() -> Iterator[tuple[list[str], int]]:
            parts: list[str] = []
            dead_ends: set[tuple[int, int]] = set()
            stack: list[Readings] = [iter([("", at)])]
            while stack:
                index = len(stack) - 1
                if (reading := next(stack[-1], None)) is None:
                    stack.pop()
                elif (index, end := reading[1]) not in dead_ends:
                    dead_ends.add((index, end))
                    parts[index:] = [reading[0]]
                    start = self._after(self._style.separator if index else brackets[0], end)
                    if start is None and not index:
                        return
                    if found := start is not None and head.match(self._reply, start):
                        stack.append(read(index, found))
                    if not index and self._style.has_brackets:
                        end += len(brackets[0].strip())
                    after = self._after(last, end) if last.strip() else None if found else end
                    if after is not None:
                        yield parts[1:], after
                        dead_ends.clear()

        return islice(search(), limits.VALUE_READINGS)

    def _after(self, template: str, at: int) -> int | None:
        """Where the text ends, if it stands at this place."""
        for index, piece in enumerate(template.split("\t")):
            if index and (space := SPACE.match(self._reply, at)):
                at = space.end()
            if not self._reply.startswith(piece, at):
                return None
            at += len(piece)
        return at

    def _unescaped(self, key: str) -> str:
        for character, entity in reversed(list(self._style.escapes.items())):
            key = key.replace(entity, character)
        return key


class _Loose(_Styled):
    """Tries each value by its shapes, then by their kinds alone, and then as anything."""

    def _value(self, shapes: list[Shape], label: str, at: int, closing: str | None) -> Readings:
        yield from super()._value(shapes, label, at, closing)
        declared, anything = by_kind(shapes), by_kind(self._solver.shapes(()))
        for kind in sorted(KINDS, key=lambda kind: kind not in declared):
            for value, end in super()._value(anything[kind], label, at, closing):
                word = value.strip('"').strip().lower()
                is_boolean = "boolean" in declared and word in ("true", "false")
                yield word if is_boolean else value, end


def _fits(shape: Any, text: str) -> bool:
    """It tests scalars only. The validator tests the rest."""
    if isinstance(shape, Array | Object):
        return True
    value = DECODER.decode(text)
    if not isinstance(shape, Numeric):
        return value in shape.values
    is_sane = isinstance(value, int) or abs(value.adjusted()) < 10_000
    return is_sane and shape.meet(Numeric(values=(value,))) is not None

"""Finds a schema's value in a reply, and checks it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, product
from typing import Any

from grammar_guard.constraints.schema.check import DECODER, Checker, as_object
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.model import term_of
from grammar_guard.constraints.schema.patterns import Patterns
from grammar_guard.constraints.schema.shapes import Array, Numeric, Object, Shape, String, Word
from grammar_guard.constraints.schema.solver import Solver
from grammar_guard.constraints.tags.parameters import Dialect
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

_SPACE = re.compile("[ \t\n\r]*")
_NUMERAL = re.compile(r"-?[0-9][0-9.eE+-]*")
_MOST_READINGS = 64
_SHAPES: dict[type, type[Shape]] = {dict: Object, list: Array, int: Numeric, Decimal: Numeric}

Finding = tuple[int, GuardError | None]
"""Where a value ends, and what is wrong with it."""


class JsonValue:
    def __init__(self, document: Document, settings: Settings) -> None:
        self._checker = Checker(document, settings)

    def find(self, reply: str, at: int) -> Iterator[Finding]:
        # What follows a number may look like more of it.
        numeral = _NUMERAL.match(reply, at)
        for text in [reply[at:end] for end in range(numeral.end(), at, -1)] if numeral else [reply]:
            try:
                value, end = DECODER.raw_decode(text, 0 if numeral else at)
            except (ValueError, ArithmeticError, RecursionError):
                continue
            yield end + (at if numeral else 0), self._fault(value)

    def _fault(self, value: Any) -> GuardError | None:
        try:
            self._checker.check(value)
        except GuardError as error:
            return error
        return None


class ParameterList(JsonValue):
    def __init__(self, document: Document, settings: Settings, dialect: Dialect) -> None:
        super().__init__(document, settings)
        self._dialect = dialect
        self._solver = Solver(Patterns(settings), settings)
        shapes = self._solver.shapes(term_of(document.root))
        self.objects = [shape for shape in shapes if isinstance(shape, Object)]

    def find(self, reply: str, at: int) -> Iterator[Finding]:
        keys, readings = [], []
        while found := self._dialect.pattern.match(reply, at):
            keys.append(found["key"])
            readings.append(self._readings(found))
            at = found.end()
        faults = []
        for values in islice(product(*readings), _MOST_READINGS):
            faults.append(self._fault(as_object(list(zip(keys, values, strict=True)))))
            if faults[-1] is None:
                break
        space = _SPACE.match(reply, at)
        for end in range(at, (space.end() if space else at) + 1):
            yield end, faults[-1] and faults[0]

    def _readings(self, found: re.Match[str]) -> list[Any]:
        """`7` may be a number or a string. As in a tool-call parser, the schema decides."""
        string = self._dialect.string(found["value"])
        if self._dialect.tells_strings and found["string"] is not None:
            return [string]
        try:
            value = DECODER.decode(found["value"])
        except (ValueError, ArithmeticError, RecursionError):
            return [string]
        if self._dialect.tells_strings:
            return [value]
        terms = (self._solver.member(shape, found["key"]) for shape in self.objects)
        kinds = {type(shape) for term in terms for shape in self._solver.shapes(term)}
        if isinstance(value, str):
            return [string]
        kind = Object if isinstance(value, dict) else _SHAPES.get(type(value), Word)
        return [value] * (kind in kinds or String not in kinds) + [string] * (String in kinds)

"""A schema's patterns, formats and grammars: as nodes for the mask, and as tests of one string."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import combinations
from typing import NamedTuple

from grammar_guard import limits
from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import Budget, TooLarge, share_a_string
from grammar_guard.constraints.build import ANY_CHAR, both, repeat, seq
from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.ir import Both, Node, Repeat
from grammar_guard.constraints.options import Options
from grammar_guard.constraints.regex import pattern_node
from grammar_guard.constraints.regex.syntax import parse
from grammar_guard.constraints.schema.formats import FORMATS
from grammar_guard.constraints.schema.matching import matches
from grammar_guard.constraints.schema.model import LANGUAGE
from grammar_guard.constraints.schema.reuse import cached_for_node
from grammar_guard.constraints.schema.shapes import Placed, String
from grammar_guard.constraints.schema.source import place
from grammar_guard.constraints.schema.validator import new_validator
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_ANY_STYLE = JsonStyle()


class _Pattern(NamedTuple):
    node: Node
    search: re.Pattern[str] | None
    """Where the node is only a superset, Python decides the rest."""


class Patterns:
    def __init__(self, settings: Settings, style: JsonStyle = _ANY_STYLE) -> None:
        """`style` is for the `%json` schemas inside a string's grammar."""
        self.stated: dict[Options, None] = {}
        """The options of those schemas."""
        self.overruled: set[str] = set()
        """The pointers of the schemas whose `format` is ignored, since a `pattern` conflicts."""
        self._settings, self._style = settings, style
        self._known: dict[str, _Pattern] = {}
        self._conflicts: dict[tuple[Placed, tuple[Placed, ...]], bool] = {}

    def node(self, pattern: Placed) -> tuple[Node, bool]:
        """The decoded strings that match, and whether that is exact rather than a superset."""
        node, search = self._pattern(pattern)
        return node, search is None

    def wide_node(self, pattern: Placed) -> Node | None:
        """The strings in which ECMA-262 or Python finds it. None if there is no exact node."""
        self._pattern(pattern)  # It refuses a bad one.
        node, is_exact = _wide_node(pattern.text, self._settings, True)
        return node if is_exact else None

    def language(self, source: Placed) -> Reading:
        from grammar_guard.constraints.languages import read_language  # Lark holds schemas too.

        try:
            reading = read_language(source.text, self._style, self._settings)
        except GuardError as error:
            detail = f"{place(LANGUAGE, source.pointer)}: {error.detail}"
            raise GuardError(error.cause, detail) from None
        self.stated.update(dict.fromkeys(reading.stated))
        return reading

    def follows(self, source: Placed, value: str) -> bool:
        from grammar_guard.constraints.languages import follows

        return follows(source.text, value, self._settings)

    def matches(self, pattern: Placed, value: str) -> bool:
        node, search = self._pattern(pattern)
        return matches(node, value) and (search is None or search.search(value) is not None)

    def settled(self, shape: String) -> String:
        """Drops each `format` that has no string in common with the patterns."""
        kept, patterns = [], tuple(each for each in shape.patterns if each.demanded)
        for name in shape.formats:
            if patterns and name.demanded and self._conflict(name, patterns):
                self.overruled.add(name.pointer)
            else:
                kept.append(name)
        return shape.but(formats=tuple(dict.fromkeys(kept)))

    def passing(self, shape: String, values: Iterable[str]) -> Iterable[str]:
        """The values that the shape's patterns, formats, grammars and excluded phrases allow."""
        if shape.excludes:
            values = (value for value in values if not holds_phrase(value, shape.excludes))
        if not (shape.patterns or shape.not_patterns or shape.formats or shape.languages):
            return values
        tests = [_format_test(name.text) for name in shape.formats]
        return (
            value
            for value in values
            if all(self.matches(pattern, value) for pattern in shape.patterns)
            and not any(self.matches(pattern, value) for pattern in shape.not_patterns)
            and all(test(value) for test in tests)
            and all(self.follows(each, value) for each in shape.languages)
        )

    def _conflict(self, name: Placed, patterns: tuple[Placed, ...]) -> bool:
        """True if the format and the patterns provably conflict."""
        if name.text not in FORMATS:
            return False
        if (name, patterns) not in self._conflicts:
            nodes = [*(self._pattern(p).node for p in patterns), sketch(format_node(name.text))]
            self._conflicts[name, patterns] = False
            with suppress(TooLarge):
                shared = share_a_string(nodes, Budget(limits.STRING_STEPS))
                self._conflicts[name, patterns] = not shared
        return self._conflicts[name, patterns]

    def _pattern(self, pattern: Placed) -> _Pattern:
        if pattern.text not in self._known:
            read = _kept if len(pattern.text) <= limits.KEPT_PATTERN_LENGTH else _read
            try:
                self._known[pattern.text] = read(pattern.text, self._settings)
            except GuardError as error:
                detail = f"{place('pattern', pattern.pointer)}: {error.detail}"
                raise GuardError(error.cause, detail) from None
        return self._known[pattern.text]


def _read(text: str, settings: Settings) -> _Pattern:
    node, exact = pattern_node(text, settings)
    if exact:
        return _Pattern(node, None)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Pattern(node, re.compile(parse(text, settings)[0]))
    except re.error as error:
        raise GuardError(Cause.UNSUPPORTED, f"it cannot be checked: {error.msg}") from None


_kept = lru_cache(maxsize=limits.KEPT_NODES)(_read)
_wide_node = lru_cache(maxsize=16)(pattern_node)


def holds_phrase(value: str, phrases: frozenset[str]) -> bool:
    if len(value) ** 2 > len(phrases):
        return any(phrase in value for phrase in phrases)
    spans = combinations(range(len(value) + 1), 2)
    return any(value[start:end] in phrases for start, end in spans)


@cache
def format_node(name: str) -> Node:
    pieces = []
    for pattern, most in FORMATS[name]:
        node, _ = pattern_node(f"^({pattern})$", Settings())
        pieces.append(node if most is None else both(node, repeat(ANY_CHAR, 1, most)))
    return seq(*pieces)


@cached_for_node
def sketch(node: Node) -> Node:
    """The node less a format's length bounds, which make its automaton huge and rarely matter."""

    def unbounded(part: Node) -> Node:
        match part:
            case Both((pattern, Repeat(item, 1))) if item is ANY_CHAR:
                return pattern
        return part

    return walk.transform(node, unbounded)


@cache
def _format_test(name: str) -> Callable[[str], bool]:
    validator = new_validator({"format": name})

    def is_valid(value: str) -> bool:
        try:
            return bool(validator.is_valid(value))
        except ValueError:  # A lone surrogate, which no reply can hold.
            return False

    return is_valid

"""The content of a JSON string that has a given shape."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache, reduce

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.automata import Budget, Dfa, TooLarge
from grammar_guard.constraints.build import (
    ALL,
    ANY_CHAR,
    ANY_TEXT,
    NOTHING,
    alt,
    both,
    chars,
    is_nothing,
    one_of,
    repeat,
    seq,
    subtract,
    text,
)
from grammar_guard.constraints.ir import Both, Node, Repeat, Seq
from grammar_guard.constraints.schema.escapes import content_other_than, encoded, spelt
from grammar_guard.constraints.schema.formats import FORMATS
from grammar_guard.constraints.schema.matching import has_length
from grammar_guard.constraints.schema.patterns import Patterns, format_node, sketch
from grammar_guard.constraints.schema.reuse import cached_for_node
from grammar_guard.constraints.schema.shapes import String
from grammar_guard.constraints.schema.source import place

_length_bounds = cached_for_node(walk.length_bounds)

# A string on which ECMA-262 and Python may disagree is left out of a negated pattern too.
_CLASS_ESCAPE = re.compile(r"\\[wWdDsSbB]|\(\?[a-z]*i")
_NOT_PLAIN_ASCII = seq(ANY_TEXT, chars(subtract(ALL, ((0x20, 0x7E),))), ANY_TEXT)
_NOT_ONE_LINE = seq(ANY_TEXT, one_of("\n\r\u2028\u2029"), ANY_TEXT)


class Strings:
    def __init__(self, patterns: Patterns, deferred: dict[str, None]) -> None:
        self._patterns = patterns
        self._deferred = deferred
        self._budget = Budget(limits.SCHEMA_STRING_STEPS)
        self._decoded: dict[String, tuple[Node, list[str]]] = {}
        self._automata: dict[int, tuple[Node, Dfa]] = {}

    def listed(self, shape: String) -> Iterable[str]:
        return self._patterns.passing(shape, shape.values or ())

    def content(self, shape: String, pointer: str) -> Node:
        """What may stand between the quotes. It is `NOTHING` or has a match."""
        if shape.values is not None:
            return alt(*map(spelt, self.listed(shape)))
        node, banned = self.decoded(shape, pointer)
        if not banned:
            return encoded(node)
        others = content_other_than(banned)
        return others if node == ANY_TEXT else both(encoded(node), others)

    def decoded(self, shape: String, pointer: str) -> tuple[Node, list[str]]:
        """A node, and the strings to exclude from it. They never exclude all of its matches."""
        if shape.values is not None:
            return alt(*map(text, self.listed(shape))), []
        key = shape.but(typed=False, unlikely=False, loose=(), narrow=False)
        if key not in self._decoded:
            self._decoded[key] = self._unlisted(shape, pointer)
        return self._decoded[key]

    def _unlisted(self, shape: String, pointer: str) -> tuple[Node, list[str]]:
        high = shape.high
        if high is not None and high > limits.LONGEST_COUNT:
            self._deferred[place("maxLength", pointer)] = high = None
        parts = self._parts(shape)
        fitting = (v for v in shape.not_values if shape.low <= len(v) <= (high or len(v)))
        banned = list(self._patterns.passing(shape, fitting))
        if not (parts or shape.not_patterns or high == 0):
            return _sized(shape.low, high), banned
        if any(map(is_nothing, parts)):
            return NOTHING, []
        if unwanted := self._unwanted(shape):
            try:
                parts = self._without(parts, unwanted)
            except TooLarge:
                places = (place("pattern", each.pointer) for each in shape.not_patterns)
                self._deferred.update(dict.fromkeys(places))
        parts = parts or [ANY_TEXT]
        if is_nothing(node := _of_length(parts, shape.low, high)):
            return NOTHING, []
        is_plain = len(parts) == 1 and not banned
        if is_plain and (not isinstance(node, Both) or _reaches(parts[0], shape.low, high)):
            return node, []
        return (NOTHING, []) if self._lacks(parts, banned, shape.low, high) else (node, banned)

    def is_empty(self, shape: String) -> bool:
        """True if the patterns that must match provably conflict. It looks at nothing else."""
        return self._lacks([self._patterns.node(p)[0] for p in shape.patterns], [], 0, None)

    def _lacks(self, parts: list[Node], banned: list[str], low: int, high: int | None) -> bool:
        """Whether it is sure that the parts share no string of these lengths but the banned."""
        budget, named = Budget(limits.STRING_STEPS, self._budget), alt(*map(text, banned))
        sketches = [item for part in map(sketch, parts) for item in _conjuncts(part)]
        try:
            shortest = automata.shortest_shared(sketches, budget, unless=named)
            if shortest is None or (high is not None and shortest > high):
                return True
            if shortest >= low:
                return False
            allowed, taken = self._all_of(sketches, budget), automata.to_dfa(named, budget)
            return not _accepts_length(
                automata.difference(allowed, taken, budget), low, high, budget
            )
        except TooLarge:
            return False

    def _without(self, parts: list[Node], unwanted: list[Node]) -> list[Node]:
        """Parts that share the same strings, less those that an unwanted node matches."""
        budget = Budget(limits.STRING_STEPS, self._budget)
        allowed = self._all_of([*map(sketch, parts)] or [ANY_TEXT], budget)
        for node in unwanted:
            allowed = automata.difference(allowed, self._dfa(node, budget), budget)
        plain = automata.to_node(allowed, budget, limits.NEGATED_PATTERN_NODES)
        return [plain, *(part for part in parts if sketch(part) is not part)]

    def _dfa(self, node: Node, budget: Budget) -> Dfa:
        if id(node) not in self._automata:
            self._automata[id(node)] = node, automata.to_dfa(node, budget)
        return self._automata[id(node)][1]

    def _all_of(self, nodes: list[Node], budget: Budget) -> Dfa:
        each = (self._dfa(node, budget) for node in nodes)
        return reduce(lambda left, right: automata.intersection(left, right, budget), each)

    def _parts(self, shape: String) -> list[Node]:
        parts = []
        for name in shape.formats:
            if name.text in FORMATS:
                parts.append(format_node(name.text))
            else:
                self._deferred[place("format", name.pointer)] = None
        for pattern in shape.patterns:
            node, exact = self._patterns.node(pattern)
            if node != ANY_TEXT:
                parts.append(node)
            if not exact:
                self._deferred[place("pattern", pattern.pointer)] = None
        return parts

    def _unwanted(self, shape: String) -> list[Node]:
        nodes: list[Node] = []
        for pattern in shape.not_patterns:
            node, exact = self._patterns.node(pattern)
            if exact:
                disputed = _NOT_PLAIN_ASCII if _CLASS_ESCAPE.search(pattern.text) else _NOT_ONE_LINE
                nodes += [node] if any(each is disputed for each in nodes) else [node, disputed]
            else:
                self._deferred[place("pattern", pattern.pointer)] = None
        return nodes


def has_both(node: Node) -> bool:
    return any(isinstance(part, Both) for part in walk.postorder(node))


@lru_cache(maxsize=limits.KEPT_NODES)
def _sized(low: int, high: int | None) -> Node:
    return repeat(ANY_CHAR, low, high)


def _conjuncts(node: Node) -> tuple[Node, ...]:
    return node.items if isinstance(node, Both) else (node,)


def _of_length(parts: list[Node], low: int, high: int | None) -> Node:
    if not low and high is None:
        return both(*parts)
    fitted = _fitted(parts[0], low, high) if len(parts) == 1 else None
    return fitted or both(*parts, _sized(low, high))


def _reaches(node: Node, low: int, high: int | None) -> bool:
    """True if the node provably has a match of one of these lengths."""
    if not low and high is None:
        return True
    if has_both(plain := sketch(node)):
        return False
    shortest, longest = _length_bounds(node)
    if low <= shortest or high is None or (longest is not None and longest <= high):
        return True
    return low <= limits.TRIED_MIN_LENGTH and has_length(plain, low, min(high, low + 4))


def _fitted(node: Node, low: int, high: int | None) -> Node | None:
    """The node's matches of these lengths, where that takes no more than new counts."""
    shortest, longest = _length_bounds(node)
    if low <= shortest and (high is None or (longest is not None and longest <= high)):
        return node
    if (high is not None and high < shortest) or (longest is not None and longest < low):
        return NOTHING
    items = node.items if isinstance(node, Seq) else (node,)
    bounds = [_length_bounds(item) for item in items]
    varying = [index for index, (least, most) in enumerate(bounds) if least != most]
    if len(varying) != 1:
        return None
    index = varying[0]
    run = items[index]
    if not isinstance(run, Repeat) or walk.length_bounds(run.item) != (1, 1):
        return None
    fixed = shortest - run.low
    highs = [
        each for each in (run.high, None if high is None else high - fixed) if each is not None
    ]
    counted = repeat(run.item, max(run.low, low - fixed), min(highs, default=None))
    return seq(*items[:index], counted, *items[index + 1 :])


def _accepts_length(dfa: Dfa, low: int, high: int | None, budget: Budget) -> bool:
    states, length = {0}, 0
    while states and not dfa.is_empty and (high is None or length <= high):
        if length >= low and not states.isdisjoint(dfa.accepting):
            return True
        budget.spend(1 + 4 * len(states))
        states = {target for state in states for target in dfa.moves[state].values()}
        length += 1
    return False

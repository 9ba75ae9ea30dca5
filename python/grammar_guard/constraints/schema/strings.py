"""The content of a JSON string that has a given shape."""

from __future__ import annotations

import re
from functools import reduce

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
from grammar_guard.constraints.schema.patterns import Patterns, format_node
from grammar_guard.constraints.schema.shapes import String
from grammar_guard.constraints.schema.source import place

LONGEST_COUNT = 1_000_000
"""No reply reaches a larger `maxLength` or `maxItems`, and the engines count in 32 bits."""
_STEPS = 150_000
_STEPS_IN_ALL = 1_500_000
_MOST_NODES = 600

# Where ECMA-262 and Python disagree on whether a pattern matches, a string neither matches nor not.
_CLASS_ESCAPE = re.compile(r"\\[wWdDsSbB]|\(\?[a-z]*i")
_NOT_PLAIN_ASCII = seq(ANY_TEXT, chars(subtract(ALL, ((0x20, 0x7E),))), ANY_TEXT)
_NOT_ONE_LINE = seq(ANY_TEXT, one_of("\n\r\u2028\u2029"), ANY_TEXT)


class Strings:
    def __init__(self, patterns: Patterns, deferred: dict[str, None]) -> None:
        self._patterns = patterns
        self._deferred = deferred
        self._budget = Budget(_STEPS_IN_ALL)
        self._automata: dict[int, tuple[Node, Dfa]] = {}

    def content(self, shape: String, pointer: str) -> Node:
        """What may stand between the quotes. It is `NOTHING` or has a match."""
        if shape.values is not None:
            return alt(*map(spelt, self._patterns.passing(shape, shape.values)))
        node, banned = self.decoded(shape, pointer)
        if not banned:
            return encoded(node)
        others = content_other_than(banned)
        return others if node == ANY_TEXT else both(encoded(node), others)

    def decoded(self, shape: String, pointer: str) -> tuple[Node, list[str]]:
        """The shape's strings are the node's but for those listed, which never leaves none."""
        if shape.values is not None:
            return alt(*map(text, self._patterns.passing(shape, shape.values))), []
        high = shape.high
        if high is not None and high > LONGEST_COUNT:
            self._deferred[place("maxLength", pointer)] = high = None
        parts, places = self._parts(shape)
        fitting = (v for v in shape.not_values if shape.low <= len(v) <= (high or len(v)))
        banned = list(self._patterns.passing(shape, fitting))
        sized = repeat(ANY_CHAR, shape.low, high)
        if not (parts or shape.not_patterns or high == 0):
            return sized, banned
        if any(map(is_nothing, parts)):
            return NOTHING, []
        try:
            return self._combined(parts, shape, high, banned), banned
        except TooLarge:
            places += [place("pattern", each.pointer) for each in shape.not_patterns]
            self._deferred.update(dict.fromkeys(places or [place("not", pointer)]))
            return walk.transform(parts[0] if parts else sized, first_of_both), []

    def is_empty(self, shape: String) -> bool:
        """True only if it is sure. It looks at nothing but the patterns that must match."""
        budget = Budget(_STEPS, self._budget)
        try:
            return self._all_of(
                [self._patterns.node(p)[0] for p in shape.patterns], budget
            ).is_empty
        except TooLarge:
            return False

    def _dfa(self, node: Node, budget: Budget) -> Dfa:
        if id(node) not in self._automata:
            self._automata[id(node)] = node, automata.to_dfa(node, budget)
        return self._automata[id(node)][1]

    def _all_of(self, nodes: list[Node], budget: Budget) -> Dfa:
        each = (self._dfa(node, budget) for node in nodes)
        return reduce(lambda left, right: automata.intersection(left, right, budget), each)

    def _parts(self, shape: String) -> tuple[list[Node], list[str]]:
        parts, places = [], []
        for name in shape.formats:
            places.append(place("format", name.pointer))
            if name.text in FORMATS:
                parts.append(format_node(name.text))
            else:
                self._deferred[places[-1]] = None
        for pattern in shape.patterns:
            node, exact = self._patterns.node(pattern)
            places.append(place("pattern", pattern.pointer))
            if node != ANY_TEXT:
                parts.append(node)
            if not exact:
                self._deferred[places[-1]] = None
        return parts, places

    def _combined(
        self, parts: list[Node], shape: String, high: int | None, banned: list[str]
    ) -> Node:
        budget = Budget(_STEPS, self._budget)
        is_format = len(parts) == 1 and any(name.text in FORMATS for name in shape.formats)
        unwanted = self._unwanted(shape)
        is_plain = len(parts) <= 1 and not (unwanted or banned)
        if is_plain and (is_format or not any(map(has_both, parts))):
            node = parts[0] if parts else ANY_TEXT
            if (fitted := _fitted(node, shape.low, high)) is not None:
                return fitted
            shortest, longest = walk.length_bounds(node)
            # The formats that hold a `Both` come in every length between their extremes.
            if (
                shape.low <= shortest
                or (longest and longest <= (high or longest))
                or has_both(node)
            ):
                return both(node, repeat(ANY_CHAR, shape.low, high))
        return self._by_automaton(parts, unwanted, banned, (shape.low, high), budget)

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

    def _by_automaton(
        self,
        parts: list[Node],
        unwanted: list[Node],
        banned: list[str],
        lengths: tuple[int, int | None],
        budget: Budget,
    ) -> Node:
        # Length bounds inside a format would make its automaton huge, and rarely empty it.
        sketches = [walk.transform(p, _without_length) for p in parts] or [ANY_TEXT]
        allowed = self._all_of(sketches, budget)
        for node in unwanted:
            allowed = automata.difference(allowed, self._dfa(node, budget), budget)
        named = automata.to_dfa(alt(*map(text, banned)), budget)
        if not _has_length(automata.difference(allowed, named, budget), *lengths, budget):
            return NOTHING
        items = parts
        try:
            plain = automata.to_node(allowed, budget, _MOST_NODES)
            items = [plain, *(p for p, s in zip(parts, sketches, strict=False) if p is not s)]
        except TooLarge:
            if unwanted:
                raise
        if len(items) == 1 and (fitted := _fitted(items[0], *lengths)) is not None:
            items = [fitted]
        elif lengths != (0, None):
            items = [*items, repeat(ANY_CHAR, *lengths)]
        return both(*items)


def first_of_both(node: Node) -> Node:
    """With `walk.transform`, loosens a node until it holds no intersection."""
    return node.items[0] if isinstance(node, Both) else node


def _without_length(node: Node) -> Node:
    match node:
        case Both((pattern, Repeat(item, 1))) if item is ANY_CHAR:
            return pattern
    return node


def has_both(node: Node) -> bool:
    return any(isinstance(part, Both) for part in walk.postorder(node))


def _fitted(node: Node, low: int, high: int | None) -> Node | None:
    """The node's matches of these lengths, where that takes no more than new counts."""
    shortest, longest = walk.length_bounds(node)
    if low <= shortest and (high is None or (longest is not None and longest <= high)):
        return node
    if (high is not None and high < shortest) or (longest is not None and longest < low):
        return NOTHING
    items = node.items if isinstance(node, Seq) else (node,)
    bounds = [walk.length_bounds(item) for item in items]
    varying = [index for index, (least, most) in enumerate(bounds) if least != most]
    if len(varying) != 1:
        return None
    index = varying[0]
    run = items[index]
    if not isinstance(run, Repeat) or walk.length_bounds(run.item) != (1, 1):
        return None
    fixed = shortest - run.low
    limits = [
        each for each in (run.high, None if high is None else high - fixed) if each is not None
    ]
    counted = repeat(run.item, max(run.low, low - fixed), min(limits, default=None))
    return seq(*items[:index], counted, *items[index + 1 :])


def _has_length(dfa: Dfa, low: int, high: int | None, budget: Budget) -> bool:
    states, length = {0}, 0
    while states and not dfa.is_empty and (high is None or length <= high):
        if length >= low and not states.isdisjoint(dfa.accepting):
            return True
        budget.spend(1 + 4 * len(states))
        states = {target for state in states for target in dfa.moves[state].values()}
        length += 1
    return False

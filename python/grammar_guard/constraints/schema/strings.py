"""The content of a JSON string that has a given shape."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, reduce

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.automata import Budget, Dfa, TooLarge
from grammar_guard.constraints.build import (
    ANY_CHAR,
    ANY_TEXT,
    NOTHING,
    all_of,
    alt,
    both,
    is_nothing,
    repeat,
    seq,
    text,
)
from grammar_guard.constraints.ir import Both, Grammar, Node, Repeat, Scanned, Seq
from grammar_guard.constraints.options import all_phrases
from grammar_guard.constraints.regex.words import words_in
from grammar_guard.constraints.schema.escapes import content_other_than, encoded, spelt
from grammar_guard.constraints.schema.formats import FORMATS
from grammar_guard.constraints.schema.matching import has_length
from grammar_guard.constraints.schema.model import LANGUAGE
from grammar_guard.constraints.schema.patterns import Patterns, format_node, sketch
from grammar_guard.constraints.schema.reuse import cached_for_node
from grammar_guard.constraints.schema.shapes import Placed, String
from grammar_guard.constraints.schema.source import place

_length_bounds = cached_for_node(walk.length_bounds)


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
        unwanted, words = self._unwanted(shape)
        if shape.quote or shape.excludes or words:
            return self._scanned(shape.but(high=high), pointer, words, unwanted)
        return self._plain(shape.but(high=high), unwanted)

    def _scanned(
        self, shape: String, pointer: str, words: frozenset[str], unwanted: list[Node]
    ) -> tuple[Node, list[str]]:
        """`words` are those of its negated patterns. Beside a quote, no pattern is masked."""
        excluded, low = all_phrases(words, shape.excludes), shape.low
        has_rules = unwanted or shape.patterns or shape.formats or shape.languages
        if shape.quote or not (has_rules or shape.not_values):
            if has_rules or shape.not_values:
                self._deferred[place("the rules beside quote", pointer)] = None
            low = max(low, bool(shape.quote))
            if shape.high is not None and shape.high < low:
                return NOTHING, []
            return Scanned(excluded, bool(shape.quote), low, shape.high), []
        node, banned = self._plain(shape.but(excludes=frozenset()), unwanted)
        if len(excluded) <= limits.PHRASES_BESIDE_RULES:
            return all_of(node, Scanned(excluded)), banned
        self._deferred[place("excludes" if shape.excludes else "pattern", pointer)] = None
        return node, banned

    def _plain(self, shape: String, unwanted: list[Node]) -> tuple[Node, list[str]]:
        parts, high = self._parts(shape), shape.high
        fitting = (v for v in shape.not_values if shape.low <= len(v) <= (high or len(v)))
        banned = list(self._patterns.passing(shape, fitting))
        if not (parts or shape.not_patterns or high == 0):
            return _sized(shape.low, high), banned
        if any(map(is_nothing, parts)):
            return NOTHING, []
        if unwanted:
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
        for source in shape.languages:
            if source.text.startswith("regex:"):
                parts += self._language(source).rules
            else:
                self._deferred[place(LANGUAGE, source.pointer)] = None
        return parts

    def grammar(self, shape: String, pointer: str) -> Grammar | None:
        """The grammar of its decoded text, if that is what masks it. Other rules are deferred."""
        source = next((each for each in shape.languages if each.text.startswith("lark:")), None)
        if source is None or shape.values is not None or shape.quote:
            return None
        if shape.excludes or shape.bare().but(loose=()) != String(languages=(source,)):
            self._deferred[place(f"the rules beside {LANGUAGE}", pointer)] = None
        return self._language(source)

    def _language(self, source: Placed) -> Grammar:
        reading = self._patterns.language(source)
        self._deferred.update((place(rule, source.pointer), None) for rule in reading.deferred)
        assert isinstance(reading.form, Grammar)
        return reading.form

    def _unwanted(self, shape: String) -> tuple[list[Node], frozenset[str]]:
        """Its negated patterns. Those that only look for several words are given as the words."""
        nodes: list[Node] = []
        words: frozenset[str] = frozenset()
        for pattern in shape.not_patterns:
            if (node := self._patterns.wide_node(pattern)) is None:
                self._deferred[place("pattern", pattern.pointer)] = None
            elif (found := words_in(node)) and any(len(word) > 1 for word in found):
                words |= found
            else:
                nodes.append(node)
        return nodes, words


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

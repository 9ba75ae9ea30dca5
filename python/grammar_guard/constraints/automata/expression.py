"""From an automaton back to a node, by removing its states one at a time.

An automaton has a state for each round of `x{m,n}`, and the engines need the count back. So an
edge's label is kept as a short sum of products, in which equal neighbours fold into one repeat.
Every step keeps the language, and keeps each string to one parse.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from grammar_guard import limits
from grammar_guard.constraints import build, walk
from grammar_guard.constraints.automata.budget import Budget, TooLarge
from grammar_guard.constraints.automata.dfa import Dfa
from grammar_guard.constraints.ir import Node

_START, _END = -1, -2


class _Factor(NamedTuple):
    """A repeat of a numbered part. Equal parts have equal numbers, so comparing is cheap."""

    part: int
    low: int = 1
    high: int | None = 1


_Term = tuple[_Factor, ...]
_Sum = tuple[_Term, ...]


def to_node(dfa: Dfa, budget: Budget, max_size: int = limits.EXPRESSION_NODES) -> Node:
    """An unambiguous node of at most `max_size` nodes for the automaton's language."""
    if dfa.is_empty:
        return build.NOTHING
    algebra = _Algebra(dfa.letters, budget)
    edges: dict[int, dict[int, _Sum]] = {_START: {0: ((),)}}
    sources: dict[int, dict[int, None]] = defaultdict(dict, {0: {_START: None}})
    for state, row in enumerate(dfa.moves):
        letters = defaultdict(list)
        for letter in sorted(row):
            letters[row[letter]].append(letter)
            sources[row[letter]][state] = None
        edges[state] = {to: ((algebra.letter(frozenset(on)),),) for to, on in letters.items()}
        if state in dfa.accepting:
            edges[state][_END] = ((),)

    for state in walk.rule_order([sorted(set(row.values())) for row in dfa.moves]):
        onward = edges.pop(state)
        if loop := onward.pop(state, None):
            star = ((algebra.star(loop),),)
            onward = {to: algebra.times(star, label) for to, label in onward.items()}
        for source in sources.pop(state):
            if source in edges:
                head = edges[source].pop(state)
                for to, tail in onward.items():
                    known = edges[source].get(to, ())
                    edges[source][to] = algebra.plus(known, algebra.times(head, tail))
                    sources[to][source] = None

    node = algebra.node(edges[_START][_END])
    if walk.size(node) > max_size or walk.depth(node) > limits.EXPRESSION_DEPTH:
        raise TooLarge
    return node


class _Algebra:
    def __init__(self, letters: Sequence[build.Ranges], budget: Budget) -> None:
        self._letters = letters
        self._budget = budget
        self._parts: list[frozenset[int] | _Sum] = []
        self._numbers: dict[frozenset[int] | _Sum, int] = {}

    def letter(self, letters: frozenset[int]) -> _Factor:
        return _Factor(self._number(letters))

    def star(self, terms: _Sum) -> _Factor:
        return _Factor(self._number_of(self._factored(terms)), 0, None)

    def times(self, heads: _Sum, tails: _Sum) -> _Sum:
        if len(heads) > 1:
            heads = (self._factored(heads),)
        return self.plus((), tuple(self._join(heads[0], tail) for tail in tails))

    def plus(self, left: _Sum, right: _Sum) -> _Sum:
        terms = list(left)
        for term in right:
            for index, other in enumerate(terms):
                if (merged := self._merge(other, term)) is not None:
                    terms[index] = merged
                    break
            else:
                terms.append(term)
        return (
            tuple(terms)
            if len(terms) <= limits.EXPRESSION_TERMS
            else (self._factored(tuple(terms)),)
        )

    def node(self, terms: _Sum) -> Node:
        root = self._number((self._factored(terms),))
        used = {root}
        for number in range(root, -1, -1):
            if number in used and isinstance(part := self._parts[number], tuple):
                used.update(factor.part for term in part for factor in term)
        nodes: dict[int, Node] = {}

        def product(term: _Term) -> Node:
            return build.seq(*(build.repeat(nodes[part], low, high) for part, low, high in term))

        for number in sorted(used):
            if isinstance(part := self._parts[number], tuple):
                nodes[number] = build.alt(*map(product, part))
            else:
                nodes[number] = build.chars(r for letter in part for r in self._letters[letter])
        return nodes[root]

    def _number(self, part: frozenset[int] | _Sum) -> int:
        if part not in self._numbers:
            self._numbers[part] = len(self._parts)
            self._parts.append(part)
        return self._numbers[part]

    def _number_of(self, term: _Term) -> int:
        return term[0].part if len(term) == 1 and term[0][1:] == (1, 1) else self._number((term,))

    def _body(self, factor: _Factor) -> _Term:
        part = self._parts[factor.part]
        return part[0] if isinstance(part, tuple) and len(part) == 1 else (_Factor(factor.part),)

    def _join(self, head: _Term, tail: _Term) -> _Term:
        for factor in reversed(head):
            self._budget.spend(6 + len(tail) // 16)
            tail = self._rolled((factor, *tail))
        return tail

    def _rolled(self, term: _Term) -> _Term:
        """Folds the front of a term: `x{a} x{b}`, `x y (x y){b}` and `x y x y` become repeats."""
        if len(term) > 1 and term[0].part == term[1].part:
            (part, low, high), other = term[:2]
            most = None if high is None or other.high is None else high + other.high
            return self._rolled((_Factor(part, low + other.low, most), *term[2:]))
        for period in range(1, min(limits.EXPRESSION_PERIOD + 1, len(term))):
            part, low, high = term[period]
            if term[:period] == self._body(term[period]):
                more = _Factor(part, low + 1, None if high is None else high + 1)
                return (more, *term[period + 1 :])
            if term[:period] == term[period : 2 * period]:
                return (_Factor(self._number_of(term[:period]), 2, 2), *term[2 * period :])
        return term

    def _merge(self, left: _Term, right: _Term) -> _Term | None:
        """One term for two that differ only in a count, or in a piece that one of them lacks."""
        self._budget.spend(4 + min(len(left), len(right)) // 4)
        if len(left) > len(right):
            left, right = right, left
        start = _shared(left, right)
        end = _shared(left[start:][::-1], right[start:][::-1])
        few, many = left[start : len(left) - end], right[start : len(right) - end]
        if not many:
            return left
        second = many[0] if len(many) == 1 else _Factor(self._number_of(many))
        if not few:
            if second.high is None or (len(many) > 1 and not (start and end)):
                return None  # It would nest, `(x (x)?)?`, where the next round may give a count.
            first = _Factor(second.part, 0, 0)
        elif few == self._body(second):
            first = _Factor(second.part)
        elif len(few) == 1 and few[0].part == second.part:
            first = few[0]
        else:
            return None
        if first.low > second.low:
            first, second = second, first
        if first.high is None or first.high + 1 != second.low:
            return None
        both = _Factor(first.part, first.low, second.high)
        return self._join((*left[:start], both), left[len(left) - end :])

    def _factored(self, terms: _Sum) -> _Term:
        """One term for a sum, with shared ends, and then shared starts, written once."""
        if len(terms) == 1:
            return terms[0]
        self._budget.spend(4 + sum(map(len, terms)))
        if end := min(_shared(terms[0][::-1], term[::-1]) for term in terms):
            return self._factored(tuple(term[:-end] for term in terms)) + terms[0][-end:]
        if start := min(_shared(terms[0], term) for term in terms):
            return terms[0][:start] + self._factored(tuple(term[start:] for term in terms))
        for side in (slice(-1, None), slice(1)):
            groups = defaultdict(list)
            for term in terms:
                groups[term[side]].append(term)
            terms = tuple(self._factored(tuple(group)) for group in groups.values())
        return (_Factor(self._number(tuple(sorted(terms, key=_order)))),)


def _shared(left: _Term, right: _Term) -> int:
    """The length of the common prefix."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))


def _order(term: _Term) -> list[tuple[int, int]]:
    return [(factor.part, factor.low) for factor in term]

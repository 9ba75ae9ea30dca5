r"""Rewrites a repeat whose rounds run together into one that reads each string in one way.

In `(\w+\s?){1,50}` a word may be one round or several, so an engine has to track up to fifty
counts at once. `\w+(\s\w+){0,49}\s?` has the same strings and one count. Each rewrite rests on an
identity whose conditions are checked on the automaton of a single round, so its cost does not
depend on the count.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import (
    Budget,
    Dfa,
    TooLarge,
    difference,
    intersection,
    to_dfa,
    to_node,
)
from grammar_guard.constraints.build import ANY_CHAR, EMPTY, alt, both, optional, repeat, seq
from grammar_guard.constraints.ir import Node, Repeat, Seq

MAX_ROUND_SIZE = 300
_STEPS_PER_REPEAT = 400_000


def untangle(root: Node, budget: Budget, *, allow_both: bool) -> Node:
    """The same language, for a node with no `Ref`. What outgrows the budget stays as it is."""

    def visit(node: Node, parts: list[tuple[Node, int]]) -> tuple[Node, int]:
        size = 1 + sum(size for _, size in parts)
        node = walk.rebuild(node, [part for part, _ in parts])
        return untangle_repeat(node, size, budget, allow_both=allow_both), size

    return walk.fold(root, visit)[0]


def untangle_repeat(node: Node, size: int, budget: Budget, *, allow_both: bool) -> Node:
    """Rewrites only the node itself, whose parts are done and come to about `size` nodes."""
    if isinstance(node, Repeat) and node.high != 1 and 2 < size <= MAX_ROUND_SIZE:
        with suppress(TooLarge):
            return _Rewriter(Budget(_STEPS_PER_REPEAT, budget), size).rewrite(node, allow_both)
    return node


class _Rewriter:
    """In the identities, X is one round."""

    def __init__(self, budget: Budget, size: int) -> None:
        self._budget = budget
        self._max_size = 40 + 6 * size
        self._known: dict[Node, Dfa] = {}

    def rewrite(self, node: Repeat, allow_both: bool) -> Node:
        item, low, high = node.item, node.low, node.high
        shortest, longest = walk.length_bounds(item)
        if longest is not None and longest < 2 * shortest:
            return node
        if not shortest:
            item, low = self._node(self._minus(item, EMPTY)), 0
        if not self._runs_together(item):
            return node if shortest else repeat(item, low, high)
        if high is None or self._within(seq(item, item), item):
            return repeat(self._primes(item), low)

        for head, unit, tail in self._regroupings(item):
            if self._runs_together(unit):
                continue
            at_most = seq(head, repeat(unit, 0, high - 1), tail)
            if low <= 1:
                return at_most if low else optional(at_most)
            if allow_both and self._splits_stepwise(item, primes := self._primes(item)):
                return both(at_most, repeat(primes, low))
            return seq(repeat(item, low - 1, low - 1), head, repeat(unit, 0, high - low), tail)
        return self._node(to_dfa(node, Budget(_STEPS_PER_REPEAT // 20, self._budget)))

    def _regroupings(self, item: Node) -> Iterator[tuple[Node, Node, Node]]:
        """Triples for which X{1,n} is `head unit{0,n-1} tail`, whatever n is."""
        yield from self._around_a_core(item)
        if (unit := self._full_rounds(item)) is not None:
            yield EMPTY, unit, item
        if (unit := self._full_rounds(walk.reverse(item))) is not None:
            yield item, walk.reverse(unit), EMPTY

    def _around_a_core(self, item: Node) -> Iterator[tuple[Node, Node, Node]]:
        """X = A C B with CC in C: rounds with nothing between their cores are one round."""
        items = item.items if isinstance(item, Seq) else ()
        needed = [index for index, part in enumerate(items) if walk.length_bounds(part)[0]]
        if not needed:
            return
        for start in range(needed[0] + 1):
            for end in range(len(items), needed[-1], -1):
                before, core, after = seq(*items[:start]), seq(*items[start:end]), seq(*items[end:])
                if self._within(seq(core, core), core):
                    gap = self._node(self._minus(seq(after, before), EMPTY))
                    yield seq(before, core), seq(gap, core), after

    def _full_rounds(self, item: Node) -> Node | None:
        """G, the rounds that cannot take in the start of another, if XX is in X or GX."""
        dfa = self._dfa(item)
        full = {state for state in dfa.accepting if dfa.moves[0].keys() - dfa.moves[state].keys()}
        if full == dfa.accepting:
            return None
        unit = self._node(intersection(replace(dfa, accepting=frozenset(full)), dfa, self._budget))
        return unit if self._within(seq(item, item), seq(optional(unit), item)) else None

    def _primes(self, item: Node) -> Node:
        """P, the rounds that are not several rounds. X{m,} is P{m,}."""
        return self._node(self._minus(item, repeat(item, 2)))

    def _splits_stepwise(self, item: Node, primes: Node) -> bool:
        """Whether a string's possible counts have no gap, so that X{m,n} is X{1,n} and P{m,}.

        They have none if any round can shed one prime, and a string has one reading as primes.
        """
        more = repeat(ANY_CHAR, 1)
        return self._within(item, alt(primes, seq(primes, item), seq(item, primes))) and not (
            self._meets(primes, seq(primes, more)) and self._meets(primes, seq(more, primes))
        )

    def _runs_together(self, item: Node) -> bool:
        dfa = self._dfa(item)
        extends = any(dfa.moves[0].keys() & dfa.moves[state].keys() for state in dfa.accepting)
        return extends and self._meets(item, seq(item, item))

    def _meets(self, left: Node, right: Node) -> bool:
        return not intersection(self._dfa(left), self._dfa(right), self._budget).is_empty

    def _within(self, left: Node, right: Node) -> bool:
        return self._minus(left, right).is_empty

    def _minus(self, left: Node, right: Node) -> Dfa:
        return difference(self._dfa(left), self._dfa(right), self._budget)

    def _dfa(self, node: Node) -> Dfa:
        if node not in self._known:
            self._known[node] = to_dfa(node, self._budget)
        return self._known[node]

    def _node(self, dfa: Dfa) -> Node:
        return to_node(dfa, self._budget, self._max_size)

r"""Rewrites a repeat whose rounds run together into one that an engine can count.

In `(\w+\s?){1,50}` a word may be one round or several, so an engine has to track up to fifty
counts at once. `\w+(\s\w+){0,49}\s?` has the same strings and one count. Each rewrite rests on an
identity about X, a single round, so its cost does not depend on the count. Most rest on this one:
call G a *leader* of X if G is in X, and XX is in X or GX. Then X{1,n} is G{0,n-1} X.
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
    share_a_string,
    to_dfa,
    to_node,
)
from grammar_guard.constraints.build import (
    ANY_CHAR,
    EMPTY,
    NOTHING,
    alt,
    both,
    optional,
    repeat,
    seq,
)
from grammar_guard.constraints.ir import Chars, Node, Repeat, Seq

MAX_ROUND_SIZE = 300
_STEPS_PER_REPEAT = 150_000
_QUICK_STEPS = 8_000

_Grouping = tuple[Node, Node, Node]
"""A head, unit and tail such that X{1,n} is `head unit{0,n-1} tail`, whatever n is."""


class Untangler:
    """Called on a node with no `Ref`, gives one with the same language.

    What outgrows the budget stays as it is. A part that it has met before costs nothing more.
    """

    def __init__(self, budget: Budget, *, allow_both: bool) -> None:
        self._budget = budget
        self._allow_both = allow_both
        # Each entry holds its key's node, so that the id is not used again.
        self._done: dict[int, tuple[Node, Node, int]] = {}

    def __call__(self, root: Node) -> Node:
        for node in walk.postorder(root, skip=self._done):
            parts = [self._done[id(part)] for part in walk.children(node)]
            size = 1 + sum(part[2] for part in parts)
            new = walk.rebuild(node, [part[1] for part in parts])
            if isinstance(node, Seq) and isinstance(new, Seq):
                new = _joined(new)
            elif isinstance(node, Repeat) and node.high != 1 and 2 < size <= MAX_ROUND_SIZE:
                with suppress(TooLarge):
                    new = self._rewrite(node, size) or new
            self._done[id(node)] = node, new, size
        return self._done[id(root)][1]

    def _rewrite(self, node: Repeat, size: int) -> Node | None:
        item, low, high = self(node.item), node.low, node.high
        shortest, longest = walk.length_bounds(item)
        if longest is not None and longest < 2 * shortest:
            return None
        algebra = _Algebra(Budget(_STEPS_PER_REPEAT, self._budget), max_size=40 + 6 * size)
        if not shortest:
            item, low = algebra.minus(item, EMPTY), 0
        if not algebra.runs_together(walk.transform(item, _shortened)):
            return None if shortest else repeat(item, low, high)
        if high is None:
            return repeat(algebra.primes(item), low)

        grouping = None
        # An automaton is as large as the counts inside the round, and the shape is not.
        if _has_count(node.item) and not algebra.runs_together(unit := self._leader(node.item)):
            grouping = EMPTY, unit, item
        elif algebra.is_closed(item):
            return repeat(algebra.primes(item), low)
        grouping = grouping or next(algebra.groupings(item), None)
        if grouping is None:
            return algebra.unrolled(repeat(item, low, high))

        head, unit, tail = grouping
        at_most = seq(head, repeat(unit, 0, high - 1), tail)
        if low <= 1:
            return at_most if low else optional(at_most)
        with suppress(TooLarge):
            if self._allow_both and algebra.splits_stepwise(item, primes := algebra.primes(item)):
                return both(at_most, repeat(primes, low))
        return seq(repeat(item, low - 1, low - 1), head, repeat(unit, 0, high - low), tail)

    def _leader(self, node: Node) -> Node:
        """A leader read off the shape. Any node is its own, and a closed one needs none."""
        if isinstance(node, Repeat) and node.high is None:
            return NOTHING
        if isinstance(node, Repeat) and node.high is not None and node.low <= 1:
            return repeat(self._leader(node.item), node.high, node.high)
        if isinstance(node, Seq) and isinstance(end := node.items[-1], Repeat) and not end.low:
            front = node.items[:-1]
            ended = seq(*map(self, front), repeat(self(end.item), 1, end.high))
            return alt(ended, self._leader(seq(*front)))
        return self(node)


def _joined(node: Seq) -> Node:
    """Neighbours that repeat one class, as in `[a-z][a-z]*`, become one repeat."""
    items = [node.items[0]]
    for item in node.items[1:]:
        left, right = (n if isinstance(n, Repeat) else Repeat(n, 1, 1) for n in (items[-1], item))
        counted = left is items[-1] or right is item
        if counted and isinstance(left.item, Chars) and left.item == right.item:
            high = None if left.high is None or right.high is None else left.high + right.high
            items[-1] = repeat(left.item, left.low + right.low, high)
        else:
            items.append(item)
    return node if len(items) == len(node.items) else seq(*items)


def _has_count(root: Node) -> bool:
    return any(isinstance(node, Repeat) and (node.high or 0) > 1 for node in walk.postorder(root))


def _shortened(node: Node) -> Node:
    """Whether rounds run together does not turn on how large a large maximum is."""
    if isinstance(node, Repeat) and node.high is not None and node.high > 2 * node.low + 4:
        return repeat(node.item, node.low, 2 * node.low + 4)
    return node


class _Algebra:
    """Questions about a round that its automaton answers."""

    def __init__(self, budget: Budget, max_size: int) -> None:
        self._budget = budget
        self._max_size = max_size

    def runs_together(self, item: Node) -> bool:
        """Whether two rounds can read as one. It only guides, so a short search will do."""
        self._budget.spend(walk.size(item))
        with suppress(TooLarge):
            return share_a_string((item, seq(item, item)), Budget(_QUICK_STEPS, self._budget))
        return False

    def is_closed(self, item: Node) -> bool:
        """Whether XX is in X. Then X{m,n} is X{m,}."""
        return walk.length_bounds(item)[1] is None and self._within(seq(item, item), item)

    def primes(self, item: Node) -> Node:
        """P, the rounds that are not several rounds. X{m,} is P{m,}."""
        return self.minus(item, repeat(item, 2))

    def splits_stepwise(self, item: Node, primes: Node) -> bool:
        """Whether a string's possible counts have no gap, so that X{m,n} is X{1,n} and P{m,}.

        They have none if any round can shed one prime, and a string has one reading as primes.
        """
        more = repeat(ANY_CHAR, 1)
        longer = (seq(primes, more), seq(more, primes))
        return self._within(item, alt(primes, seq(primes, item), seq(item, primes))) and not all(
            share_a_string((primes, each), self._budget) for each in longer
        )

    def groupings(self, item: Node) -> Iterator[_Grouping]:
        """Only those whose units keep apart."""
        yield from self._around_a_core(item)
        if (unit := self._leader(item)) is not None:
            yield EMPTY, unit, item
        if (unit := self._leader(walk.reverse(item))) is not None:
            yield item, walk.reverse(unit), EMPTY

    def unrolled(self, node: Node) -> Node:
        budget = Budget(2 * _QUICK_STEPS, self._budget)
        return to_node(to_dfa(node, budget), budget, self._max_size)

    def minus(self, left: Node, right: Node) -> Node:
        dfas = to_dfa(left, self._budget), to_dfa(right, self._budget)
        return self._node(difference(*dfas, self._budget))

    def _around_a_core(self, item: Node) -> Iterator[_Grouping]:
        """X = A C B with C closed: rounds with nothing between their cores are one round."""
        items = item.items if isinstance(item, Seq) else ()
        needed = [index for index, part in enumerate(items) if walk.length_bounds(part)[0]]
        for start in range(needed[0] + 1 if needed else 0):
            for end in range(len(items), needed[-1], -1):
                self._budget.spend(len(items))
                before, core, after = seq(*items[:start]), seq(*items[start:end]), seq(*items[end:])
                if end - start < len(items) and self.is_closed(core):
                    unit = seq(self.minus(seq(after, before), EMPTY), core)
                    if not self.runs_together(unit):
                        yield seq(before, core), unit, after

    def _leader(self, item: Node) -> Node | None:
        """The rounds that some round's first character cannot extend, if they are a leader."""
        dfa = to_dfa(item, self._budget)
        full = {state for state in dfa.accepting if dfa.moves[0].keys() - dfa.moves[state].keys()}
        if full == dfa.accepting:
            return None
        unit = self._node(intersection(replace(dfa, accepting=frozenset(full)), dfa, self._budget))
        leads = self._within(seq(item, item), seq(optional(unit), item))
        return unit if leads and not self.runs_together(unit) else None

    def _within(self, left: Node, right: Node) -> bool:
        return not share_a_string((left,), self._budget, unless=right)

    def _node(self, dfa: Dfa) -> Node:
        return to_node(dfa, self._budget, self._max_size)

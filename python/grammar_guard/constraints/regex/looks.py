"""Removes lookaround (*looks*) from a node. Past the budget, the result matches a superset."""

from __future__ import annotations

from contextlib import suppress

from grammar_guard import limits
from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import (
    Budget,
    Dfa,
    TooLarge,
    difference,
    share_a_string,
    to_dfa,
    to_node,
)
from grammar_guard.constraints.automata.lookaround import Looks, lookaround_dfa, looks_under
from grammar_guard.constraints.build import ANY_TEXT, NOTHING, alt, both, repeat, seq
from grammar_guard.constraints.ir import Alt, Both, Node, Ref, Repeat, Seq
from grammar_guard.constraints.regex.edges import decide
from grammar_guard.constraints.regex.translate import without_looks
from grammar_guard.constraints.regex.words import without_words


class Resolver:
    """Each node that it is given matches the whole text."""

    def __init__(self, looks: Looks, budget: Budget) -> None:
        self.exact = True
        """False once a result is only a superset."""
        self._looks = looks
        self._budget = budget

    def resolve(self, node: Node) -> Node:
        if walk.refs(node):
            with suppress(TooLarge):
                node = decide(node, self._looks, self._steps(limits.LOOKAROUND_STEPS))
        if not walk.refs(node):
            return node
        if isinstance(node, Alt):
            return alt(*[self.resolve(option) for option in node.options])
        if isinstance(node, Repeat) and node.high == 1:
            return repeat(self.resolve(node.item), 0, 1)
        dfa = self._automaton(node, limits.QUICK_STEPS)
        if (plain := self._plain(node, dfa, 30)) is not None:
            return plain
        with suppress(TooLarge):
            if isinstance(node, Seq) and (split := self._split(node.items)) is not None:
                return split
        if parts := without_words(node, self._looks):
            return both(*_conjuncts(self.resolve(parts[0])), parts[1])
        dfa = dfa or self._automaton(node, limits.LOOKAROUND_STEPS)
        return self._plain(node, dfa, 300) or self._counts_apart(node, dfa)

    def _automaton(self, node: Node, steps: int) -> Dfa | None:
        with suppress(TooLarge):
            return lookaround_dfa(node, self._looks, self._steps(steps))
        return None

    def _plain(self, node: Node, dfa: Dfa | None, spare_size: int) -> Node | None:
        """A node with no `Both`, if there is a small one."""
        with suppress(TooLarge):
            if dfa is not None:
                budget = self._steps(limits.QUICK_STEPS + 100 * len(dfa.moves))
                return to_node(dfa, budget, spare_size + 4 * walk.size(node))
        return None

    def _split(self, items: tuple[Node, ...]) -> Node | None:
        """A look at either end of the text tests all of it, and needs no product automaton."""
        wide = [n for n, item in enumerate(items) if not self._is_test(item)]
        if not wide:
            return None
        start, end = wide[0], wide[-1] + 1
        tests = [self._unfolded(seq(item, ANY_TEXT)) for item in items[:start]]
        tests += [self._unfolded(seq(ANY_TEXT, item)) for item in items[end:]]
        if tests:
            return self._all_of(self.resolve(seq(*items[start:end])), *tests)
        return self._split_inside(items)

    def _split_inside(self, items: tuple[Node, ...]) -> Node | None:
        """A lookahead tests the items after it, and a lookbehind those before it."""
        tested = [n for n, item in enumerate(items) if walk.refs(item)]
        for index, behind in ((tested[0], True), (tested[-1], False)):
            item = items[index]
            ways = {self._looks[number].behind for number in looks_under(item, self._looks)}
            if not self._is_test(item) or ways != {behind}:
                continue
            self._budget.spend(len(items) * 10)
            head, tail = seq(*items[:index]), seq(*items[index + 1 :])
            if behind:
                head = self._all_of(head, self._unfolded(seq(ANY_TEXT, item)))
            else:
                tail = self._all_of(tail, self._unfolded(seq(item, ANY_TEXT)))
            return self.resolve(seq(head, tail))
        return None

    def _counts_apart(self, node: Node, wanted: Dfa | None) -> Node:
        """Intersects the node less its looks with the node less its counts. It is often exact."""
        rough = without_looks(node)
        with suppress(TooLarge):
            rough = self._all_of(rough, self._unfolded(walk.transform(node, _uncounted)))
            budget = self._steps(limits.LOOKAROUND_STEPS)
            if wanted and difference(to_dfa(rough, budget), wanted, budget).is_empty:
                return rough
        self.exact = False
        return rough

    def _all_of(self, *nodes: Node) -> Node:
        items = [item for node in nodes for item in _conjuncts(node) if item != ANY_TEXT]
        node = both(*items) if items else ANY_TEXT
        # Where this is too large to tell, the matcher finds an empty intersection itself.
        with suppress(TooLarge):
            if len(items) > 1 and not share_a_string(items, self._steps(limits.LOOKAROUND_STEPS)):
                return NOTHING
        return node

    def _unfolded(self, node: Node) -> Node:
        budget = self._steps(limits.LOOKAROUND_STEPS)
        return to_node(lookaround_dfa(node, self._looks, budget), budget)

    def _steps(self, steps: int) -> Budget:
        return Budget(steps, self._budget)

    @staticmethod
    def _is_test(node: Node) -> bool:
        return all(isinstance(part, Ref | Seq | Alt) for part in walk.postorder(node))


def _conjuncts(node: Node) -> tuple[Node, ...]:
    return node.items if isinstance(node, Both) else (node,)


def _uncounted(node: Node) -> Node:
    if isinstance(node, Repeat) and (node.high or node.low) > limits.LOOKAROUND_COUNT:
        return repeat(node.item, min(node.low, 1))
    return node

"""Removes the anchors and lookaround that a regex's structure decides, and unrolls no repeat."""

from __future__ import annotations

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import Budget
from grammar_guard.constraints.automata.lookaround import Look, Looks
from grammar_guard.constraints.build import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    Ranges,
    alt,
    as_ranges,
    intersect,
    is_empty,
    is_nothing,
    repeat,
    seq,
)
from grammar_guard.constraints.ir import Alt, Chars, Node, Ref, Repeat, Seq, Text
from grammar_guard.constraints.regex.translate import END, START

_Neighbours = frozenset[Ranges]
"""The sets that the character beside a position may come from. `()` is the edge of the text."""

_EDGE: _Neighbours = frozenset({()})


def anchor(node: Node, searches: bool) -> Node:
    """The whole texts in which the node matches, with the anchors at its two ends taken out."""
    pad = ANY_TEXT if searches else EMPTY
    return _padded(_padded(node, pad, START, 1), pad, END, -1)


def _padded(node: Node, pad: Node, edge: Ref, way: int) -> Node:
    if node is edge:
        return EMPTY
    if isinstance(node, Alt) and _touches(node, edge, way):
        return alt(*[_padded(option, pad, edge, way) for option in node.options])
    if isinstance(node, Seq):
        items = node.items[::way]
        tests = next((n for n, item in enumerate(items) if not isinstance(item, Ref)), len(items))
        if edge in items[:tests]:
            items = (*(item for item in items[:tests] if item is not edge), *items[tests:])
            return _padded(seq(*items[::way]), EMPTY, edge, way)
        return seq(*(_padded(items[0], pad, edge, way), *items[1:])[::way])
    if isinstance(node, Repeat) and node.high == 1 and _touches(node, edge, way):
        return alt(pad, _padded(node.item, pad, edge, way))
    if isinstance(node, Repeat) and not is_empty(pad):
        node = repeat(node.item, node.low, node.low)  # The pad takes any further rounds.
    return seq(*(pad, node)[::way])


def _touches(node: Node, edge: Ref, way: int) -> bool:
    parts = walk.children(node)
    ends = parts[::way][:1] if isinstance(node, Seq) else parts
    return node is edge or any(_touches(part, edge, way) for part in ends)


def decide(node: Node, looks: Looks, budget: Budget) -> Node:
    """Removes each look whose answer follows from the characters that can stand beside it."""
    for behind in (True, False, True):
        node = _Pass(node, looks, behind, budget).visit(node, _EDGE)
    return node


class _Pass:
    """Goes forwards to decide lookbehinds, or backwards to decide lookaheads."""

    def __init__(self, root: Node, looks: Looks, behind: bool, budget: Budget) -> None:
        self._looks = looks
        self._way = 1 if behind else -1
        self._budget = budget
        self._last: dict[int, _Neighbours] = {}
        self._nullable: set[int] = set()
        self._tested: set[int] = set()
        self._overlaps: dict[tuple[Ranges, Ranges], Ranges] = {}
        for node in walk.postorder(root):
            self._study(node)

    def _study(self, node: Node) -> None:
        parts = walk.children(node)
        last: _Neighbours = frozenset()
        if isinstance(node, Chars):
            last, nullable = frozenset({node.ranges}), False
        elif isinstance(node, Text):
            codes = map(ord, node.value[:: self._way][-1:])
            last, nullable = frozenset(((code, code),) for code in codes), not node.value
        elif isinstance(node, Seq):
            for part in parts[:: self._way]:
                last = self._after(part, last)
            nullable = all(id(part) in self._nullable for part in parts)
        else:
            last = last.union(*(self._last[id(part)] for part in parts))
            nullable = isinstance(node, Ref) or (isinstance(node, Repeat) and not node.low)
            nullable |= any(id(part) in self._nullable for part in parts)
        self._budget.spend(3 + len(last) // 8)
        self._last[id(node)] = last
        if nullable:
            self._nullable.add(id(node))
        if isinstance(node, Ref) or any(id(part) in self._tested for part in parts):
            self._tested.add(id(node))

    def _after(self, node: Node, before: _Neighbours) -> _Neighbours:
        self._budget.spend(1 + len(before) // 8)
        return self._last[id(node)] | before if id(node) in self._nullable else self._last[id(node)]

    def visit(self, node: Node, before: _Neighbours) -> Node:
        if id(node) not in self._tested:
            return node
        if isinstance(node, Ref):
            look = self._looks[node.rule]
            found = self._finds(look, before) if look.behind == (self._way > 0) else None
            return node if found is None else EMPTY if found != look.negated else NOTHING
        if isinstance(node, Seq):
            parts = []
            for item in node.items[:: self._way]:
                parts.append(self.visit(item, before))
                if is_nothing(parts[-1]):
                    return parts[-1]
                before = self._after(item, before)
            return walk.rebuild(node, parts[:: self._way])
        if isinstance(node, Repeat) and node.high != 1:
            before |= self._last[id(node)]
        return walk.rebuild(node, [self.visit(part, before) for part in walk.children(node)])

    def _finds(self, look: Look, before: _Neighbours) -> bool | None:
        self._budget.spend(5 + len(before))
        if before == _EDGE and walk.length_bounds(look.body)[0]:
            return False
        wanted = as_ranges(look.body)
        if wanted is None:
            return None
        for ranges in before:
            if (ranges, wanted) not in self._overlaps:
                self._budget.spend((len(ranges) + len(wanted)) // 2)
                self._overlaps[ranges, wanted] = intersect(ranges, wanted)
        if not any(self._overlaps[ranges, wanted] for ranges in before):
            return False
        return all(ranges and self._overlaps[ranges, wanted] == ranges for ranges in before) or None

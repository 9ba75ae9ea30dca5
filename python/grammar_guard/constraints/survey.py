"""What pruning and the limits need to know of a grammar.

Every new constraint waits for this, so each node is measured once, however many grammars use it.
"""

from __future__ import annotations

from typing import Any

from grammar_guard.constraints.ir import (
    Alt,
    Chars,
    Compound,
    Grammar,
    Members,
    Node,
    Ref,
    Repeat,
    Text,
)
from grammar_guard.constraints.walk import children, rule_order

VOID = -1
"""Among a node's links, it stands for a part that matches nothing."""

Findings = tuple[int, int, int, tuple[int, ...]]
"""A node's size, its depth, the highest minimum of any count in it, and the rules that it names."""

_LEAF: Findings = (1, 1, 0, ())
_VOID: Findings = (1, 1, 0, (VOID,))


class Survey:
    """It recurses, so it raises `RecursionError` for a grammar that is far too deep."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        sizes, depths, counts, links = zip(*map(findings, grammar.rules), strict=True)
        self.size: int = sum(sizes)
        """Nodes when written out in full, with a shared part counted at each use."""
        self.depth: int = max(depths)
        self.least_count: int = max(counts)
        """The highest minimum of any repeat."""
        self.has_void = any(VOID in each for each in links)
        """Whether there is an `Alt` with no option, or a `Chars` with no character."""
        self.links = [[r for r in each if r != VOID] for each in links] if self.has_void else links
        self.order = rule_order(self.links)
        """The rules that the root reaches."""


def findings(node: Node) -> Findings:
    if not isinstance(node, Compound):
        if type(node) is Ref:
            return 1, 1, 0, (node.rule,)
        return _VOID if type(node) is Chars and not node.ranges else _LEAF
    known: Any = getattr(node, "findings", None)
    if known is None:
        size, depth = 0, 1
        count = node.low if isinstance(node, (Repeat, Members)) else 0
        links: list[int] = []
        for part in children(node):
            if type(part) is Text:  # The commonest part, spared a call.
                size += 1
                continue
            part_size, part_depth, part_count, part_links = findings(part)
            size += part_size
            links += part_links
            if part_depth > depth:
                depth = part_depth
            if part_count > count:
                count = part_count
        is_void = not size and type(node) is Alt
        known = _VOID if is_void else (size + 1, depth + 1, count, (*dict.fromkeys(links),))
        object.__setattr__(node, "findings", known)
    return known

"""What pruning and the limits need to know of a grammar, found in one walk.

Every new constraint waits for this, so the walk is written out, and later steps skip the parts
that hold no `Ref`.
"""

from __future__ import annotations

from grammar_guard.constraints.ir import Alt, Chars, Grammar, Members, Node, Ref, Repeat
from grammar_guard.constraints.walk import children, postorder, rule_order


class Survey:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self.closed: set[int] = set()
        """The ids of the nodes that hold neither a `Ref` nor a part that matches nothing."""
        self.has_void = False
        """Whether there is an `Alt` with no option, or a `Chars` with no character."""
        self.least_count = 0
        """The highest minimum of any repeat."""
        self._sizes: dict[int, int] = {}
        self._depths: dict[int, int] = {}
        self._measure()
        self.size = sum(self._sizes[id(rule)] for rule in grammar.rules)
        self.depth = max(self._depths[id(rule)] for rule in grammar.rules)
        self.links = [
            [node.rule for node in postorder(rule, skip=self.closed) if isinstance(node, Ref)]
            for rule in grammar.rules
        ]
        self.order = rule_order(self.links)
        """The rules that the root reaches."""

    def _measure(self) -> None:
        sizes, depths, closed = self._sizes, self._depths, self.closed
        stack: list[tuple[Node, list[int] | None]] = [(rule, None) for rule in self.grammar.rules]
        while stack:
            node, keys = stack.pop()
            key = id(node)
            if keys is not None:
                sizes[key] = 1 + sum(map(sizes.__getitem__, keys))
                depths[key] = 1 + max(map(depths.__getitem__, keys))
                if closed.issuperset(keys):
                    closed.add(key)
                if isinstance(node, (Repeat, Members)) and node.low > self.least_count:
                    self.least_count = node.low
            elif key in sizes:
                continue
            elif below := children(node):
                stack.append((node, list(map(id, below))))
                stack += [(child, None) for child in below if id(child) not in sizes]
            else:
                sizes[key] = depths[key] = 1
                if is_void(node):
                    self.has_void = True
                elif not isinstance(node, Ref):
                    closed.add(key)


def is_void(node: Node) -> bool:
    return (
        not node.options if isinstance(node, Alt) else isinstance(node, Chars) and not node.ranges
    )

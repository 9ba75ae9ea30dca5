"""A grammar under construction."""

from __future__ import annotations

from collections.abc import Hashable

from grammar_guard.constraints import walk
from grammar_guard.constraints.build import NOTHING, is_nothing
from grammar_guard.constraints.ir import Grammar, Node, Ref, Text
from grammar_guard.constraints.survey import findings


class Rules:
    def __init__(self) -> None:
        self.bodies: list[Node] = []
        self.states: dict[Hashable, Node] = {}
        """The states of the automata for `multipleOf`, which have many in common."""
        self._shared: dict[Node, Ref] = {}

    def reserve(self) -> Ref:
        self.bodies.append(NOTHING)
        return Ref(len(self.bodies) - 1)

    def add(self, body: Node) -> Node:
        """A node that stands for the body, and is cheap to use many times."""
        if isinstance(body, Ref | Text) or is_nothing(body):
            return body
        self.bodies.append(body)
        return Ref(len(self.bodies) - 1)

    def include(self, grammar: Grammar) -> Ref:
        """Adds another grammar's rules, and gives its root."""
        offset = len(self.bodies)

        moved: dict[int, Node] = {}

        def move(node: Node) -> Node:
            if isinstance(node, Ref):
                return Ref(node.rule + offset)
            if findings(node)[-1] and id(node) not in moved:
                moved[id(node)] = walk.rebuild(node, [move(each) for each in walk.children(node)])
            return moved.get(id(node), node)

        self.bodies += map(move, grammar.rules)
        return Ref(offset)

    def shared(self, body: Node) -> Node:
        """Like `add`, with one rule for equal bodies. It hashes the body, so that must be small."""
        if body not in self._shared:
            if not isinstance(node := self.add(body), Ref):
                return node
            self._shared[body] = node
        return self._shared[body]

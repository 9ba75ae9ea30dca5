"""xgrammar's attributes of a rule, as in `name[lazy, max_chars=20] ::= ...`."""

from __future__ import annotations

import re
from contextlib import suppress

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.build import ANY_CHAR, all_of, capped, repeat, seq
from grammar_guard.constraints.ir import Capped, Node, Ref, Text, Token
from grammar_guard.constraints.places import Malformed, excerpt
from grammar_guard.constraints.survey import findings

_ATTRIBUTE = re.compile(r'([^\s,=]+)\s*(?:=\s*("(?:[^"\\]|\\.)*"|[^\s,]*))?')
_NO_EFFECT = re.compile(r"temperature|stop_capture|capture\w*")
"""SGLang reads neither captures nor a rule's temperature."""


def with_attributes(rules: list[Node], index: int, source: str, position: int) -> Node:
    """The rule's body. `source` is what stands between the brackets."""
    body, counts = rules[index], {}
    for name, value in _ATTRIBUTE.findall(source):
        if name in ("max_tokens", "max_chars"):
            if not re.fullmatch("[0-9]{1,10}", value):
                raise Malformed(f"{name} takes a whole number", position)
            counts[name] = int(value)
        elif name == "lazy":
            body = _shortest(_inlined(body, rules, {index}), position)
        elif not _NO_EFFECT.fullmatch(name):
            raise Malformed(f'there is no attribute "{excerpt(name)}"', position)
    most = counts.get("max_chars")
    if most is not None and (regular := _inlined(body, rules, {index})) is not None:
        shortest = walk.length_bounds(regular)[0]
        body, most = all_of(regular, repeat(ANY_CHAR, 0, max(most, shortest))), None
    return capped(body, counts.get("max_tokens"), most)


def _inlined(root: Node, rules: list[Node], begun: set[int]) -> Node | None:
    """With each `Ref` written out, or None if that is endless or large, or it holds a token."""
    known: dict[int, Node] = {}

    def visit(node: Node) -> Node:
        if isinstance(node, Ref) and node.rule not in begun:
            begun.add(node.rule)
            known[node.rule] = walk.transform(rules[node.rule], visit)
        if isinstance(node, Token | Capped) or (isinstance(node, Ref) and node.rule not in known):
            raise automata.TooLarge
        node = known[node.rule] if isinstance(node, Ref) else node
        budget.spend(len(node.value) if isinstance(node, Text) else findings(node)[0])
        return node

    budget = automata.Budget()
    with suppress(automata.TooLarge):
        return walk.transform(root, visit)
    return None


def _shortest(body: Node | None, position: int) -> Node:
    """The matches that do not begin with a shorter one."""
    budget = automata.Budget(limits.MARKER_STEPS)
    with suppress(automata.TooLarge):
        if body is not None:
            longer = automata.to_dfa(seq(body, repeat(ANY_CHAR, 1)), budget)
            first = automata.difference(automata.to_dfa(body, budget), longer, budget)
            return automata.to_node(first, budget)
    raise Malformed("a lazy rule must be small, with no recursion and no token", position)

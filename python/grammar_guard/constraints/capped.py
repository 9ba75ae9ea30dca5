"""Fits a grammar with a `Capped` part to xgrammar, the one engine that runs such a part.

xgrammar has no intersection, no `uniqueItems` and no free order of keys.
"""

from __future__ import annotations

from collections.abc import Mapping

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.build import NEEDED_ROLES, members, seq
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Both, Capped, Grammar, Members, Node, Ref, Role, Unique

_IN_ORDER: dict[Role, Role] = {
    "required": "ordered",
    "optional": "skippable",
    "repeated": "trailing",
}


def for_xgrammar(
    grammar: Grammar, free_texts: Mapping[Markers, Node]
) -> tuple[Grammar, tuple[str, ...]]:
    """Keys come in their declared order. It also names the kinds of rule that it had to drop.

    `free_texts` gives the rule for any text without some markers.
    """
    dropped: dict[str, None] = {}
    budget = automata.Budget(limits.MARKER_STEPS)

    def plain(node: Node) -> Node:
        if isinstance(node, Both):
            steps = automata.Budget(limits.QUICK_STEPS, budget)
            try:
                return automata.to_node(automata.to_dfa(node, steps), steps)
            except automata.TooLarge:
                dropped["combined rules for one text"] = None
                return node.items[0]
        if isinstance(node, Unique):
            dropped["distinct items or keys"] = None
            return seq(node.value, node.rest)
        if isinstance(node, Members):
            roles = (_IN_ORDER.get(role, role) for role in node.roles)
            ordered = members(zip(node.items, roles, strict=True), node.separator)
            if node.high is not None or node.low > max(
                sum(r in NEEDED_ROLES for r in node.roles), 1
            ):
                dropped["the number of items or keys"] = None
            return ordered
        return node

    rules = [walk.transform(rule, plain) for rule in grammar.rules]
    for markers, rule in free_texts.items():
        # xgrammar's own search for markers goes wrong where one lies inside another.
        is_nested = any(inner != outer and inner in outer for inner in markers for outer in markers)
        if isinstance(rule, Ref) and markers and not is_nested:
            rules[rule.rule] = Capped(rules[rule.rule], None, None, markers)
    return Grammar(tuple(rules)), tuple(f"{kind} beside max_tokens" for kind in dropped)

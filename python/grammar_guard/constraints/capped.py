"""Fits a grammar to xgrammar, the one engine that runs a `Capped` part with a cap on characters.

xgrammar has no intersection, no `uniqueItems` and no free order of keys.
"""

from __future__ import annotations

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.build import NEEDED_ROLES, members, seq
from grammar_guard.constraints.ir import Both, Grammar, Members, Node, Role, Unique

_IN_ORDER: dict[Role, Role] = {
    "required": "ordered",
    "optional": "skippable",
    "repeated": "trailing",
}


def for_xgrammar(grammar: Grammar) -> tuple[Grammar, tuple[str, ...]]:
    """Keys come in their declared order. It also names the kinds of rule that it had to drop."""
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

    rules = tuple(walk.transform(rule, plain) for rule in grammar.rules)
    return Grammar(rules), tuple(f"{kind} beside max_chars" for kind in dropped)

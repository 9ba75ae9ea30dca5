"""Fits a grammar to xgrammar, the one engine that runs a `Capped` part with a cap on characters.

xgrammar has no intersection, no `uniqueItems` and no free order of keys.
"""

from __future__ import annotations

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.build import ANY_CHAR, NEEDED_ROLES, members, repeat, seq
from grammar_guard.constraints.ir import Both, Grammar, Members, Node, Role, Scanned, Unique
from grammar_guard.constraints.schema.escapes import encoded
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.substrings import substrings
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_IN_ORDER: dict[Role, Role] = {
    "required": "ordered",
    "optional": "skippable",
    "repeated": "trailing",
}


def for_xgrammar(grammar: Grammar, settings: Settings) -> tuple[Grammar, tuple[str, ...]]:
    """Keys come in their declared order. It also names the kinds of rule that it had to drop."""
    dropped: dict[str, None] = {}
    budget = automata.Budget(limits.MARKER_STEPS)
    rules = Rules()
    rules.bodies += grammar.rules

    def unscanned(node: Scanned) -> Node:
        if node.quotes:
            raise GuardError(Cause.UNSUPPORTED, "a quote cannot be served beside max_chars")
        if node.chunks and not node.is_json:
            return substrings(node.chunks, rules, settings)
        dropped["excluded phrases or substrings"] = None
        free = repeat(ANY_CHAR, node.low, node.high)
        return encoded(free) if node.is_json else free

    def plain(node: Node) -> Node:
        if isinstance(node, Scanned):
            return unscanned(node)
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

    rules.bodies[: len(grammar.rules)] = [walk.transform(rule, plain) for rule in grammar.rules]
    return Grammar(tuple(rules.bodies)), tuple(f"{kind} beside max_chars" for kind in dropped)

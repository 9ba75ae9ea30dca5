"""Rewrites a grammar with only the nodes that EBNF has, where that keeps its language."""

from __future__ import annotations

from grammar_guard.constraints import walk
from grammar_guard.constraints.build import NOTHING, alt, optional, repeat, seq
from grammar_guard.constraints.ir import Both, Grammar, Members, Node, Ref, Scanned, Unique


class _NotPlain(Exception):
    pass


def plain_grammar(grammar: Grammar) -> Grammar | None:
    """None for one with an intersection, scanned text, distinct values or keys in a free order."""
    rules = list(grammar.rules)

    def rule(body: Node) -> Node:
        rules.append(body)
        return Ref(len(rules) - 1)

    def rewrite(node: Node) -> Node:
        if isinstance(node, Both | Unique | Scanned):
            raise _NotPlain
        if not isinstance(node, Members):
            return node
        needed = max(node.roles.count("ordered"), 1)
        if node.low > needed or node.high is not None or {*node.roles} - _IN_ORDER:
            raise _NotPlain
        trailing = alt(*(i for i, r in zip(node.items, node.roles, strict=True) if r == "trailing"))
        # From the last item back: what may follow an item, and what may come first.
        later = repeat(seq(node.separator, trailing))
        first = seq(trailing, later)
        for item, role in reversed([*zip(node.items, node.roles, strict=True)]):
            if role != "trailing":
                item, is_needed = rule(item), role == "ordered"
                first = alt(seq(item, later), NOTHING if is_needed else first)
                joined = seq(node.separator, item)
                later = rule(seq(joined if is_needed else optional(joined), later))
        return first

    try:
        rules[: len(grammar.rules)] = [walk.transform(body, rewrite) for body in grammar.rules]
    except _NotPlain:
        return None
    return Grammar(tuple(rules))


_IN_ORDER = {"ordered", "skippable", "trailing"}

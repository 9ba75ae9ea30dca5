"""Applies the rewrites for tangled repeats to a grammar, looking through its small rules."""

from __future__ import annotations

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import Budget
from grammar_guard.constraints.build import lexeme
from grammar_guard.constraints.ir import Both, Grammar, Node, Ref
from grammar_guard.constraints.limits import rule_order
from grammar_guard.constraints.repeats import MAX_ROUND_SIZE, untangle, untangle_repeat

_AUTOMATON_STEPS = 1_500_000

_Forms = tuple[Node, Node | None, int]
"""A node, the same with its rules inlined if that is small and regular, and the size of that."""


def untangle_rules(grammar: Grammar) -> Grammar:
    budget = Budget(_AUTOMATON_STEPS)
    order = rule_order([walk.refs(rule) for rule in grammar.rules])
    if (whole := _inlined(grammar, order)) is not None:
        # `Both` needs a `Lexeme` round it, which is only sure to be safe round the whole grammar.
        node = untangle(whole, budget, allow_both=True)
        if node is whole:
            return grammar
        intersects = any(isinstance(part, Both) for part in walk.postorder(node))
        return Grammar((lexeme(node) if intersects else node,))

    forms: dict[int, _Forms] = {}

    def visit(node: Node, parts: list[_Forms]) -> _Forms:
        if isinstance(node, Ref):
            return (node, *forms[node.rule][1:]) if node.rule in forms else (node, None, 0)
        kept = walk.rebuild(node, [part[0] for part in parts])
        size = 1 + sum(part[2] for part in parts)
        regular = [part[1] for part in parts if part[1] is not None]
        if len(regular) < len(parts) or size > MAX_ROUND_SIZE:
            return kept, None, 0
        before = walk.rebuild(node, regular)
        after = untangle_repeat(before, size, budget, allow_both=False)
        return kept if after is before else after, after, size

    for index in order:
        forms[index] = walk.fold(grammar.rules[index], visit)
    rules = (
        forms[index][0] if index in forms else rule for index, rule in enumerate(grammar.rules)
    )
    return Grammar(tuple(rules))


def _inlined(grammar: Grammar, order: list[int]) -> Node | None:
    """The root with no `Ref` in it, if it is regular and small."""
    done: dict[int, Node] = {}
    for index in order:
        if not done.keys() >= set(walk.refs(grammar.rules[index])):
            return None
        done[index] = walk.transform(
            grammar.rules[index], lambda node: done[node.rule] if isinstance(node, Ref) else node
        )
        if walk.size(done[index]) > MAX_ROUND_SIZE or walk.length_bounds(done[index])[0] > 10_000:
            return None
    return done[0]

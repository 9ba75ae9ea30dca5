"""Applies the rewrites for tangled repeats to a grammar, looking through its small rules."""

from __future__ import annotations

from typing import NamedTuple

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import Budget
from grammar_guard.constraints.build import lexeme
from grammar_guard.constraints.ir import Both, Grammar, Node, Ref, Repeat, Text
from grammar_guard.constraints.repeats import MAX_ROUND_SIZE, Untangler

_AUTOMATON_STEPS = 1_000_000


class _Forms(NamedTuple):
    rewritten: Node
    inlined: Node | None = None
    """As it was written but with no `Ref`, if it is regular and small."""
    size: int = 0


def untangle_rules(grammar: Grammar) -> Grammar:
    budget = Budget(_AUTOMATON_STEPS)
    order = walk.rule_order([walk.refs(rule) for rule in grammar.rules])
    untangle = Untangler(budget, allow_both=False)
    forms: dict[int, _Forms] = {}

    def visit(node: Node, parts: list[_Forms]) -> _Forms:
        if isinstance(node, Ref):
            return forms.get(node.rule, _Forms(node))._replace(rewritten=node)
        kept = walk.rebuild(node, [part.rewritten for part in parts])
        size = 1 + sum(part.size for part in parts)
        regular = [part.inlined for part in parts if part.inlined is not None]
        if len(regular) < len(parts) or size > MAX_ROUND_SIZE:
            return _Forms(kept)
        inlined = walk.rebuild(node, regular)
        if isinstance(node, Text):
            size += len(node.value) // 16
        if isinstance(node, Repeat) and node.high != 1 and untangle(inlined) is not inlined:
            kept = untangle(inlined)
        return _Forms(kept, inlined, size)

    for index in order:
        forms[index] = walk.fold(grammar.rules[index], visit)
    if (whole := forms[0].inlined) is not None and untangle(whole) is not whole:
        # `Both` needs a `Lexeme` round it, which is only sure to be safe round the whole grammar.
        node = Untangler(budget, allow_both=True)(whole) if _has_minimum(whole) else whole
        if any(isinstance(part, Both) for part in walk.postorder(node)):
            return Grammar((lexeme(node),))
    rules = list(grammar.rules)
    for index in order:
        rules[index] = forms[index].rewritten
    return Grammar(tuple(rules))


def _has_minimum(root: Node) -> bool:
    return any(isinstance(node, Repeat) and node.low > 1 for node in walk.postorder(root))

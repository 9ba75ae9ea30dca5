"""Turns a rule that names itself at its start or its end into a loop.

GBNF is often written so (`ws ::= ([ \\t] ws)?`). As a loop the rule is regular, which the engines
run faster, and `sum ::= sum "+" sum | n` loses its many parses.
"""

from __future__ import annotations

from grammar_guard.constraints.build import EMPTY, NOTHING, alt, is_nothing, repeat, seq
from grammar_guard.constraints.ir import Alt, Grammar, Node, Ref, Repeat, Seq

_FIRST, _LAST = -1, 1


def make_loops(grammar: Grammar) -> Grammar:
    rules = list(grammar.rules)
    for index, body in enumerate(grammar.rules):
        rule = Ref(index)
        # The rule R is `R infix R | prefix R | R suffix | base`.
        recurring, ending = _split(body, rule, _LAST)
        infix, prefix = _split(recurring, rule, _FIRST)
        suffix, base = _split(ending, rule, _FIRST)
        if all(map(is_nothing, (infix, prefix, suffix))):
            continue
        operand = seq(repeat(prefix), base, repeat(suffix))
        if infix == EMPTY:
            rules[index] = repeat(operand, 1)
        elif not is_nothing(infix):
            rules.append(operand)
            rules[index] = seq(Ref(len(rules) - 1), repeat(seq(infix, Ref(len(rules) - 1))))
        elif is_nothing(suffix) and isinstance(body, Seq):
            # `item ("," R)?` keeps its one way of starting.
            head = seq(*body.items[:-1])
            again, end = _split(body.items[-1], rule, _LAST)
            rules[index] = operand if is_nothing(end) else seq(head, repeat(seq(again, head)), end)
        else:
            rules[index] = operand
    return Grammar(tuple(rules))


def _split(node: Node, rule: Ref, side: int) -> tuple[Node, Node]:
    """What goes with the rule where the node has it on that side, and the other forms."""
    beside, others = NOTHING, node
    if node == rule:
        beside, others = EMPTY, NOTHING
    elif isinstance(node, Alt):
        pairs = [_split(option, rule, side) for option in node.options]
        if not all(is_nothing(pair[0]) for pair in pairs):
            beside, others = alt(*[pair[0] for pair in pairs]), alt(*[pair[1] for pair in pairs])
    elif isinstance(node, Seq):
        *rest, outer = node.items[::side]
        inner, plain = _split(outer, rule, side)
        if not is_nothing(inner):
            beside, others = seq(*[*rest, inner][::side]), seq(*[*rest, plain][::side])
    elif isinstance(node, Repeat) and node.high == 1:
        beside, plain = _split(node.item, rule, side)
        others = node if is_nothing(beside) else repeat(plain, 0, 1)
    return beside, others

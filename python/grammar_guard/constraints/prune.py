"""Cuts out what can match nothing, so that every prefix that a mask allows can be finished."""

from __future__ import annotations

from collections import defaultdict

from grammar_guard.constraints.build import NOTHING
from grammar_guard.constraints.ir import Alt, Chars, Grammar, Node, Ref, Repeat
from grammar_guard.constraints.walk import children, fold_all, postorder, rebuild, refs
from grammar_guard.errors import Cause, GuardError


def prune(grammar: Grammar, refusal: str = "the constraint can match nothing") -> Grammar:
    """Also drops the rules that the root does not reach; the others keep their order."""
    live = productive_rules(grammar)
    if 0 not in live:
        raise GuardError(Cause.UNSATISFIABLE, refusal)

    def cut(node: Node, parts: list[Node]) -> Node:
        dead = (isinstance(node, Ref) and node.rule not in live) or _is_empty_set(node)
        return NOTHING if dead else rebuild(node, parts)

    return drop_unused(Grammar(tuple(fold_all(grammar.rules, cut))))


def drop_unused(grammar: Grammar) -> Grammar:
    reached, pending = {0}, [0]
    while pending:
        fresh = set(refs(grammar.rules[pending.pop()])) - reached
        reached |= fresh
        pending += fresh
    if len(reached) == len(grammar.rules):
        return grammar
    renamed = {old: Ref(new) for new, old in enumerate(sorted(reached))}

    def rename(node: Node, parts: list[Node]) -> Node:
        return renamed[node.rule] if isinstance(node, Ref) else rebuild(node, parts)

    return Grammar(tuple(fold_all([grammar.rules[old] for old in renamed], rename)))


def productive_rules(grammar: Grammar) -> set[int]:
    """The rules that match some string, found in linear time."""
    users: dict[int, list[int]] = defaultdict(list)
    waiting: dict[int, int] = {}
    for node in postorder(*grammar.rules):
        parts = (grammar.rules[node.rule],) if isinstance(node, Ref) else children(node)
        for part in parts:
            users[id(part)].append(id(node))
        if isinstance(node, Alt) or _is_empty_set(node):
            waiting[id(node)] = 1
        else:
            waiting[id(node)] = 0 if isinstance(node, Repeat) and not node.low else len(parts)
    ready = [key for key, count in waiting.items() if not count]
    while ready:
        for user in users.get(ready.pop(), ()):
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    return {index for index, rule in enumerate(grammar.rules) if waiting[id(rule)] <= 0}


def _is_empty_set(node: Node) -> bool:
    return isinstance(node, Chars) and not node.ranges

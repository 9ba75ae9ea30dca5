"""Cuts out what can match nothing, so that every prefix that a mask allows can be finished."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from grammar_guard.constraints.build import NOTHING
from grammar_guard.constraints.ir import Alt, Grammar, Node, Ref, Repeat
from grammar_guard.constraints.limits import check_limits
from grammar_guard.constraints.survey import Survey, is_void
from grammar_guard.constraints.walk import children, postorder, rebuild
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings


def prune(grammar: Grammar, settings: Settings | None = None) -> Grammar:
    """The grammar without dead ends or unused rules. What is left must be within `settings`."""
    survey = Survey(grammar)
    live = _productive(survey)
    if 0 not in live:
        raise GuardError(Cause.UNSATISFIABLE, "the constraint can match nothing")
    if survey.has_void or not live.issuperset(survey.order):
        survey = Survey(_relinked(survey, sorted(live.intersection(survey.order))))
    if len(survey.order) < len(survey.grammar.rules):
        survey = Survey(_relinked(survey, sorted(survey.order)))
    if settings:
        check_limits(survey, settings)
    return survey.grammar


def productive_rules(grammar: Grammar) -> set[int]:
    """Those of the rules that the root reaches which match some string. It takes linear time."""
    return _productive(Survey(grammar))


def _productive(survey: Survey) -> set[int]:
    rules, closed = survey.grammar.rules, survey.closed
    place = {rule: index for index, rule in enumerate(survey.order)}
    cyclic = any(place[link] >= place[rule] for rule in place for link in survey.links[rule])
    if not cyclic and not survey.has_void:
        return set(place)

    users: dict[int, list[int]] = defaultdict(list)
    waiting: dict[int, int] = {}
    for node in postorder(*rules, skip=closed):
        parts = (rules[node.rule],) if isinstance(node, Ref) else children(node)
        unknown = [key for key in map(id, parts) if key not in closed]
        for key in unknown:
            users[key].append(id(node))
        if isinstance(node, Alt) or is_void(node):
            waiting[id(node)] = len(unknown) == len(parts)
        else:
            waiting[id(node)] = 0 if isinstance(node, Repeat) and not node.low else len(unknown)
    ready = [key for key, count in waiting.items() if not count]
    while ready:
        for user in users.get(ready.pop(), ()):
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    return {rule for rule in place if waiting.get(id(rules[rule]), 0) <= 0}


def _relinked(survey: Survey, kept: list[int]) -> Grammar:
    """Only the kept rules. A `Ref` to any other matches nothing."""
    links: Mapping[int, Node] = {old: Ref(new) for new, old in enumerate(kept)}
    rules = [survey.grammar.rules[old] for old in kept]
    changed: dict[int, Node] = {}
    for node in postorder(*rules, skip=survey.closed):
        if isinstance(node, Ref):
            changed[id(node)] = links.get(node.rule, NOTHING)
        else:
            parts = [changed.get(id(part), part) for part in children(node)]
            changed[id(node)] = rebuild(node, parts) if parts else NOTHING
    return Grammar(tuple(changed.get(id(rule), rule) for rule in rules))

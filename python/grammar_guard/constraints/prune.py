"""Cuts out what can match nothing, so that every prefix that a mask allows can be finished."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from grammar_guard.constraints.build import NEEDED_ROLES, NOTHING, REPEATING_ROLES
from grammar_guard.constraints.ir import Alt, Grammar, Members, Node, Ref, Repeat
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

    # A node matches something once the weights of its parts that do have covered its `waiting`.
    users: dict[Hashable, list[tuple[Hashable, int]]] = defaultdict(list)
    waiting: dict[Hashable, int] = {}

    def wait(key: Hashable, count: int, parts: Iterable[tuple[Hashable, int]]) -> None:
        for part, weight in parts:
            if part in closed:
                count -= weight
            else:
                users[part].append((key, weight))
        waiting[key] = count

    for node in postorder(*rules, skip=closed):
        if isinstance(node, Members):
            items = list(zip(map(id, node.items), node.roles, strict=True))
            needed = [(item, 1) for item, role in items if role in NEEDED_ROLES]
            counts = ((item, node.low if role in REPEATING_ROLES else 1) for item, role in items)
            wait(enough := (id(node), "enough"), node.low, counts)
            wait(id(node), len(needed) + 1, [*needed, (enough, 1)])
        elif isinstance(node, Repeat) and not node.low:
            waiting[id(node)] = 0
        else:
            parts = (rules[node.rule],) if isinstance(node, Ref) else children(node)
            count = 1 if isinstance(node, Alt) or is_void(node) else len(parts)
            wait(id(node), count, ((id(part), 1) for part in parts))
    ready = [key for key, count in waiting.items() if count <= 0]
    while ready:
        for user, weight in users.get(ready.pop(), ()):
            if 0 < waiting[user] <= weight:
                ready.append(user)
            waiting[user] -= weight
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

"""Cuts out what can match nothing, so that every prefix that a mask allows can be finished."""

from __future__ import annotations

from collections import defaultdict, deque

from grammar_guard.constraints.build import NEEDED_ROLES, NOTHING, REPEATING_ROLES
from grammar_guard.constraints.ir import Alt, Grammar, Members, Node, Ref, Repeat
from grammar_guard.constraints.limits import check_limits, too_deep
from grammar_guard.constraints.survey import Survey, findings
from grammar_guard.constraints.walk import children, rebuild
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings


def prune(grammar: Grammar, settings: Settings | None = None) -> Grammar:
    """The grammar without dead ends or unused rules. What is left must be within `settings`."""
    try:
        survey = Survey(grammar)
        live = _productive(survey)
        if 0 not in live:
            raise GuardError(Cause.UNSATISFIABLE, "the constraint can match nothing")
        if survey.has_void or len(live) < len(survey.order):
            survey = Survey(_relinked(survey.grammar, live))
        if len(survey.order) < len(survey.grammar.rules):
            survey = Survey(_relinked(survey.grammar, set(survey.order)))
    except RecursionError:
        raise too_deep(settings or Settings()) from None
    if settings:
        check_limits(survey, settings)
    return survey.grammar


def productive_rules(grammar: Grammar) -> set[int]:
    """Those of the rules that the root reaches which match some string."""
    return _productive(Survey(grammar))


def _productive(survey: Survey) -> set[int]:
    """Tries each rule after those that it names, and again when one of those turns out to match."""
    live: set[int] = set()
    waiting: dict[int, set[int]] = defaultdict(set)
    pending, queued = deque(survey.order), set(survey.order)
    while pending:
        queued.remove(rule := pending.popleft())
        if _has_match(survey.grammar.rules[rule], live, {}):
            live.add(rule)
            if rule in waiting:
                woken = waiting.pop(rule) - queued - live
                pending += sorted(woken)
                queued |= woken
        else:
            for link in survey.links[rule]:
                waiting[link].add(rule)
    return live


def _has_match(node: Node, live: set[int], known: dict[int, bool]) -> bool:
    """Whether the node matches some string, if just the `live` rules do."""
    if live.issuperset(findings(node)[-1]) or (isinstance(node, Repeat) and not node.low):
        return True
    if id(node) not in known:
        parts = [_has_match(part, live, known) for part in children(node)]
        if isinstance(node, Members):
            roles = list(zip(node.roles, parts, strict=False))
            most = sum(node.low if role in REPEATING_ROLES else 1 for role, ok in roles if ok)
            found = most >= node.low and all(ok for role, ok in roles if role in NEEDED_ROLES)
        else:
            found = any(parts) if isinstance(node, Alt) or not parts else all(parts)
        known[id(node)] = found
    return known[id(node)]


def _relinked(grammar: Grammar, kept: set[int]) -> Grammar:
    """Only the kept rules. A `Ref` to any other matches nothing.

    The last rules move into the gaps, so that most nodes stay as they are.
    """
    gaps = [rule for rule in range(len(kept)) if rule not in kept]
    moved = sorted(rule for rule in kept if rule >= len(kept))
    links = {old: Ref(new) for old, new in zip(moved, gaps, strict=True)}
    staying = kept.difference(moved)
    changed: dict[int, Node] = {}

    def relink(node: Node) -> Node:
        if staying.issuperset(findings(node)[-1]):
            return node
        if isinstance(node, Ref):
            return links.get(node.rule, NOTHING)
        if id(node) not in changed:
            parts = [relink(part) for part in children(node)]
            changed[id(node)] = rebuild(node, parts) if parts else NOTHING
        return changed[id(node)]

    sources = dict(zip(gaps, moved, strict=True))
    return Grammar(tuple(relink(grammar.rules[sources.get(new, new)]) for new in range(len(kept))))

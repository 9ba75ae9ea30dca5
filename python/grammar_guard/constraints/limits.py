"""The limits on a grammar's size and shape."""

from __future__ import annotations

from collections.abc import Sequence

from grammar_guard.constraints.build import MAX_COUNT
from grammar_guard.constraints.survey import Survey
from grammar_guard.constraints.walk import rule_order
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.settings import Settings

# One level of a constraint becomes several of nodes: a repeat of a choice of sequences, and so on.
_NODES_PER_LEVEL = 8
_SPARE_LEVELS = 16


def too_deep(settings: Settings, place: str = "") -> GuardError:
    return over_limit(
        f"the constraint is nested too deeply{place}", "max_depth", settings.max_depth
    )


def too_large(settings: Settings) -> GuardError:
    what = "the constraint expands to too large a grammar"
    return over_limit(what, "max_grammar_nodes", settings.max_grammar_nodes)


def max_node_depth(settings: Settings) -> int:
    return _NODES_PER_LEVEL * (settings.max_depth + _SPARE_LEVELS)


def check_limits(survey: Survey, settings: Settings) -> None:
    if survey.size > settings.max_grammar_nodes:
        raise too_large(settings)
    if survey.depth > max_node_depth(settings):
        raise too_deep(settings)
    if survey.least_count > MAX_COUNT:
        raise GuardError(Cause.LIMIT, f"the constraint asks for over {MAX_COUNT} repeats")
    check_chain(survey.links, settings)


def check_chain(links: Sequence[Sequence[int]], settings: Settings) -> None:
    """`links[rule]` are the rules that it names. A link that closes a cycle does not count."""
    lengths: dict[int, int] = {}
    for rule in rule_order(links):
        lengths[rule] = max((lengths.get(link, -1) + 1 for link in links[rule]), default=0)
    if lengths[0] > settings.max_ref_depth:
        what = f"the grammar has a chain of {lengths[0]} rules"
        raise over_limit(what, "max_ref_depth", settings.max_ref_depth)

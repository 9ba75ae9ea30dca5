"""Says why a grammar that the user wrote as rules can match nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from grammar_guard.constraints import walk
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.places import excerpt, line_and_column
from grammar_guard.constraints.prune import productive_rules
from grammar_guard.errors import Cause, GuardError


class Origin(NamedTuple):
    """A rule's name, and its position in the text of its grammar."""

    name: str
    text: str
    position: int


def require_a_match(grammar: Grammar, origins: Mapping[int, Origin]) -> None:
    """Follows the rules that match nothing down to one that is itself at fault, and names it."""
    live = productive_rules(grammar)
    if 0 in live:
        return
    path: dict[int, None] = {}
    index = 0
    cause = "has no way to end"
    while index not in path:
        path[index] = None
        if dead := [link for link in walk.refs(grammar.rules[index]) if link not in live]:
            index = dead[0]
        else:
            cause = "needs an empty class, or something else that no text matches"
    for rule in (index, *reversed(path)):
        if origin := origins.get(rule):
            place = line_and_column(origin.text, origin.position)
            detail = f'rule "{excerpt(origin.name)}" at {place} {cause}'
            raise GuardError(Cause.UNSATISFIABLE, f"the grammar can match nothing: {detail}")

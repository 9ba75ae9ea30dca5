"""Finite automata for nodes without a `Ref`. A call raises `TooLarge` if its `Budget` runs out."""

from grammar_guard.constraints.automata.budget import Budget, TooLarge
from grammar_guard.constraints.automata.dfa import Dfa, complement, difference, intersection
from grammar_guard.constraints.automata.expression import to_node
from grammar_guard.constraints.automata.nfa import (
    may_share,
    share_a_string,
    shortest_shared,
    to_dfa,
)

__all__ = [
    "Budget",
    "Dfa",
    "TooLarge",
    "complement",
    "difference",
    "intersection",
    "may_share",
    "share_a_string",
    "shortest_shared",
    "to_dfa",
    "to_node",
]

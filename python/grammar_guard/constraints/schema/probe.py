"""Tells which terms have no value, within a bound on the effort."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterable
from typing import Any

from grammar_guard.constraints import walk
from grammar_guard.constraints.build import EMPTY, alt, is_nothing
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.ir import Grammar, Node, Ref
from grammar_guard.constraints.prune import productive_rules
from grammar_guard.constraints.schema.model import NO_VALUE, Term
from grammar_guard.constraints.schema.shapes import Array, Object, Others
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.settings import Settings


class Spent(Exception):
    """An `Allowance` has run out."""


class Allowance:
    """Steps of work, and a third of the CPU time that the sandbox's job has left.

    The steps make the result repeatable. The time keeps a costly pattern from turning a refusal
    for a conflict into one for a limit.
    """

    def __init__(self, steps: int, settings: Settings) -> None:
        self.settings = settings
        self._steps = steps
        seconds = signal.getitimer(signal.ITIMER_PROF)[0] or settings.compile_seconds
        self._deadline = time.thread_time() + seconds / 3

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0 or time.thread_time() > self._deadline:
            raise Spent


class Probe(Writer):
    """Writes only what a value cannot do without, so a term is dead here as for any `Writer`."""

    def __init__(self, allowance: Allowance) -> None:
        super().__init__(JsonStyle(), allowance.settings)
        self._allowance, self._charged = allowance, 0
        self._live: set[int] = set()

    def dead(self, terms: Iterable[Term]) -> set[Term]:
        """Those that no value matches. One call for many terms is far cheaper than many calls."""
        nodes = {term: self.value(term) for term in terms}
        scope = self._scope
        self.write_pending()
        self._scope = scope
        self.rules.bodies[0] = alt(*(node for node in nodes.values() if isinstance(node, Ref)))
        self._allowance.spend(1 + len(self.rules.bodies) // 8)
        self._live = productive_rules(Grammar(tuple(self.rules.bodies)))
        return {
            term
            for term, node in nodes.items()
            if (node.rule not in self._live if isinstance(node, Ref) else is_nothing(node))
        }

    def is_endless(self) -> bool:
        """After `dead` of one term: whether it is dead by needing a value that needs itself."""
        path, rule = set(), 0
        while rule not in path:
            path.add(rule)
            links = [link for link in walk.refs(self.rules.bodies[rule]) if link not in self._live]
            if not links:
                return False
            rule = links[0]
        return True

    def value(self, term: Term) -> Node:
        self.charge()
        return super().value(term)

    def scalar(self, shape: Any, pointer: str) -> Node:
        self.charge()
        return super().scalar(shape, pointer)

    def charge(self) -> None:
        """Takes the solver's work so far from the allowance."""
        spent = self.solver.work.spent
        self._allowance.spend(1 + spent - self._charged)
        self._charged = spent

    def _container(self, shape: Any, pointer: str) -> Node:
        if isinstance(shape, Array) and not (shape.low or shape.contains):
            return EMPTY
        if isinstance(shape, Object) and shape.low <= len(shape.required):
            members = {key: self.solver.member(shape, key) for key in shape.required}
            closing = Others(NO_VALUE, spared_names=frozenset(members))
            shape = Object(
                options=shape.options, properties=members, required=(*members,), others=(closing,)
            )
        return super()._container(shape, pointer)

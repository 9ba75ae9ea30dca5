"""A bound on work. It counts steps rather than time, so that every rank gives up alike."""

from __future__ import annotations

from grammar_guard import limits


class TooLarge(Exception):
    """The automaton or its expression outgrew the budget. Callers fall back on a cheaper way."""


class Budget:
    """A step is a microsecond or two."""

    def __init__(self, steps: int = limits.DEFAULT_STEPS, within: Budget | None = None) -> None:
        self._left = steps
        self._within = within

    def spend(self, steps: int) -> None:
        if steps > self._left:
            self._left = 0
            raise TooLarge
        self._left -= steps
        if self._within is not None:
            self._within.spend(steps)

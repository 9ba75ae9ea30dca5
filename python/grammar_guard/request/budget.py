"""The CPU time that one request may spend on matching."""

from __future__ import annotations

from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings


def too_much_work() -> GuardError:
    """For a call that passed the automaton's own limit, which counts work and not time."""
    detail = "the constraint is too costly to match, as an ambiguous grammar can be"
    return GuardError(Cause.MATCH_BUDGET, detail)


class MatchBudget:
    """A leaky bucket: each mask earns `step_seconds`, and at most `match_seconds` is saved up.

    So a long reply of cheap masks never runs out, and one whose masks stay costly soon does.
    """

    __slots__ = ("_earned", "_full", "_left")

    def __init__(self, settings: Settings) -> None:
        self._earned = settings.step_seconds
        self._left = self._full = settings.match_seconds

    def charge(self, seconds: float, masks: int) -> None:
        # No one call spends it all, since that call may only have met a garbage collection.
        left = self._left + max(masks * self._earned - seconds, -0.75 * self._full)
        self._left = left if left < self._full else self._full
        if left < 0:
            raise GuardError(
                Cause.MATCH_BUDGET,
                "the constraint is too costly to match, as an ambiguous grammar can be (limits: "
                f"GRAMMAR_GUARD_STEP_SECONDS={self._earned}, "
                f"GRAMMAR_GUARD_MATCH_SECONDS={self._full})",
            )

"""The CPU time that one request may spend on matching."""

from __future__ import annotations

from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from grammar_guard_kernel.matcher import Activity

_CAUSES = {
    Activity.NEW_STATES: "its masks keep meeting new states, each of which takes much work",
    Activity.MERGING_PARSES: "it is ambiguous, and the reply has too many parses",
    Activity.INTERSECTING: "meeting its patterns and lengths at once takes a long search",
    Activity.UNIQUE_VALUES: "its unique items or keys take a long search for an unused value",
    Activity.CLOSING: "close_in_budget has too much to do to find its shortest ending",
    None: "each of its masks takes long",
}


def too_much_work(activity: Activity | None, limits: str = "") -> GuardError:
    """Without `limits`, for the automaton's own limit, which counts work and not time."""
    detail = f"the constraint is too costly to match: {_CAUSES[activity]}{limits}"
    return GuardError(Cause.MATCH_BUDGET, detail)


class MatchBudget:
    """A leaky bucket: each mask earns `step_seconds`, and at most `match_seconds` is saved up.

    So a long reply of cheap masks never runs out, and one whose masks stay costly soon does.
    """

    __slots__ = ("_earned", "_full", "_left")

    def __init__(self, settings: Settings) -> None:
        self._earned = settings.step_seconds
        self._left = self._full = settings.match_seconds

    def charge(self, seconds: float, masks: int, activity: Activity | None = None) -> None:
        # No one call spends it all, since that call may only have met a garbage collection.
        left = self._left + max(masks * self._earned - seconds, -0.75 * self._full)
        self._left = left if left < self._full else self._full
        if left < 0:
            step = f"GRAMMAR_GUARD_STEP_SECONDS={self._earned}"
            raise too_much_work(
                activity, f" (limits: {step}, GRAMMAR_GUARD_MATCH_SECONDS={self._full})"
            )

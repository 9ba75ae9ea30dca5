"""Which constraints are known, refused or on their way. Every rank holds the same answers.

A request that hits the cache skips the queue and its collective, so ranks that disagreed would
hang. The cache therefore changes only in request order and on verdicts that the ranks have shared:
never by a clock, by free memory, or because a local compile happens to be done.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass

from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import Cause, GuardError, as_guard_error, over_limit
from grammar_guard.sandbox.compiler import Prepared
from grammar_guard.settings import Settings

Verdict = int | GuardError
"""A compiled constraint's size in bytes, or why it is refused."""

_ENTRY_BYTES = 1024


@dataclass(frozen=True)
class Entry:
    refusal: GuardError | None
    prepared: Prepared | GuardError | None = None
    """Without a refusal. An error here is this rank's alone, where the others went ahead."""
    size_bytes: int = 0
    expires: float = float("inf")


class GrammarCache:
    def __init__(
        self, submit: Callable[[Constraint], Future[Prepared]], settings: Settings
    ) -> None:
        self._submit = submit
        self._settings = settings
        self._entries: OrderedDict[Constraint, Entry] = OrderedDict()
        self._lookups = 0
        self.size_bytes = 0
        self.pending: dict[Constraint, Future[Prepared]] = {}
        """In the order of their first requests."""

    def look_up(self, constraint: Constraint) -> Entry | None:
        """None means that it is pending now."""
        self._lookups += 1
        settings = self._settings
        if (entry := self._entries.get(constraint)) is not None:
            if entry.expires >= self._lookups:
                self._entries.move_to_end(constraint)
                return entry
            self.size_bytes -= self._entries.pop(constraint).size_bytes
        if len(constraint.text) > settings.max_constraint_bytes:
            limit = settings.max_constraint_bytes
            return Entry(over_limit("it is too long", "max_constraint_bytes", limit))
        if constraint not in self.pending:
            if len(self.pending) >= settings.max_pending:
                full = over_limit("too many are compiling", "max_pending", settings.max_pending)
                return Entry(GuardError(Cause.BUSY, full.detail))
            self.pending[constraint] = self._submit(constraint)
        return None

    def keep_only(self, wanted: Collection[Constraint]) -> None:
        """Cancels the work that nobody waits for."""
        for constraint in [c for c in self.pending if c not in wanted]:
            self.pending.pop(constraint).cancel()

    def local_verdicts(self) -> dict[int, Verdict]:
        """Of the pending constraints that this rank is done with, by their place in `pending`."""
        outcomes = {i: _outcome(f) for i, f in enumerate(self.pending.values()) if f.done()}
        return {i: o.size_bytes if isinstance(o, Prepared) else o for i, o in outcomes.items()}

    def settle(self, verdicts: dict[int, Verdict]) -> dict[Constraint, Entry]:
        """Records the agreed verdicts. Waits for a local compile that is still behind."""
        constraints = list(self.pending)
        settled = {}
        for index, verdict in sorted(verdicts.items()):
            constraint = constraints[index]
            future = self.pending.pop(constraint)
            size = _ENTRY_BYTES + len(constraint.text)
            if isinstance(verdict, int):
                entry = Entry(None, _outcome(future), size + verdict)
            else:
                future.cancel()
                ours = verdict.cause is Cause.INTERNAL  # Says nothing about the constraint.
                expires = self._lookups + (0 if ours else self._settings.failure_memory)
                entry = Entry(verdict, None, size, expires)
            settled[constraint] = self._entries[constraint] = entry
            self.size_bytes += entry.size_bytes
        while self.size_bytes > self._settings.cache_mb << 20:
            self.size_bytes -= self._entries.popitem(last=False)[1].size_bytes
        return settled

    def clear(self) -> None:
        self._entries.clear()
        self.size_bytes = 0


def merge_verdicts(by_rank: list[dict[int, Verdict]]) -> dict[int, Verdict]:
    """One rank's refusal settles a constraint. Otherwise it waits for every rank."""
    merged: dict[int, Verdict] = {}
    for index in set().union(*by_rank):
        verdicts = [theirs[index] for theirs in by_rank if index in theirs]
        refusals = [verdict for verdict in verdicts if isinstance(verdict, GuardError)]
        if refusals or len(verdicts) == len(by_rank):
            merged[index] = (refusals or verdicts)[0]
    return merged


def _outcome(future: Future[Prepared]) -> Prepared | GuardError:
    error = future.exception()
    # A copy, since a traceback would keep the failed compile's frames alive in the cache.
    return future.result() if error is None else GuardError(*as_guard_error(error).args)

"""The cache of compiled, refused and pending constraints. It is the same on every rank.

A request that hits the cache skips the queue and its collective, so ranks that disagreed would
hang. The cache therefore changes only in request order and on verdicts that the ranks have shared:
never by a clock, by free memory, or because a local compile happens to be done.
"""

from __future__ import annotations

import contextlib
import json
from collections import OrderedDict
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from decimal import Decimal

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import Cause, GuardError, as_guard_error, over_limit
from grammar_guard.sandbox.compiler import Prepared
from grammar_guard.settings import Settings

Verdict = int | GuardError
"""A compiled constraint's size in bytes, or why it is refused."""


@dataclass(frozen=True)
class Entry:
    refusal: GuardError | None
    prepared: Prepared | GuardError | None = None
    """Set if there is no refusal. It is an error if only this rank failed to compile it."""
    size_bytes: int = 0
    expires: float = float("inf")
    retry: Future[Prepared] | None = None
    """This rank's compile after its last failure, while that is under way."""

    @property
    def failed_here(self) -> bool:
        return isinstance(self.prepared, GuardError)


class GrammarCache:
    def __init__(
        self, submit: Callable[[Constraint], Future[Prepared]], settings: Settings
    ) -> None:
        self._submit = submit
        self._settings = settings
        self._entries: OrderedDict[Constraint, Entry] = OrderedDict()
        self._lookups = 0
        self.size_bytes = 0
        """The size of the entries that can be evicted."""
        self._pinned: dict[tuple[object, ...], Entry] = {}
        self._longest_pinned = 0
        self.pending: dict[Constraint, Future[Prepared]] = {}
        """In the order of their first requests."""
        self._pending_bytes = 0
        # A pending constraint's number is that of the look-up that submitted it.
        self._numbered: dict[int, Constraint] = {}
        self._done: set[int] = set()  # Other threads add to it.

    def pin(self, constraint: Constraint, prepared: Prepared) -> None:
        """Keeps a constraint, never to be evicted. A schema or tag is found whatever its
        whitespace.
        """
        self._pinned[_without_layout(constraint)] = Entry(None, prepared)
        self._longest_pinned = max(self._longest_pinned, len(constraint.text))

    def look_up(self, constraint: Constraint) -> Entry | None:
        """None means that it is pending now."""
        self._lookups += 1
        if (entry := self._entries.get(constraint)) is not None:
            if entry.expires >= self._lookups:
                self._entries.move_to_end(constraint)
                return self._compiled_again(constraint, entry) if entry.failed_here else entry
            self.size_bytes -= self._entries.pop(constraint).size_bytes
        if constraint in self.pending:
            return None
        may_be_pinned = len(constraint.text) <= limits.PRELOAD_PADDING * self._longest_pinned
        if may_be_pinned and (entry := self._pinned.get(_without_layout(constraint))):
            return entry
        if (refusal := self._refusal(constraint)) is not None:
            return Entry(refusal)
        number = self._lookups
        self.pending[constraint] = self._submit(constraint)
        self.pending[constraint].add_done_callback(lambda _: self._done.add(number))
        self._numbered[number] = constraint
        self._pending_bytes += _size(constraint)
        return None

    def keep_only(self, wanted: Collection[Constraint]) -> None:
        """Cancels the work that nobody waits for."""
        for number in [n for n, constraint in self._numbered.items() if constraint not in wanted]:
            self._take(number)[1].cancel()

    def local_verdicts(self) -> dict[int, Verdict]:
        """Of the pending constraints that this rank is done with, by their numbers."""
        verdicts: dict[int, Verdict] = {}
        for number in self._numbered.keys() & self._done.copy():
            outcome = _outcome(self.pending[self._numbered[number]])
            verdicts[number] = outcome.size_bytes if isinstance(outcome, Prepared) else outcome
        return verdicts

    def settle(self, verdicts: dict[int, Verdict]) -> dict[Constraint, Entry]:
        """Records the agreed verdicts. Waits for a local compile that is still behind."""
        settled = {}
        for number, verdict in sorted(verdicts.items()):
            constraint, future = self._take(number)
            size = limits.CACHE_ENTRY_BYTES + len(constraint.text)
            if isinstance(verdict, int):
                entry = Entry(None, _outcome(future), size + verdict)
            else:
                future.cancel()
                ours = verdict.cause is Cause.INTERNAL  # Says nothing about the constraint.
                expires = self._lookups + (0 if ours else self._settings.failure_memory)
                entry = Entry(verdict, None, size, expires)
            settled[constraint] = self._entries[constraint] = entry
            self.size_bytes += entry.size_bytes
        self._done.difference_update([n for n in self._done.copy() if n not in self._numbered])
        while self.size_bytes > self._settings.cache_mb << 20:
            self.size_bytes -= self._entries.popitem(last=False)[1].size_bytes
        return settled

    def clear(self) -> None:
        self._entries.clear()
        self.size_bytes = 0

    def _compiled_again(self, constraint: Constraint, entry: Entry) -> Entry:
        """For what the first pipeline stage compiled and this one did not. The entry has to stay,
        since the stages must agree on which requests wait, but its failure does not.
        """
        if (retry := entry.retry) is None:
            wait([retry := self._submit(constraint)], limits.RECOMPILE_WAIT_SECONDS)
        if retry.done():
            entry = replace(entry, prepared=_outcome(retry), retry=None)
        else:
            entry = replace(entry, retry=retry)
        self._entries[constraint] = entry
        return entry

    def _refusal(self, constraint: Constraint) -> GuardError | None:
        settings = self._settings
        if len(constraint.text) > settings.max_constraint_bytes:
            limit = settings.max_constraint_bytes
            return over_limit("it is too long", "max_constraint_bytes", limit)
        if len(self.pending) >= settings.max_pending:
            setting = "max_pending"
        elif (
            self.pending and self._pending_bytes + _size(constraint) > settings.max_pending_mb << 20
        ):
            setting = "max_pending_mb"
        else:
            return None
        full = over_limit("too many are compiling", setting, getattr(settings, setting))
        return GuardError(Cause.BUSY, full.detail)

    def _take(self, number: int) -> tuple[Constraint, Future[Prepared]]:
        constraint = self._numbered.pop(number)
        self._pending_bytes -= _size(constraint)
        return constraint, self.pending.pop(constraint)


def merge_verdicts(by_rank: list[dict[int, Verdict]]) -> dict[int, Verdict]:
    """One rank's refusal settles a constraint. Otherwise it waits for every rank."""
    merged: dict[int, Verdict] = {}
    for index in set().union(*by_rank):
        verdicts = [theirs[index] for theirs in by_rank if index in theirs]
        refusals = [verdict for verdict in verdicts if isinstance(verdict, GuardError)]
        if refusals or len(verdicts) == len(by_rank):
            merged[index] = (refusals or verdicts)[0]
    return merged


def _size(constraint: Constraint) -> int:
    return len(constraint.text.encode(errors="surrogatepass"))


def _without_layout(constraint: Constraint) -> tuple[object, ...]:
    """A key that is the same for JSON texts that differ only in whitespace and escapes."""
    if constraint.kind in ("json_schema", "structural_tag"):
        with contextlib.suppress(ValueError, ArithmeticError, RecursionError):
            return (
                constraint.kind,
                constraint.options,
                True,
                repr(json.loads(constraint.text, parse_float=Decimal)),
            )
    return constraint.kind, constraint.options, False, constraint.text


def _outcome(future: Future[Prepared]) -> Prepared | GuardError:
    error = future.exception()
    # A copy, since a traceback would keep the failed compile's frames alive in the cache.
    return future.result() if error is None else GuardError(*as_guard_error(error).args)

"""The native matcher. `csrc/matcher/` documents each call; this is internal to Grammar Guard."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any
from weakref import WeakMethod

import numpy as np
import tvm_ffi
from numpy.typing import NDArray

from grammar_guard_kernel.library import function

Bitmask = NDArray[np.int32]


class Activity(IntEnum):
    """What most of a call's work went into."""

    NEW_STATES = 0
    MERGING_PARSES = 1
    INTERSECTING = 2
    UNIQUE_VALUES = 3
    CLOSING = 4


class TooMuchWork(Exception):
    """One token passed its limit of work. The matcher stays where it was."""

    @property
    def activity(self) -> Activity:
        return Activity(int(self.args[0]))


tvm_ffi.register_error("GrammarGuardTooMuchWork", TooMuchWork)


class TokenKind(IntEnum):
    PADDING = 0
    TEXT = 1
    CONTROL = 2
    END = 3


class Outcome(IntEnum):
    """Why a batch call reports a request. After any but `SLOW` it leaves that matcher alone."""

    SLOW = 0
    REJECTED = 1
    TOO_MUCH_WORK = 2
    INTERNAL = 3
    WAITS = 4
    """The step had too little work left for it. `Matcher.prepare` goes on with its mask."""


_REPORT = struct.Struct("5i")

Listener = Callable[[Outcome, int, float, Activity], None]
"""Takes an outcome, the count of tokens that the matcher holds, the CPU seconds, and their use."""


def _quick(name: str) -> Any:
    return function(name, release_gil=False)


class Store:
    """A vocabulary, and the states and masks of all its grammars, within a budget of memory.

    Any thread may load a grammar. Matchers belong to one thread at a time.
    """

    def __init__(
        self,
        pieces: Sequence[bytes],
        kinds: Sequence[TokenKind],
        budget_bytes: int,
        keeps_masks: bool = True,
        slow_seconds: float = 1.0,
    ) -> None:
        lengths = array("i", map(len, pieces)).tobytes()
        self.object = function("store_new")(
            b"".join(pieces), lengths, bytes(kinds), budget_bytes, keeps_masks
        )
        self.words = (len(pieces) + 31) // 32
        self.queue: list[int] = []
        """Handles and tokens in turn. One call accepts them all, before any matcher is used."""
        self._slow_seconds = slow_seconds
        self._listeners: dict[int, WeakMethod[Listener]] = {}
        self._dropped: list[int] = []

    @property
    def size_bytes(self) -> int:
        return _quick("store_bytes")(self.object)

    @property
    def work_done(self) -> int:
        """By all matchers so far, in the units of `csrc/base/limits.h`."""
        return _quick("store_work")(self.object)

    def clear(self) -> None:
        """Drops every mask, and every state but those that matchers are in."""
        self.flush()
        function("store_clear")(self.object)

    def flush(self) -> None:
        """Accepts the queued tokens."""
        # A handle is freed only here, so that no queued token can reach its next owner.
        dropped = len(self._dropped)
        if self.queue:
            pairs = array("q", self.queue).tobytes()
            self.queue.clear()
            self._report(function("batch_accept")(self.object, pairs, self._slow_seconds))
        for _ in range(dropped):
            self._listeners.pop(handle := self._dropped.pop(0), None)
            _quick("matcher_close")(self.object, handle)

    def _report(self, reports: bytes) -> None:
        for handle, outcome, length, microseconds, activity in _REPORT.iter_unpack(reports):
            if handle in self._listeners and (listener := self._listeners[handle]()):
                listener(Outcome(outcome), length, microseconds / 1e6, Activity(activity))


class Grammar:
    """A loaded table. `csrc/grammar/table.h` gives the format; a bad one is a `ValueError`."""

    def __init__(
        self, store: Store, table: bytes, spelled: Iterable[int] = (), closes: bool = False
    ) -> None:
        self.store = store
        ids = array("i", sorted(spelled)).tobytes()
        self.object = function("grammar_load")(store.object, table, ids, closes)
        self.size_bytes: int = _quick("grammar_bytes")(self.object)

    def matcher(self) -> Matcher:
        return Matcher(self)


class Matcher:
    """One request's position in a grammar."""

    answer = None
    end_of_thinking = ()

    def __init__(self, grammar: Grammar) -> None:
        self.store = grammar.store
        self.store.flush()
        self.handle: int = _quick("matcher_open")(self.store.object, grammar.object)

    def __del__(self) -> None:
        if hasattr(self, "handle"):
            self.store._dropped.append(self.handle)

    def __len__(self) -> int:
        return self._call("matcher_length")

    def __bool__(self) -> bool:
        return True

    def fill(self, mask: Bitmask, row: int) -> bool:
        return self._call("matcher_fill", mask, row)

    def accept(self, token: int) -> bool:
        return self._call("matcher_accept", token)

    def rollback(self, count: int) -> None:
        self._call("matcher_rollback", count)

    def is_complete(self) -> bool:
        return self._call("matcher_is_complete")

    def native(self) -> Matcher:
        return self

    def tokens_into_answer(self) -> Sequence[int]:
        return ()

    @property
    def automaton(self) -> Matcher:
        return self

    def join_batches(
        self, end_ids: Iterable[int], earliest_end: int, listener: Listener, may_wait: bool = False
    ) -> None:
        """In a batch, the ids are allowed where it is complete, after this many more tokens.

        `listener` is a bound method, and is held weakly.
        """
        self._call("matcher_join", array("i", end_ids).tobytes(), earliest_end, may_wait)
        self.store._listeners[self.handle] = WeakMethod(listener)

    def prepare(self, work: int) -> bool:
        """Spends about this much on its next mask. Returns whether it still has to wait."""
        report = self._call("batch_prepare", work, self.store._slow_seconds)
        if report and _REPORT.unpack(report)[1] == Outcome.WAITS:
            return True
        self.store._report(report)
        return False

    def set_budget(self, tokens: int) -> None:
        """Narrows its masks so that it is complete within this many more tokens."""
        self._call("matcher_set_budget", tokens)

    def need(self) -> int:
        """The number of tokens that its shortest ending takes."""
        return self._call("matcher_need")

    def was_narrowed(self, masks: int) -> bool:
        """Whether the budget removed a token from one of its first masks."""
        return self._call("matcher_was_narrowed", masks)

    def _call(self, name: str, *args: Any) -> Any:
        if self.store.queue:
            self.store.flush()
        return _quick(name)(self.store.object, self.handle, *args)


class Pool:
    """Gives each mask a number: its row in `rows`, a contiguous int32 array that this writes to."""

    def __init__(self, store: Store, rows: Any) -> None:
        self._store = store
        self._object = function("pool_new")(store.object, rows)

    def mask_batch(
        self,
        handles: Sequence[int],
        trees: Sequence[NDArray[np.int64]],
        numbers: Any,
        step_work: int = 0,
    ) -> None:
        """Starts a step, and writes the number of each request's mask, or -1 for a handle of -1.

        `trees` is empty, or the tokens, first children and next siblings of the requests' draft
        trees. Each node then gets a number, which is -1 if no legal path reaches it.
        `step_work` bounds the work of the requests that may wait; 0 is no bound.
        """
        store = self._store
        store.flush()
        width = trees[0].shape[1] if trees else 1
        links = b"".join([part.tobytes() for part in trees]) if width > 1 else b""
        packed = array("i", handles).tobytes()
        if reports := function("batch_mask")(
            store.object,
            self._object,
            packed,
            links,
            width,
            numbers,
            store._slow_seconds,
            step_work,
        ):
            store._report(reports)

    def add(self, mask: Bitmask, row: int) -> int:
        """Adds a mask that was built in Python, and returns its number for this step."""
        return _quick("pool_add")(self._object, mask, row)

    def take_changed(self) -> NDArray[np.int32]:
        """The rows that have been written since it was last asked."""
        return np.frombuffer(_quick("pool_take_changed")(self._object), np.int32)

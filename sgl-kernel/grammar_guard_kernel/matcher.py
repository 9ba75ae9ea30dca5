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

from grammar_guard_kernel.engine import Engine, EngineCalls
from grammar_guard_kernel.library import function
from grammar_guard_kernel.rules import EndRules, ThinkingRules

Bitmask = NDArray[np.int32]
"""`[rows, words]`, contiguous. Bit `t % 32` of word `t // 32` is set where token `t` is allowed."""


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
    ENDED = 5
    ENDED_AS_TEXT = 6
    """The token that ended the reply is also its last piece of text."""


_REPORT = struct.Struct("q4i")

Listener = Callable[[Outcome, int, float, Activity], None]
"""Takes an outcome, the count of tokens before it, the CPU seconds, and their use."""


def _quick(name: str) -> Any:
    return function(name, release_gil=False)


def _pack(ids: Iterable[int]) -> bytes:
    return array("i", ids).tobytes()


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
        lengths = _pack(map(len, pieces))
        self.object = function("store_new")(
            b"".join(pieces), lengths, bytes(kinds), budget_bytes, keeps_masks
        )
        self.words = (len(pieces) + 31) // 32
        self.queue: list[int] = []
        """Handles and tokens in turn. One call accepts them all, before any matcher is used."""
        self._slow_seconds = slow_seconds
        self._listeners: dict[int, WeakMethod[Listener]] = {}
        self._dropped: list[int] = []
        self._markers: dict[object, Any] = {}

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
        if self.queue:
            pairs = array("q", self.queue).tobytes()
            self.queue.clear()
            self._report(function("batch_accept")(self.object, pairs, self._slow_seconds))
        while self._dropped:
            self._listeners.pop(handle := self._dropped.pop(), None)
            _quick("matcher_close")(self.object, handle)

    def markers_of(self, rules: ThinkingRules) -> Any:
        """The first call for a model's markers searches the vocabulary."""
        key = rules.end_ids, rules.tool_start_ids, rules.banned
        if key not in self._markers:
            self._markers[key] = function("markers_new")(self.object, *map(_pack, key))
        return self._markers[key]

    def free_matcher(self) -> Matcher:
        """One whose answer may be anything."""
        return Matcher(self, "matcher_open_free")

    def engine_matcher(
        self, engine: Engine, spelled: Iterable[int] = (), terminals: Iterable[int] = ()
    ) -> Matcher:
        calls = EngineCalls(engine)
        arguments = calls.call, engine.row, _pack(spelled), _pack(terminals)
        return Matcher(self, "matcher_open_engine", *arguments, calls=calls)

    def _report(self, reports: bytes) -> None:
        for handle, outcome, length, microseconds, activity in _REPORT.iter_unpack(reports):
            if handle in self._listeners and (listener := self._listeners[handle]()):
                listener(Outcome(outcome), length, microseconds / 1e6, Activity(activity))


class Grammar:
    """A loaded table. `csrc/grammar/table.h` gives the format; a bad one is a `ValueError`."""

    def __init__(
        self,
        store: Store,
        table: bytes,
        spelled: Iterable[int] = (),
        closes: bool = False,
        prompt: Iterable[int] | None = None,
    ) -> None:
        """Without a `prompt`, a quote may be any text. Too short a one is a `ValueError`."""
        self.store, ids = store, None if prompt is None else array("q", prompt).tobytes()
        load = function("grammar_load")
        self.object = load(store.object, table, _pack(sorted(spelled)), closes, ids)
        self.size_bytes: int = _quick("grammar_bytes")(self.object)

    def rehearse(self) -> None:
        """Builds its likeliest masks. Any thread may call it, and steps go first."""
        function("grammar_rehearse")(self.object)

    def matcher(self) -> Matcher:
        return Matcher(self.store, "matcher_open", self.object)


class BadWords:
    """Any thread may make one, which takes a pass over the vocabulary."""

    def __init__(self, store: Store, phrases: Iterable[str], decodes: bool) -> None:
        """With `decodes`, JSON's escapes do not hide a phrase."""
        self.object = function("bad_words_new")(store.object, pack_phrases(phrases), decodes)


def pack_phrases(phrases: Iterable[str]) -> bytes:
    """As `csrc/text/phrases.h` takes them."""
    return b"\xff".join(sorted(each.encode(errors="surrogatepass") for each in phrases))


class Matcher:
    """One request's position in its reply: the thinking, the answer and the end."""

    def __init__(self, store: Store, opener: str, *args: Any, calls: EngineCalls | None = None):
        self.store, self._calls = store, calls
        store.flush()
        self.handle: int = _quick(opener)(store.object, *args)

    def __del__(self) -> None:
        if hasattr(self, "handle"):  # A native call may be under way, so the store closes it later.
            self.store._dropped.append(self.handle)

    @property
    def length(self) -> int:
        return self._call("matcher_length")

    @property
    def engine_error(self) -> BaseException | None:
        """What xgrammar or llguidance raised, if a call failed because of that."""
        return self._calls.error if self._calls else None

    def think_first(self, rules: ThinkingRules) -> None:
        self._call(
            "matcher_think_first",
            self.store.markers_of(rules),
            int(rules.start),
            rules.opener,
            rules.reopener,
            rules.max_tokens,
            _pack(rules.excluded),
            rules.forbids_empty_block,
            rules.is_in_grammar,
            list(rules.openings),
            list(rules.call_starts),
            rules.may_end,
        )

    def forbid(self, words: BadWords) -> None:
        self._call("matcher_forbid", words.object)

    def start(self, ends: EndRules, may_wait: bool = False) -> None:
        """From here on, tokens are counted and may end the reply."""
        ids = map(_pack, map(sorted, (ends.ids, ends.textual, ends.spelled)))
        self._call("matcher_start", *ids, ends.keeps_textual, ends.min_tokens, may_wait)

    def listen(self, listener: Listener) -> None:
        """For the batch calls' reports. It is a bound method, and is held weakly."""
        self.store._listeners[self.handle] = WeakMethod(listener)

    def fill(self, mask: Bitmask, row: int) -> bool:
        """Overwrites the row with the tokens that may come next. Returns `is_complete()`."""
        return self._call("matcher_fill", mask, row)

    def accept(self, token: int) -> bool:
        return self.accept_all((token,)) == 1

    def accept_all(self, tokens: Iterable[int]) -> int:
        """Returns how many it took, which are those before the first illegal one."""
        return self._call("matcher_accept", array("q", tokens).tobytes())

    def rollback(self, count: int) -> None:
        self._call("matcher_rollback", count)

    def is_complete(self) -> bool:
        return self._call("matcher_is_complete")

    def answer(self, length: int, extra: Iterable[int] = ()) -> bytes | None:
        """The answer, if the first `length` tokens followed by `extra` are a complete reply."""
        return self._call("matcher_answer", length, array("q", extra).tobytes())

    def answer_so_far(self, length: int) -> bytes:
        return self._call("matcher_answer_so_far", length)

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
        try:
            return _quick(name)(self.store.object, self.handle, *args)
        except RuntimeError as error:
            raise self.engine_error or error from None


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
        packed = array("q", handles).tobytes()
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

    def take_changed(self) -> NDArray[np.int32]:
        """The rows that have been written since it was last asked."""
        return np.frombuffer(_quick("pool_take_changed")(self._object), np.int32)

"""Exact reuse of masks: an engine computes one for each parser state, not for each token.

An automaton in the kernel package follows the same grammar as the engine and tells when a state
repeats, within a reply or between requests. It also finds the masks that allow few tokens, for
which moving the engine there would cost more. Where it cannot tell, the engine does all the work.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.memo_table import state_table
from grammar_guard.matcher.protocol import Bitmask, Compiled, Matcher
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.memo import MISS, REJECTED, UNKNOWN, GrammarMemo, MaskStore

__all__ = ["MaskMemo", "MemoMatcher", "state_table"]

_MAX_LAG = 128
"""Tokens that the engine may fall behind by, and so the most that one miss has to catch up on."""


class MaskMemo:
    """One scheduler's masks and parser states, within `Settings.mask_cache_mb`.

    What it holds changes how long a mask takes and nothing else, so ranks need not agree on it.
    """

    def __init__(self, vocab: Vocabulary, settings: Settings) -> None:
        self._budget = min(settings.mask_cache_mb << 20, 1 << 62)
        is_text = [vocab.is_text(token) for token in range(vocab.size)]
        self._store = MaskStore(vocab.pieces, is_text, self._budget)

    def wrap(self, compiled: Compiled, table: bytes | None, walks: bool = False) -> Compiled:
        """`table` is the `state_table` of the grammar that `compiled` runs.

        With `walks`, a mask of few tokens comes from a walk of the vocabulary and not the engine.
        """
        if table is None or self._budget == 0:
            return compiled
        return _MemoCompiled(compiled, GrammarMemo(self._store, table, walks))

    @property
    def hits(self) -> int:
        """Masks copied."""
        return self._store.counts().hits

    @property
    def walks(self) -> int:
        """Masks found by walking the vocabulary."""
        return self._store.counts().walks

    @property
    def misses(self) -> int:
        """Masks of wrapped grammars that were left to an engine."""
        return self._store.counts().misses

    @property
    def size_bytes(self) -> int:
        return self._store.counts().size_bytes


class _MemoCompiled:
    def __init__(self, compiled: Compiled, memo: GrammarMemo) -> None:
        self._compiled = compiled
        self._memo = memo

    @property
    def size_bytes(self) -> int:
        return self._compiled.size_bytes + self._memo.grammar_bytes

    def matcher(self) -> MemoMatcher:
        return MemoMatcher(self._compiled, self._memo)


class MemoMatcher:
    """A `Matcher` that turns to its engine only for a state that has no stored mask.

    The engine follows `_path`: the accepted tokens, less those that left the state as it was, as
    most tokens inside a string do.
    """

    __slots__ = ("_engine", "_history", "_memo", "_path", "_position")

    def __init__(self, compiled: Compiled, memo: GrammarMemo) -> None:
        self._memo = memo
        self._position = memo.start()
        self._history: list[int] = []  # The position before each accepted token.
        self._path: list[int] = []
        self._engine = _LazyEngine(compiled, self._path)

    @property
    def cursor(self) -> tuple[GrammarMemo, int]:
        """What `MaskStore.fill_batch` needs to do the work of `fill` or `fill_tree`."""
        return self._memo, self._position

    def fill(self, mask: Bitmask, row: int) -> bool:
        memo = self._memo
        tensor = memo.tensor(mask)
        found = memo.fill(self._position, tensor, row)
        if found != MISS:
            return found == 1
        complete = self._engine.catch_up().fill(mask, row)
        memo.remember(self._position, tensor, row, complete)
        return complete

    def accept(self, token: int) -> bool:
        before = self._position
        after = self._memo.accept(before, token)
        if after == REJECTED:
            return False
        if after == MISS:
            if not self._engine.try_token(token):
                return False
            after = self._memo.advance(before, token)
        self._history.append(before)
        if after != before or after == UNKNOWN:
            self._position = after
            self._path.append(token)
            if len(self._path) - self._engine.agreed > _MAX_LAG:
                self._engine.catch_up(len(self._path) - _MAX_LAG)
        return True

    def rollback(self, count: int) -> None:
        if not 0 <= count <= len(self._history):
            raise ValueError(f"cannot take back {count} of {len(self._history)} tokens")
        for _ in range(count):
            before = self._history.pop()
            if self._position != before or before == UNKNOWN:
                self._position = before
                self._path.pop()
        self._engine.agreed = min(self._engine.agreed, len(self._path))

    def is_complete(self) -> bool:
        found = self._memo.complete(self._position)
        return self._engine.catch_up().is_complete() if found == MISS else found == 1

    def fill_tree(
        self,
        tokens: NDArray[np.int64],
        first_child: NDArray[np.int64],
        next_sibling: NDArray[np.int64],
        mask: Bitmask,
        first_row: int,
        ends: NDArray[np.int32] | None = None,
    ) -> bytes:
        """Fills row `first_row + i` for each node `i` of a draft tree that allowed tokens lead to.

        Node 0 is the current position, which does not change. A bad id or link reaches nothing,
        and the rows of nodes that are not reached are left alone. The bits of `ends` are set on
        complete rows. Returns a byte for each node: 0 if it was not reached, 1 if it was, and 2
        if it is also complete.
        """
        tree = tokens, first_child, next_sibling
        return self._memo.fill_tree(self._position, tree, mask, first_row, ends, self._fill_after)

    def _fill_after(self, route: list[int], mask: Bitmask, row: int) -> bool:
        length = len(self._path)
        self._path += route
        try:
            return self._engine.catch_up().fill(mask, row)
        finally:
            del self._path[length:]
            self._engine.agreed = min(self._engine.agreed, length)


class _LazyEngine:
    """An engine's matcher, moved to the end of `path` only when it is needed there.

    It is left wherever it was last used, often on a draft that the path is about to take.
    """

    __slots__ = ("_compiled", "_fed", "_matcher", "_path", "agreed")

    def __init__(self, compiled: Compiled, path: list[int]) -> None:
        self._compiled = compiled
        self._matcher: Matcher | None = None
        self._path = path
        self._fed: list[int] = []
        self.agreed = 0
        """The engine has taken at least this much of the path. Whoever shortens it lowers this."""

    def catch_up(self, length: int | None = None) -> Matcher:
        """The matcher, after the whole path or its first `length` tokens."""
        if self._matcher is None:
            self._matcher = self._compiled.matcher()
        matcher, path, fed, agreed = self._matcher, self._path, self._fed, self.agreed
        if length is None:
            length = len(path)
        if agreed < len(fed):
            shared = min(length, len(fed))
            while agreed < shared and fed[agreed] == path[agreed]:
                agreed += 1
            if agreed < len(fed):
                matcher.rollback(len(fed) - agreed)
                del fed[agreed:]
        for token in path[agreed:length]:
            if not matcher.accept(token):
                raise GuardError(Cause.INTERNAL, "the engine refused a token that its mask allowed")
            fed.append(token)
        self.agreed = length
        return matcher

    def try_token(self, token: int) -> bool:
        """Offers the engine a token at the end of the path. The path itself does not change."""
        accepted = self.catch_up().accept(token)
        if accepted:
            self._fed.append(token)
        return accepted

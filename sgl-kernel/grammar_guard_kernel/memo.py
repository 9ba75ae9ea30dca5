"""Masks, remembered by parser state.

A lazy automaton follows a grammar token by token and numbers its states, so that equal numbers
mean equal masks. It computes only masks that allow few tokens; the others are misses, which the
caller computes. csrc/grammar.h gives the format of a grammar's table, and csrc/memo.h the meaning
of each call.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grammar_guard_kernel.library import function

UNKNOWN = -1
"""A position that is not tracked, nor any after it. It never has a stored mask."""
MISS = -2
"""No mask is stored for the position."""
REJECTED = -3
"""The stored mask does not allow the token."""

_quick = partial(function, release_gil=False)


class Counts(NamedTuple):
    hits: int
    walks: int
    misses: int
    size_bytes: int


class MaskStore:
    """The masks and states of all the grammars of one vocabulary, within `budget` bytes.

    Past the budget, the grammar that was used least recently is evicted whole. Its positions then
    behave as `UNKNOWN`, and its next start begins anew.
    """

    def __init__(self, pieces: Sequence[bytes], is_text: Sequence[bool], budget: int) -> None:
        lengths = array("i", map(len, pieces)).tobytes()
        self.handle = function("store_new")(b"".join(pieces), lengths, bytes(is_text), budget)
        self._fill_batch = partial(_quick("store_fill_batch"), self.handle)
        self.tensor = _Converter().tensor
        self._targets = _Converter().tensor

    def counts(self) -> Counts:
        return Counts(*_quick("store_counts")(self.handle))

    def fill_batch(
        self,
        cursors: list[int],
        trees: Sequence[NDArray[np.int64]] | None,
        mask: NDArray[np.int32],
        targets: NDArray[np.int32],
    ) -> tuple[int, Sequence[int], Sequence[int]]:
        """Fills rows, from the top, for the requests whose masks are all stored.

        `cursors` has three numbers for each: its place in the batch, its memo's `number` and its
        position. `trees` are tokens, first children and next siblings, as `[batch, width]`. Each
        node that is reached gets a row, and `targets` gets `place * width + node` at that row.

        Returns the count of rows, the places of the other requests, and the rows that are complete.
        """
        links = (b"", b"", b"") if trees is None else map(_packed, trees)
        width = 1 if trees is None else trees[0].shape[1]
        packed = array("q", cursors).tobytes()
        out = array(
            "q", self._fill_batch(packed, *links, width, self.tensor(mask), self._targets(targets))
        )
        return out[0], out[2 : 2 + out[1]], out[2 + out[1] :]


class _Converter:
    """Converting an array costs more than a hit, and each step uses the same, so it is kept."""

    def __init__(self) -> None:
        self._last: tuple[Any, Any] = (None, None)

    def tensor(self, values: NDArray[np.int32]) -> Any:
        last = self._last
        if last[0] is not values:
            import tvm_ffi

            last = self._last = (values, tvm_ffi.from_dlpack(values))
        return last[1]


def _packed(links: ArrayLike) -> bytes:
    return np.asarray(links, np.int64).tobytes()


class GrammarMemo:
    """One grammar's share of a store, given back when this is dropped.

    The calls made for every token are bound straight to the library: a Python method around each
    would cost about as much as the call.
    """

    def __init__(self, store: MaskStore, table: bytes, walks: bool = False) -> None:
        """Raises `ValueError` for a malformed table. `walks` lets it compute narrow masks."""
        handle = function("memo_new")(store.handle, table, walks)

        def bound(name: str) -> Callable[..., Any]:
            return partial(_quick(name), handle)

        self.store = store
        self.number: int = bound("memo_number")()
        self.grammar_bytes: int = bound("memo_grammar_bytes")()
        self.tensor = store.tensor
        self.start: Callable[[], int] = bound("memo_start")
        self.advance: Callable[[int, int], int] = bound("memo_advance")
        self.accept: Callable[[int, int], int] = bound("memo_accept")
        self.complete: Callable[[int], int] = bound("memo_complete")
        self.fill: Callable[[int, Any, int], int] = bound("memo_fill")
        self.remember: Callable[[int, Any, int, bool], None] = bound("memo_remember")
        self._new_walk = bound("walk_new")
        self._run_walk = _quick("walk_run")
        self._outcomes = _quick("walk_outcomes")

    def fill_tree(
        self,
        root: int,
        tree: tuple[ArrayLike, ArrayLike, ArrayLike],
        mask: NDArray[np.int32],
        first_row: int,
        ends: ArrayLike | None,
        compute: Callable[[list[int], NDArray[np.int32], int], bool],
    ) -> bytes:
        """Fills the rows of a tree of tokens, first children and next siblings.

        On a miss, `compute(tokens, mask, row)` fills the row for the position that those tokens
        lead to from the root, and says whether it is complete. Returns a byte for each node: 0 if
        it was not reached, 1 if it was, 2 if it is also complete.
        """
        walk = self._new_walk(
            root,
            *map(_packed, tree),
            self.tensor(mask),
            first_row,
            b"" if ends is None else np.asarray(ends, np.int32).tobytes(),
        )
        complete = None
        while pause := self._run_walk(walk, complete):
            node, *route = array("i", pause)
            complete = compute(route, mask, first_row + node)
        return self._outcomes(walk)

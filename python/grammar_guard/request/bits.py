"""Sets of token ids in the bitmask's format."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Row = NDArray[np.int32]


class TokenBits:
    """A set of ids, held as only the words of a row that it touches."""

    def __init__(self, tokens: Iterable[int]) -> None:
        ids = np.fromiter(tokens, np.int64)
        self._words, slots = np.unique(ids >> 5, return_inverse=True)
        bits = np.zeros(len(self._words), np.uint32)
        np.bitwise_or.at(bits, slots, np.uint32(1) << (ids & 31).astype(np.uint32))
        self._bits = bits.view(np.int32)

    def allow(self, row: Row) -> None:
        row[self._words] |= self._bits

    def forbid(self, row: Row) -> None:
        row[self._words] &= ~self._bits


def is_allowed(row: Row, token: int) -> bool:
    return 0 <= token < 32 * len(row) and bool(int(row[token >> 5]) >> (token & 31) & 1)

"""Splits the characters into *letters*: classes that none of the given sets tells apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from grammar_guard.constraints.automata.budget import Budget
from grammar_guard.constraints.build import ALL, Ranges


class Alphabet:
    def __init__(self, sets: Iterable[Ranges], budget: Budget) -> None:
        distinct = frozenset(sets) | {ALL}
        budget.spend(len(distinct) ** 2 // 4 + sum(map(len, distinct)) // 2)
        self.letters, self._spelling = _partition(distinct)

    def spell(self, ranges: Ranges) -> list[int]:
        """The indices of the letters that make up one of the sets."""
        return self._spelling[ranges]


# One pattern asks for the same split many times, and a Unicode class has hundreds of ranges.
@lru_cache(maxsize=32)
def _partition(sets: frozenset[Ranges]) -> tuple[tuple[Ranges, ...], dict[Ranges, list[int]]]:
    flips: dict[int, int] = defaultdict(int)
    for index, ranges in enumerate(sets):
        for low, high in ranges:
            flips[low] ^= 1 << index
            flips[high + 1] ^= 1 << index
    pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)
    inside = 0
    for start, end in pairwise(sorted(flips)):
        inside ^= flips[start]
        if inside:
            pieces[inside].append((start, end - 1))
    spelling = {
        ranges: [letter for letter, members in enumerate(pieces) if members >> index & 1]
        for index, ranges in enumerate(sets)
    }
    return tuple(map(tuple, pieces.values())), spelling

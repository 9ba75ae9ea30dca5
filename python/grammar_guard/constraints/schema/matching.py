"""Tests one string against a node, so that a pattern means to the validator what it does to masks.

A set of positions in the string is an integer, with one bit for each. Nothing backtracks.
"""

from __future__ import annotations

from collections.abc import Iterable

from grammar_guard.constraints.build import holds
from grammar_guard.constraints.ir import Alt, Both, Chars, Node, Repeat, Scanned, Seq, Text


def matches(node: Node, value: str) -> bool:
    """Whether a node of a regex, which has no `Ref`, matches the whole value."""
    return bool(_Positions(value).after(node, 1) >> len(value))


def has_length(node: Node, low: int, high: int) -> bool:
    """Whether a node with no `Both` has a match of one of these lengths."""
    return bool(_Lengths(" " * high).after(node, 1) >> low)


def first_end(markers: Iterable[str], text: str, at: int) -> int:
    """Where the first marker to be completed ends; with none, one past the text's end."""
    end = len(text) + 1
    for marker in markers:
        if (start := text.find(marker, at, end)) >= 0:
            end = start + len(marker)
    return end


def scanned_ends(node: Scanned, text: str, at: int) -> Iterable[int]:
    """Where a match from `at` may end. A quote may be any text here."""
    if not node.chunks:
        stop = first_end(node.excluded, text, at)
        return range(at + node.low, stop if node.high is None else min(stop, at + node.high + 1))
    ends = {at}
    for first in range(len(node.chunks)):
        index, end = first, at
        while index < len(node.chunks) and text.startswith(node.chunks[index], end):
            ends.add(end := end + len(node.chunks[index]))
            index += 1
    return sorted(ends)


class _Positions:
    def __init__(self, value: str) -> None:
        self._value = value
        self._codes = set(map(ord, value))
        self._sets: dict[int | str, int] = {}

    def after(self, node: Node, starts: int) -> int:
        """Where a match of the node can end, if it begins at one of `starts`."""
        if not starts:
            return 0
        ends = 0
        match node:
            case Text(value):
                for character in value:
                    starts = (starts & self._holding(character)) << 1
                return starts
            case Chars():
                return (starts & self._holding(node)) << 1
            case Seq(items):
                for item in items:
                    starts = self.after(item, starts)
                return starts
            case Alt(options):
                for option in options:
                    ends |= self.after(option, starts)
                return ends
            case Both(items):
                while start := starts & -starts:
                    starts ^= start
                    shared = -1
                    for item in items:
                        shared &= self.after(item, start)
                    ends |= shared
                return ends
            case Scanned():
                while start := starts & -starts:
                    starts ^= start
                    for end in scanned_ends(node, self._value, start.bit_length() - 1):
                        ends |= 1 << end
                return ends
            case Repeat():
                return self._after_repeat(node, starts)
        raise TypeError(type(node).__name__)

    def _after_repeat(self, node: Repeat, starts: int) -> int:
        for _ in range(node.low):
            if starts == (starts := self.after(node.item, starts)):
                break
        if node.high is None and isinstance(node.item, Chars):
            # The carry of an addition runs from each start to the end of its run of characters.
            run = self._holding(node.item)
            return starts | (((starts & run) + run) ^ run)
        ends, rounds = starts, node.low
        while starts and rounds != node.high:
            starts = self.after(node.item, starts) & ~ends
            ends |= starts
            rounds += 1
        return ends

    def _holding(self, wanted: Chars | str) -> int:
        """The positions of one character, or of those in a set."""
        key = wanted if isinstance(wanted, str) else id(wanted)
        if key not in self._sets:
            ranges = ((ord(wanted), ord(wanted)),) if isinstance(wanted, str) else wanted.ranges
            bits = {code: "01"[holds(ranges, code)] for code in self._codes}
            self._sets[key] = int(self._value.translate(bits)[::-1] or "0", 2)
        return self._sets[key]


class _Lengths(_Positions):
    """Any character may stand at each position."""

    def _holding(self, wanted: Chars | str) -> int:
        return (1 << len(self._value)) - 1

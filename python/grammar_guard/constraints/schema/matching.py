"""Tests one string against a node, so that a pattern means to the validator what it does to masks.

A set of positions in the string is an integer, with one bit for each. Nothing backtracks.
"""

from __future__ import annotations

from grammar_guard.constraints.build import holds
from grammar_guard.constraints.ir import Alt, Both, Chars, Node, Repeat, Seq, Text


def matches(node: Node, value: str) -> bool:
    """Whether a node of a regex, which has no `Ref`, matches the whole value."""
    return bool(_Positions(value).after(node, 1) >> len(value))


def has_length(node: Node, low: int, high: int) -> bool:
    """Whether a node with no `Both` has a match of one of these lengths."""
    return bool(_Lengths(" " * high).after(node, 1) >> low)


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

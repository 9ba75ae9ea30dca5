"""Writes a grammar as the flat table over bytes that the mask memo's automaton follows.

sgl-kernel/csrc/grammar.h gives the format.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import chain

from grammar_guard.constraints.ir import (
    Alt,
    Both,
    Chars,
    Grammar,
    Lexeme,
    Node,
    Ref,
    Repeat,
    Seq,
    Text,
)

_RANGE, _TEXT, _PAIR, _ALT, _REPEAT, _BOTH, _REF = range(7)

_MAX_WORDS = 1 << 20
"""A larger table would hold more memory than its grammar is likely to earn back."""
_MAX_BOUND = (1 << 31) - 1
_MAX_BOTH_DEPTH = 16

# For each length of UTF-8 sequence: its code points, and the marker bits of its first byte.
_UTF8 = ((0, 0x7F, 0), (0x80, 0x7FF, 0xC0), (0x800, 0xFFFF, 0xE0), (0x10000, 0x10FFFF, 0xF0))

_Ranges = Sequence[tuple[int, int]]


class _TooLarge(Exception):
    pass


def state_table(grammar: Grammar) -> bytes | None:
    """None for a grammar that the automaton cannot hold; its masks are then not reused."""
    try:
        return _Table(grammar).write()
    except _TooLarge:
        return None


class _Table:
    def __init__(self, grammar: Grammar) -> None:
        self._rules = grammar.rules
        # Equal rows share a number, so equal remainders of different rules are one state.
        self._rows: dict[tuple[int, ...], int] = {}
        self._words = 0
        # By identity: hashing a node walks all of it, however much of it is shared.
        self._numbers: dict[int, int] = {}
        self._classes: dict[_Ranges, int] = {}

    def write(self) -> bytes:
        root = self._visit(self._rules[0])
        if any(row[0] == _BOTH for row in self._rows):
            self._check_both_depth()
        rows = (
            (_REF, self._numbers[id(self._rules[row[1]])]) if row[0] == _REF else row
            for row in self._rows
        )
        return array("i", chain([root], chain.from_iterable(rows))).tobytes()

    def _visit(self, root: Node) -> int:
        """Numbers the nodes, children first, without recursing: rules may form a long chain."""
        numbers, entered = self._numbers, set()
        stack: list[tuple[Node, Sequence[Node] | None]] = [(root, None)]
        while stack:
            node, children = stack.pop()
            if children is not None:
                numbers[id(node)] = self._node(node, children)
            elif id(node) not in numbers:
                # A node that is open above this one can be met again only through a rule.
                entered.add(id(node))
                children = self._children(node)
                if isinstance(node, Ref) and id(children[0]) in entered:
                    numbers[id(node)] = self._node(node, children)
                    continue
                stack.append((node, children))
                stack.extend([(child, None) for child in children if id(child) not in numbers])
        return numbers[id(root)]

    def _children(self, node: Node) -> Sequence[Node]:
        match node:
            case Text() | Chars():
                return ()
            case Seq() | Both():
                return node.items
            case Alt():
                return node.options
            case Repeat() | Lexeme():
                return (node.item,)
            case Ref():
                return (self._rules[node.rule],)

    def _node(self, node: Node, children: Sequence[Node]) -> int:
        if isinstance(node, Ref) and id(children[0]) not in self._numbers:
            return self._row(_REF, node.rule)
        parts = [self._numbers[id(child)] for child in children]
        match node:
            case Text():
                data = node.value.encode("utf-8", "surrogatepass")
                return self._row(_TEXT, len(data), *data)
            case Chars():
                if node.ranges not in self._classes:
                    self._classes[node.ranges] = self._chars(node.ranges)
                return self._classes[node.ranges]
            case Seq():
                return self._fold(_PAIR, parts) if parts else self._row(_TEXT, 0)
            case Alt():
                return self._alt(parts)
            case Repeat():
                if max(node.low, node.high or 0) > _MAX_BOUND:
                    raise _TooLarge
                return self._row(_REPEAT, *parts, node.low, -1 if node.high is None else node.high)
            case Both():
                return self._fold(_BOTH, parts)
            case Lexeme() | Ref():
                return parts[0]

    def _chars(self, ranges: _Ranges) -> int:
        options = []
        for trailing, (first, last, marker) in enumerate(_UTF8):
            part = [(max(a, first), min(b, last)) for a, b in ranges if a <= last and b >= first]
            options += self._encode(part, trailing, marker)
        return self._alt(options)

    def _encode(self, ranges: _Ranges, trailing: int, marker: int) -> list[int]:
        """Options, no two with the same first byte, for values that take `trailing` more bytes."""
        if trailing == 0:
            return [self._row(_RANGE, marker | low, marker | high) for low, high in ranges]
        shift = 6 * trailing
        full = (1 << shift) - 1
        tails: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for low, high in ranges:
            while low <= high:
                # As many whole leading bytes as fit, or else a part of one.
                whole = low & full == 0 and high >= low | full
                end = ((high + 1) & ~full) - 1 if whole else min(high, low | full)
                tails.setdefault((low >> shift, end >> shift), []).append((low & full, end & full))
                low = end + 1
        return [
            self._row(
                _PAIR,
                self._row(_RANGE, marker | low, marker | high),
                self._alt(self._encode(tail, trailing - 1, 0x80)),
            )
            for (low, high), tail in tails.items()
        ]

    def _alt(self, options: list[int]) -> int:
        return options[0] if len(options) == 1 else self._row(_ALT, len(options), *options)

    def _fold(self, kind: int, parts: list[int]) -> int:
        number = parts.pop()
        while parts:
            number = self._row(kind, parts.pop(), number)
        return number

    def _row(self, *row: int) -> int:
        number = self._rows.get(row)
        if number is None:
            number = self._rows[row] = len(self._rows)
            self._words += len(row)
            if self._words > _MAX_WORDS:
                raise _TooLarge
        return number

    def _check_both_depth(self) -> None:
        children = {
            _PAIR: slice(1, 3),
            _BOTH: slice(1, 3),
            _ALT: slice(2, None),
            _REPEAT: slice(1, 2),
        }
        depths: list[int] = []
        for row in self._rows:
            below = row[children.get(row[0], slice(0))]
            depths.append((row[0] == _BOTH) + max((depths[child] for child in below), default=0))
        if max(depths) > _MAX_BOTH_DEPTH:
            raise _TooLarge

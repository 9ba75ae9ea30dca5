"""A grammar as a graph in which equal parts are one object, with the facts that `ebnf.py` needs.

Rules that are not recursive are inlined, so a part is regular just when no `REF` lies below it.
Nothing here recurses: a grammar may be deeper than Python's stack.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any

from grammar_guard.constraints import ir
from grammar_guard.constraints.walk import children

# A set of characters is summed up in an int: a bit for each ASCII one, and one for all the rest.
NON_ASCII = 1 << 128
WORD = 1 << 129
"""In `first` and `after`: a lower-case letter, other than the start of true, false or null."""
ANYTHING = (WORD << 1) - 1
_BITS = [1 << point for point in range(128)]
LOWER_CASE = ((1 << 26) - 1) << ord("a")


class Kind(IntEnum):
    TEXT = auto()
    CHARS = auto()
    SEQ = auto()
    ALT = auto()
    REPEAT = auto()
    LEXEME = auto()
    """A rule that calls no other, such as a JSON string."""
    REF = auto()
    TOKEN = auto()
    CAPPED = auto()


TEXT, CHARS, SEQ, ALT, REPEAT, LEXEME, REF, TOKEN, CAPPED = Kind


@dataclass(slots=True, eq=False, repr=False)
class Part:
    kind: Kind
    parts: tuple[Part, ...] = ()
    """A `REF` has its rule's body here."""
    value: Any = None
    """The string of a `TEXT`, the ranges of a `CHARS`, the bounds of a `REPEAT`.

    A `TOKEN` has its node here, and a `CAPPED` its counts.
    """
    regular: bool = True
    marked: bool = False
    """Whether it is or holds a `LEXEME`."""
    uses: int = 0
    nullable: bool = False
    first: int = 0
    last: int = 0
    inside: int = 0
    """Every character that it can hold. Only known for a regular part."""
    after: int = 0
    """What may follow it. Set by `find_followers`."""


def summarize(text: str) -> int:
    ascii_bits = sum(map(_BITS.__getitem__, set(text.encode("ascii", "ignore"))))
    return ascii_bits if text.isascii() else ascii_bits | NON_ASCII


@lru_cache(maxsize=256)
def summarize_ranges(ranges: tuple[tuple[int, int], ...]) -> int:
    bits = 0
    for low, high in ranges:
        bits |= (2 << min(high, 128)) - (1 << min(low, 128))
    return bits


def is_wide(part: Part) -> bool:
    """Whether it is a class that a large share of a vocabulary's tokens can start with."""
    if part.kind is not CHARS:
        return False
    if has_words(part.first):
        return True
    return part.first & NON_ASCII != 0 and sum(high - low for low, high in part.value) > 1000


def has_words(characters: int) -> bool:
    return (characters & LOWER_CASE).bit_count() > 8


class Graph:
    def __init__(self, grammar: ir.Grammar) -> None:
        self._interned: dict[tuple[Kind, tuple[Part, ...], Any], Part] = {}
        self.root = self._read(grammar)
        self.order: list[Part] = []
        """Every part, each after those below it except round a cycle."""
        self._find_order()
        if not self.root.regular:
            _settle([part for part in self.order if not part.regular])

    def make(self, kind: Kind, parts: tuple[Part, ...] = (), value: Any = None) -> Part:
        part = self._interned.get((kind, parts, value))
        if part is None:
            part = self._interned[kind, parts, value] = Part(kind, parts, value)
            part.marked = kind is LEXEME
            for below in parts:
                part.regular &= below.regular
                part.marked |= below.marked
                part.inside |= below.inside
            _derive(part)
        return part

    def _find_order(self) -> None:
        seen = {self.root}
        self.root.uses = 1
        stack = [(self.root, iter(self.root.parts))]
        while stack:
            for below in stack[-1][1]:
                if below in seen:
                    below.uses += 1
                else:
                    seen.add(below)
                    below.uses = 1
                    stack.append((below, iter(below.parts)))
                    break
            else:
                self.order.append(stack.pop()[0])

    def find_followers(self) -> None:
        pending = [part for part in self.order if part.parts]
        waiting = set(pending)
        while pending:
            part = pending.pop()
            waiting.remove(part)
            after = part.after
            if part.kind is REPEAT and part.value[1] != 1:
                after |= part.first
            for below in reversed(part.parts):
                if after & ~below.after:
                    below.after |= after
                    if below not in waiting:
                        waiting.add(below)
                        pending.append(below)
                if part.kind is SEQ:
                    after = below.first | after if below.nullable else below.first

    def _read(self, grammar: ir.Grammar) -> Part:
        done: dict[int, Part] = {}
        rules: dict[int, Part | None] = {}  # None while the rule is being read.
        cycles: dict[int, Part] = {}
        start = ir.Ref(0)
        stack: list[tuple[ir.Node, bool]] = [(start, False)]
        while stack:
            node, ready = stack.pop()
            if not ready and id(node) in done:
                continue
            if isinstance(node, ir.Text):
                part = self.make(TEXT, (), node.value)
            elif isinstance(node, ir.Chars):
                part = self.make(CHARS, (), node.ranges)
            elif isinstance(node, ir.Token):
                part = self.make(TOKEN, (), node)
            elif not isinstance(node, ir.Ref):
                kind, below, value = _shape(node)
                if not ready:
                    stack.append((node, True))
                    stack += [(child, False) for child in below if id(child) not in done]
                    continue
                part = self.make(kind, tuple([done[id(child)] for child in below]), value)
            elif ready:
                part = done[id(grammar.rules[node.rule])]
                if node.rule in cycles:
                    cycles[node.rule].parts = (part,)
                    part = cycles[node.rule]
                elif part.regular and part.parts and not part.marked and node.rule:
                    part = self.make(LEXEME, (part,))
                rules[node.rule] = part
            elif node.rule not in rules:
                rules[node.rule] = None
                stack += [(node, True), (grammar.rules[node.rule], False)]
                continue
            else:
                part = rules[node.rule] or cycles.setdefault(node.rule, Part(REF, regular=False))
            done[id(node)] = part
        return done[id(start)]


def _settle(parts: list[Part]) -> None:
    """Passes `nullable`, `first` and `last` up through these parts, round cycles too."""
    above: dict[Part, list[Part]] = {part: [] for part in parts}
    for part in parts:
        for below in dict.fromkeys(part.parts):
            if below in above:
                above[below].append(part)
    pending = parts[::-1]
    waiting = set(pending)
    while pending:
        part = pending.pop()
        waiting.remove(part)
        known = part.nullable, part.first, part.last
        _derive(part)
        if known != (part.nullable, part.first, part.last):
            fresh = [user for user in above[part] if user not in waiting]
            waiting.update(fresh)
            pending += fresh


def _shape(node: ir.Node) -> tuple[Kind, tuple[ir.Node, ...], Any]:
    if isinstance(node, ir.Repeat):
        return REPEAT, (node.item,), (node.low, node.high)
    if isinstance(node, ir.Capped):
        return CAPPED, (node.item,), (node.tokens, node.characters)
    return ALT if isinstance(node, ir.Alt) else SEQ, children(node), None


def _derive(part: Part) -> None:
    """Sets `nullable`, `first` and `last` from the parts below. The sets may be too large."""
    kind, parts = part.kind, part.parts
    if kind is TEXT:
        text = part.value
        part.nullable = not text
        if text:
            part.first, part.last = 1 << min(ord(text[0]), 128), 1 << min(ord(text[-1]), 128)
        part.inside = summarize(text)
        if part.first & LOWER_CASE and not text.startswith(("true", "false", "null")):
            part.first |= WORD
    elif kind is CHARS:
        part.first = part.last = part.inside = summarize_ranges(part.value)
        if part.first & LOWER_CASE:
            part.first |= WORD
    elif kind is TOKEN:
        part.first = part.last = part.inside = ANYTHING
    elif kind is SEQ:
        part.nullable = True
        for below in parts:
            part.first |= below.first
            if not below.nullable:
                part.nullable = False
                break
        for below in reversed(parts):
            part.last |= below.last
            if not below.nullable:
                break
    else:
        for below in parts:
            part.nullable |= below.nullable
            part.first |= below.first
            part.last |= below.last
        if kind is REPEAT and part.value[0] == 0:
            part.nullable = True

"""A grammar as a graph in which equal parts are one object, with the facts that writers need.

Rules that are not recursive are inlined, so a part is regular just when no `REF` lies below it.
Nothing here recurses: a grammar may be deeper than Python's stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from grammar_guard.constraints import ir

# A set of characters is summed up in an int: a bit for each ASCII one, and one for all the rest.
NON_ASCII = 1 << 128
EDGE = 1 << 129
"""Stands before the first character of a reply."""
WORD = 1 << 130
"""In `first` and `after`: a lower-case letter, other than the start of true, false or null."""
ANYTHING = (WORD << 1) - 1
LOWER_CASE = ((1 << 26) - 1) << ord("a")


class Kind(Enum):
    TEXT = auto()
    CHARS = auto()
    SEQ = auto()
    ALT = auto()
    REPEAT = auto()
    BOTH = auto()
    LEXEME = auto()
    REF = auto()


TEXT, CHARS, SEQ, ALT, REPEAT, BOTH, LEXEME, REF = Kind


@dataclass(slots=True, eq=False, repr=False)
class Part:
    kind: Kind
    parts: tuple[Part, ...] = ()
    """A `REF` has its rule's body here."""
    value: Any = None
    """The string of a `TEXT`, the ranges of a `CHARS`, the bounds of a `REPEAT`."""
    regular: bool = True
    marked: bool = False
    """Whether it is or holds a `LEXEME`."""
    uses: int = 0
    nullable: bool = False
    first: int = 0
    last: int = 0
    inside: int = 0
    """Every character that it can hold. Only known for a regular part."""
    before: int = 0
    after: int = 0
    """Set, like `before`, by `find_neighbours`."""


def summarize(text: str) -> int:
    bits = 0
    for character in set(text):
        bits |= 1 << min(ord(character), 128)
    return bits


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
        self.reorder()
        if not self.root.regular:
            self._settle_cycles()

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

    def reorder(self) -> None:
        """Brings `order` and `uses` up to date with changes to the parts."""
        self.order = []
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

    def find_neighbours(self, after_root: int, stop: Callable[[Part], bool] | None = None) -> None:
        """Finds what may stand before and after each part, going no lower than a `stop` part."""
        for part in self.order:
            part.before = part.after = 0
        self.root.before, self.root.after = EDGE, after_root
        pending = list(self.order)
        waiting = set(pending)
        while pending:
            part = pending.pop()
            waiting.remove(part)
            if not part.parts or (stop and stop(part)):
                continue
            for below, before, after in _neighbours(part):
                if before & ~below.before or after & ~below.after:
                    below.before |= before
                    below.after |= after
                    if below not in waiting:
                        waiting.add(below)
                        pending.append(below)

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
            elif not isinstance(node, ir.Ref):
                kind, below, value = _shape(node)
                if not ready:
                    stack.append((node, True))
                    stack += [(child, False) for child in below]
                    continue
                part = self.make(kind, tuple([done[id(child)] for child in below]), value)
            elif ready:
                part = done[id(grammar.rules[node.rule])]
                if node.rule in cycles:
                    cycles[node.rule].parts = (part,)
                    part = cycles[node.rule]
                rules[node.rule] = part
            elif node.rule not in rules:
                rules[node.rule] = None
                stack += [(node, True), (grammar.rules[node.rule], False)]
                continue
            else:
                part = rules[node.rule] or cycles.setdefault(node.rule, Part(REF, regular=False))
            done[id(node)] = part
        return done[id(start)]

    def _settle_cycles(self) -> None:
        above: dict[Part, list[Part]] = {part: [] for part in self.order if not part.regular}
        for part in above:
            for below in part.parts:
                if not below.regular:
                    above[below].append(part)
        pending = list(reversed(above))
        waiting = set(pending)
        while pending:
            part = pending.pop()
            waiting.remove(part)
            known = part.nullable, part.first, part.last
            _derive(part)
            if known != (part.nullable, part.first, part.last):
                fresh = [user for user in dict.fromkeys(above[part]) if user not in waiting]
                waiting.update(fresh)
                pending += fresh


def _shape(node: ir.Node) -> tuple[Kind, tuple[ir.Node, ...], Any]:
    match node:
        case ir.Seq():
            return SEQ, node.items, None
        case ir.Alt():
            return ALT, node.options, None
        case ir.Repeat():
            return REPEAT, (node.item,), (node.low, node.high)
        case ir.Lexeme():
            return LEXEME, (node.item,), None
        case ir.Both():
            return BOTH, node.items, None
    raise TypeError(type(node))


def _derive(part: Part) -> None:
    """Sets `nullable`, `first` and `last` from the parts below. The sets may be too large."""
    kind, parts = part.kind, part.parts
    if kind is TEXT:
        text = part.value
        part.nullable = not text
        part.first, part.last = summarize(text[:1]), summarize(text[-1:])
        part.inside = summarize(text)
        if part.first & LOWER_CASE and not text.startswith(("true", "false", "null")):
            part.first |= WORD
    elif kind is CHARS:
        part.first = part.last = part.inside = summarize_ranges(part.value)
        if part.first & LOWER_CASE:
            part.first |= WORD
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


def _neighbours(part: Part) -> Iterator[tuple[Part, int, int]]:
    before, after = part.before, part.after
    if part.kind is SEQ:
        afters = []
        for below in reversed(part.parts):
            afters.append(after)
            after = below.first | after if below.nullable else below.first
        for below in part.parts:
            yield below, before, afters.pop()
            before = below.last | before if below.nullable else below.last
        return
    if part.kind is REPEAT and part.value[1] != 1:
        before, after = before | part.last, after | part.first
    for below in part.parts:
        yield below, before, after

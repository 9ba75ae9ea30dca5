"""Writes a grammar as xgrammar's EBNF, and estimates what compiling that would cost.

For each position in a rule, xgrammar sorts the vocabulary when it compiles. A token that runs past
the rule's end is left over, and is parsed again for every mask. So no rule here ends in the midst
of open text: a choice or a loop is written with what follows it, as a chain of tail calls.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from grammar_guard.engines.graph import (
    ALT,
    ANYTHING,
    BOTH,
    CHARS,
    LEXEME,
    LOWER_CASE,
    REF,
    REPEAT,
    SEQ,
    TEXT,
    Graph,
    Part,
    is_wide,
    summarize,
    summarize_ranges,
)

# Milliseconds of compile time on a vocabulary of 128,000 tokens. Only their ratios matter.
_RULE_MS = 0.04
_BYTE_MS = 0.02
_WORDS_MS = 50.0  # A position that takes any word.
_FOREIGN_MS = 15.0  # One that takes all the tokens outside ASCII.

_MOST_UNROLLED = 128
_MOST_INLINED = 48
_SPACE = summarize(" ")

# xgrammar reuses a rule's masks in other grammars if its lookahead is the same, so there are few.
# Each is a single character: xgrammar may take a longer one as exact, and skip the parse.
_LOOKAHEADS = [" \t\n\r,:]}", ' \t\n\r,:]}{["-0123456789tfn']

_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]")


@dataclass(frozen=True)
class Ebnf:
    source: str
    cost_ms: float


def write_ebnf(graph: Graph, budget_ms: float = math.inf, embedded: bool = False) -> Ebnf | None:
    """None if it would cost more than the budget, or holds a `Both`.

    `embedded` says that other text may follow the grammar's.
    """
    if any(part.kind is BOTH for part in graph.order):
        return None
    graph.find_neighbours(ANYTHING if embedded else 0)
    return _Writer(graph).write(graph.root, budget_ms)


class _Writer:
    """A `tail` is the EBNF of what follows a part in its rule, and `ahead` the rule's lookahead."""

    def __init__(self, graph: Graph) -> None:
        self._called = _choose_calls(graph)
        self._names: dict[object, str] = {}
        self._pending: list[tuple[str, Part, str, str]] = []
        self._lines: list[str] = []
        self._cost = 0.0

    def write(self, root: Part, budget_ms: float) -> Ebnf | None:
        self._add("root", [self._sequence(root, "", _lookahead(root))], "")
        while self._pending and self._cost <= budget_ms:
            name, part, tail, ahead = self._pending.pop()
            self._add(name, self._options(name, part, tail, ahead), ahead)
        return Ebnf("".join(self._lines), self._cost) if self._cost <= budget_ms else None

    def _add(self, name: str, options: list[str], ahead: str) -> None:
        body = " | ".join([option or '""' for option in options]) or name
        self._lines.append(f"{name} ::= {body}{ahead}\n")
        self._cost += _RULE_MS

    def _rule(self, part: Part, tail: str, ahead: str) -> str:
        key = part, tail, ahead
        if key not in self._names:
            self._names[key] = f"r{len(self._names)}"
            self._pending.append((self._names[key], *key))
        return self._names[key]

    def _named(self, options: tuple[str, ...], ahead: str) -> str:
        key = options, ahead
        if key not in self._names:
            self._names[key] = f"r{len(self._names)}"
            self._add(self._names[key], list(options), ahead)
        return self._names[key]

    def _short(self, tail: str, ahead: str) -> str:
        """A tail that is cheap to write many times."""
        return tail if len(tail) <= 8 and " " not in tail else self._named((tail,), ahead)

    def _options(self, name: str, part: Part, tail: str, ahead: str) -> list[str]:
        while part.kind is LEXEME and part.parts[0] not in self._called:
            part = part.parts[0]
        if part.kind is REF:
            return self._choices(part.parts[0], tail, ahead)
        if part.kind is ALT:
            tail = self._short(tail, ahead)
            return [self._sequence(option, tail, ahead) for option in part.parts]
        if part.kind is REPEAT and part.value == (0, None):
            return [tail, *self._choices(part.parts[0], name, ahead, looping=True)]
        return [self._sequence(part, tail, ahead, opened=True)]

    def _choices(self, part: Part, tail: str, ahead: str, looping: bool = False) -> list[str]:
        """Lists a choice's options in the caller's rule. xgrammar takes a short cut through
        `rule ::= class rule | ...`, but does not see it across a second rule."""
        options = part.parts if part.kind is ALT and part not in self._called else (part,)
        return [
            self._class(option, looping) + " " + tail
            if option.kind is CHARS
            else self._sequence(option, tail, ahead)
            for option in options
        ]

    def _sequence(self, top: Part, tail: str, ahead: str, opened: bool = False) -> str:
        """`opened` writes out the top part even if others call it."""
        backwards = [tail] if tail else []
        stack = [top]
        while stack:
            part = stack.pop()
            kind = part.kind
            if part in self._called and not (opened and part is top):
                backwards.append(self._rule(part, "", _lookahead(part)))
            elif kind is TEXT:
                if part.value:
                    backwards.append(self._text(part.value))
            elif kind is CHARS:
                backwards.append(self._class(part))
            elif kind is SEQ or kind is LEXEME:
                stack += part.parts
            else:
                tail = " ".join(reversed(backwards))
                write = self._repeat if kind is REPEAT else self._rule
                backwards = [write(part, tail, ahead)]
        return " ".join(reversed(backwards))

    def _repeat(self, part: Part, tail: str, ahead: str) -> str:
        (item,), (low, high) = part.parts, part.value
        if max(low, high or 0) > _MOST_UNROLLED:
            # xgrammar unrolls this many copies itself, twice over, and counts the rest.
            spent = self._cost
            name = self._named((self._sequence(item, "", ""),), "")
            self._cost += 2 * _MOST_UNROLLED * (self._cost - spent + _RULE_MS)
            return f"{name}{{{low},{'' if high is None else high}}} {tail}"
        if high is None and item.kind is CHARS:
            tail = f"{self._class(item, looping=True)}* {tail}"
        elif high is None:
            loop = part if low == 0 else Part(REPEAT, part.parts, (0, None))
            tail = self._rule(loop, tail, ahead)
        elif high > low:
            end = tail = self._short(tail, ahead)
            for _ in range(high - low):
                key = item, tail, end, ahead
                if key not in self._names:
                    options = (end, *self._choices(item, tail, ahead))
                    self._names[key] = self._named(options, ahead)
                tail = self._names[key]
        for _ in range(low):
            tail = self._sequence(item, tail, ahead)
        return tail

    def _text(self, text: str) -> str:
        self._cost += _BYTE_MS * len(text.encode())
        return '"' + _NEEDS_ESCAPE.sub(lambda found: _escape(ord(found[0])), text) + '"'

    def _class(self, part: Part, looping: bool = False) -> str:
        source, ascii_ms, foreign_ms = _write_class(part.value)
        # In a loop, xgrammar takes ASCII tokens without parsing them.
        self._cost += foreign_ms + (ascii_ms / 10 if looping else ascii_ms)
        return source


def _choose_calls(graph: Graph) -> set[Part]:
    """The parts that get a rule of their own, written once whatever follows them."""
    called = set()
    sizes: dict[Part, int] = {}
    open_ended = set()  # Those that may end with a wide class.
    for part in graph.order:
        kind = part.kind
        if kind is REF:
            called.add(part)
            continue
        size = 1 + (len(part.value) // 16 if kind is TEXT else 0)
        for below in part.parts:
            size += 1 if below in called or below.kind is REF else sizes.get(below, _MOST_INLINED)
        copies = max(part.value[0] + 1, part.value[1] or 0) if kind is REPEAT else 1
        if copies > 1 and size > (_MOST_INLINED if part.parts[0] in open_ended else 3):
            called.add(part.parts[0])
            size = 2
        sizes[part] = size = size * min(copies, _MOST_UNROLLED)
        for below in reversed(part.parts):
            if below in open_ended:
                open_ended.add(part)
            if kind is SEQ and not below.nullable:
                break
        if is_wide(part):
            open_ended.add(part)
        if part in open_ended:
            if part.uses > 1 and size > _MOST_INLINED:
                called.add(part)
        elif size > 4 and (part.uses > 1 or kind is LEXEME or kind is REPEAT):
            called.add(part)
    return called


def _lookahead(part: Part) -> str:
    """Lets xgrammar reject at once most tokens that run past the end of the part."""
    if part.regular and part.inside & (LOWER_CASE | _SPACE):
        for characters, source in _lookaheads():
            if not part.after & ~characters:
                return source
    return ""


@lru_cache(maxsize=1)
def _lookaheads() -> list[tuple[int, str]]:
    return [
        (summarize(characters), f" (=[{''.join(_escape(ord(c)) for c in characters)}])")
        for characters in _LOOKAHEADS
    ]


def _escape(point: int) -> str:
    """xgrammar's `\\x` takes as many digits as it finds; these have a fixed number."""
    if point < 128 and chr(point).isalnum():
        return chr(point)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


@lru_cache(maxsize=256)
def _write_class(ranges: tuple[tuple[int, int], ...]) -> tuple[str, float, float]:
    """The class, and the cost of its ASCII characters and of the others.

    It is never negated, since xgrammar's negation lets in surrogates.
    """
    blocks = [block for low, high in ranges for block in _byte_blocks(low, high)]
    source = "".join(
        _escape(low) if low == high else f"{_escape(low)}-{_escape(high)}" for low, high in blocks
    )
    bits = summarize_ranges(ranges)
    letters = (bits & LOWER_CASE).bit_count() / 26
    ascii_ms = _WORDS_MS * letters**2 * (1 if bits & _SPACE else 0.4) + 0.001 * bits.bit_count()
    foreign = [(low, high) for low, high in blocks if high > 127]
    # Most tokens outside ASCII are in the alphabets before U+0700, or are Chinese or Korean.
    share = sum(min(high + 1, 0x700) - min(low, 0x700) for low, high in foreign) / 0x680
    share += sum(min(high + 1, 0xD800) - min(low, 0xD800) for low, high in foreign) / 0xD800
    return f"[{source}]", _BYTE_MS + ascii_ms, _FOREIGN_MS * share / 2 + 0.15 * len(foreign)


def _byte_blocks(low: int, high: int) -> list[tuple[int, int]]:
    """Cuts a range so that in each block every UTF-8 byte runs over a range of its own.

    Given other ranges, xgrammar 0.2.7 lets in overlong forms and characters outside the range.
    """
    blocks = []
    while low <= high:
        width, top = next(
            (width, top)
            for width, top in enumerate((0x7F, 0x7FF, 0xFFFF, 0x10FFFF), start=1)
            if low <= top
        )
        top = min(top, high)
        # `free` trailing bytes run over all their 64 values.
        free = 0
        while (
            free + 1 < width and low % 64 ** (free + 1) == 0 and low + 64 ** (free + 1) <= top + 1
        ):
            free += 1
        end = (top + 1) // 64**free * 64**free - 1
        if free + 1 < width:
            end = min(end, low | (64 ** (free + 1) - 1))
        blocks.append((low, end))
        low = end + 1
    return blocks

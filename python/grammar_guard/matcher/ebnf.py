"""Writes a grammar as xgrammar's EBNF, and estimates what compiling that would cost.

For each position in a rule, xgrammar sorts the vocabulary when it compiles. A token that runs past
the rule's end is left over, and is parsed again for every mask. So no rule here ends in the midst
of open text: there, a choice or a loop is written with what follows it, as a chain of tail calls.
Every other part gets a rule that stands alone, whose masks xgrammar reuses in later grammars.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from grammar_guard.constraints.build import Ranges
from grammar_guard.matcher.ebnf_text import character_class, literal
from grammar_guard.matcher.graph import (
    ALT,
    ANYTHING,
    BOTH,
    CHARS,
    LEXEME,
    LOWER_CASE,
    NON_ASCII,
    REF,
    REPEAT,
    SEQ,
    TEXT,
    Graph,
    Part,
    ambiguous_repeats,
    has_words,
    is_wide,
    summarize,
    summarize_ranges,
)

# Milliseconds of compile time on a vocabulary of 128,000 tokens. Only their ratios matter.
_RULE_MS = 0.04
_BYTE_MS = 0.04
_WORDS_MS = 50.0  # A position that takes any word.
_FOREIGN_MS = 15.0  # One that takes all the tokens outside ASCII.
# For these two it is the masks that pay.
_LEFT_OVER_MS = 500.0  # A rule that ends in open text.
_AMBIGUOUS_MS = 100.0  # A loop with many parses. With a count, far more of them stay apart.

_MOST_UNROLLED = 128
_MOST_INLINED = 200

_SPACE = summarize(" ")
_AFTER_VALUE = summarize(" \t\n\r,:]}")
_AFTER_SPACE = _AFTER_VALUE | summarize('{["-0123456789tfn')
_JSON_AHEAD = " (=json)"
_JSON_RULE = 'json ::= [ \\t\\n\\r,:\\]}{\\["0-9\\-] | "true" | "false" | "null"\n'


@dataclass(frozen=True)
class Ebnf:
    source: str
    cost_ms: float
    has_cycle: bool


def write_ebnf(graph: Graph, budget_ms: float = math.inf, embedded: bool = False) -> Ebnf | None:
    """None if it would cost more than the budget, or holds a `Both`.

    `embedded` says that other text may follow the grammar's.
    """
    if any(part.kind is BOTH for part in graph.order):
        return None
    graph.find_followers(ANYTHING if embedded else 0)
    return _Writer(graph).write(graph.root, budget_ms)


class _Writer:
    """A `tail` is the EBNF of what follows a part in its rule, and `ahead` the rule's lookahead."""

    def __init__(self, graph: Graph) -> None:
        self._called, self._open_ended = _choose_calls(graph)
        self._names: dict[object, str] = {}
        self._pending: list[tuple[str, Part, str, str]] = []
        self._lines: list[str] = []
        self._has_cycle = not graph.root.regular
        self._cost = sum(
            _AMBIGUOUS_MS * (1 if part.value in ((0, None), (1, None)) else 50)
            for part in ambiguous_repeats(graph)
        )

    def write(self, root: Part, budget_ms: float) -> Ebnf | None:
        self._add("root", [self._sequence(root, "", _lookahead(root))], "")
        while self._pending and self._cost <= budget_ms:
            name, part, tail, ahead = self._pending.pop()
            options = self._options(name, part, tail, ahead)
            if ahead == _JSON_AHEAD and part in self._called:
                # In a rule that is nobody's tail, xgrammar may take the lookahead as exact and
                # skip the parse. That is harmless with one character, but this one is longer.
                options, ahead = [self._named(tuple(options), ahead)], ""
            self._add(name, options, ahead)
        if self._cost > budget_ms:
            return None
        source = "".join(self._lines)
        source += _JSON_RULE if _JSON_AHEAD in source else ""
        return Ebnf(source, self._cost, self._has_cycle)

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
        if part.kind is REF:
            return self._choices(part.parts[0], tail, ahead)
        if part.kind is ALT:
            tail = self._short(tail, ahead)
            return [self._sequence(option, tail, ahead) for option in part.parts]
        if part.kind is REPEAT and part.value == (0, 1):
            tail = self._short(tail, ahead)
            return [tail, *self._choices(part.parts[0], tail, ahead)]
        if part.kind is REPEAT and part.value == (0, None):
            rounds = self._choices(part.parts[0], name, ahead, looping=True)
            self._has_cycle |= not all(option.endswith(f" {name}") for option in rounds)
            return [tail, *rounds]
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
                if part in self._open_ended and part.after:
                    self._cost += _LEFT_OVER_MS
            elif kind is TEXT:
                if part.value:
                    self._cost += _BYTE_MS * len(part.value.encode())
                    backwards.append(literal(part.value))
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
            if item.inside & (_SPACE | LOWER_CASE):
                self._cost += _LEFT_OVER_MS
            return f"{name}{{{low},{'' if high is None else high}}} {tail}"
        if high is None and item.kind is CHARS:
            tail = f"{self._class(item, looping=True)}* {tail}"
        elif high is None:
            tail = self._rule(Part(REPEAT, part.parts, (0, None)), tail, ahead)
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

    def _class(self, part: Part, looping: bool = False) -> str:
        ascii_ms, foreign_ms = _class_cost(part.value)
        # In a loop, xgrammar takes ASCII tokens without parsing them.
        self._cost += foreign_ms + (ascii_ms / 10 if looping else ascii_ms)
        return character_class(part.value)


def _choose_calls(graph: Graph) -> tuple[set[Part], set[Part]]:
    """The parts that get a rule of their own, and those that may end with a wide class."""
    called = set()
    open_ended = set()
    with_tail: set[Part] = set()
    sizes: dict[Part, int] = {}
    for part in graph.order:
        kind = part.kind
        if kind is REF:
            called.add(part)
            continue
        size = 1 + (len(part.value) // 16 if kind is TEXT else 0)
        for below in part.parts:
            size += 1 if below in called or below.kind is REF else sizes.get(below, _MOST_INLINED)
        for below in reversed(part.parts):
            if below in open_ended:
                open_ended.add(part)
            if kind is SEQ and not below.nullable:
                break
        if is_wide(part):
            open_ended.add(part)
        # Words begin with a space or a letter, and would run from this part into the next.
        leads_on = has_words(part.after) and (part.last & _SPACE or part.first & LOWER_CASE)
        most = _MOST_INLINED if leads_on or part in open_ended else 4
        copies = max(part.value[0] + 1, part.value[1] or 0) if kind is REPEAT else 1
        if copies > 1 and size > most:
            called.add(part.parts[0])
            size = 2
        sizes[part] = size = size * min(copies, _MOST_UNROLLED)
        needs_tail = kind is ALT or kind is REPEAT or not with_tail.isdisjoint(part.parts)
        if (part.uses > 1 and size > most) or (needs_tail and most < _MOST_INLINED):
            called.add(part)
        elif needs_tail:
            with_tail.add(part)
    return called, open_ended


def _lookahead(part: Part) -> str:
    """Lets xgrammar reject at once most tokens that run past the end of the part.

    It reuses a rule's masks only with the same lookahead, so JSON's are kept to two.
    """
    if not part.regular or (part.marked and part.kind is not LEXEME):
        return ""
    if part.last & _SPACE and not part.after & ~_AFTER_SPACE:
        return _JSON_AHEAD
    if part.after & NON_ASCII or not (part.last & _SPACE or has_words(part.inside)):
        return ""
    return _one_of(part.after if part.after & ~_AFTER_VALUE else _AFTER_VALUE)


@lru_cache(maxsize=64)
def _one_of(characters: int) -> str:
    ranges = tuple((point, point) for point in range(128) if characters >> point & 1)
    return f" (={character_class(ranges)})"


@lru_cache(maxsize=256)
def _class_cost(ranges: Ranges) -> tuple[float, float]:
    """That of its ASCII characters, and that of the others."""
    bits = summarize_ranges(ranges)
    letters = (bits & LOWER_CASE).bit_count() / 26
    ascii_ms = _WORDS_MS * letters**2 * (1 if bits & _SPACE else 0.4) + 0.001 * bits.bit_count()
    foreign = [(max(low, 128), high + 1) for low, high in ranges if high > 127]
    # Most tokens outside ASCII are in the alphabets before U+0700, or are Chinese or Korean.
    share = sum(min(end, 0x700) - min(low, 0x700) for low, end in foreign) / 0x680
    share += sum(min(end, 0xD800) - min(low, 0xD800) for low, end in foreign) / 0xD800
    return _BYTE_MS + ascii_ms, _FOREIGN_MS * share / 2 + 0.5 * len(foreign)

"""Regular expressions for the numerals in a range."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from grammar_guard.constraints.build import (
    EMPTY,
    NOTHING,
    alt,
    one_of,
    optional,
    repeat,
    seq,
    text,
)
from grammar_guard.constraints.ir import Node

DECIMAL = "0123456789"
HEX = "0123456789abcdef"


@cache
def digit(first: int = 0, last: int = 9, alphabet: str = DECIMAL) -> Node:
    chosen = alphabet[first : last + 1]
    return one_of(chosen + chosen.upper())


def span(low: str, high: str, alphabet: str = DECIMAL) -> Node:
    """The numerals from `low` to `high`, which have one length."""
    top = len(alphabet) - 1
    free = digit(0, top, alphabet)
    if not low.strip(alphabet[0]) and not high.strip(alphabet[-1]):
        return repeat(free, len(low), len(low))
    first, last, rest = alphabet.index(low[0]), alphabet.index(high[0]), len(low) - 1
    if first == last:
        return seq(digit(first, first, alphabet), span(low[1:], high[1:], alphabet))
    least, most, options = alphabet[0] * rest, alphabet[-1] * rest, []
    if low[1:] != least:
        options.append(seq(digit(first, first, alphabet), span(low[1:], most, alphabet)))
        first += 1
    if high[1:] != most:
        options.append(seq(digit(last, last, alphabet), span(least, high[1:], alphabet)))
        last -= 1
    return alt(*options, seq(digit(first, last, alphabet), repeat(free, rest, rest)))


def naturals(low: int, high: int) -> Node:
    """From `low`, zero or more, to `high`, with no leading zero."""
    if low > high:
        return NOTHING
    first, last = str(low), str(high)
    if len(first) == len(last):
        return span(first, last)
    shortest, longest, options = len(first), len(last), []
    if low == 0:
        options.append(text("0"))
    elif low != 10 ** (shortest - 1):
        options.append(span(first, "9" * shortest))
        shortest += 1
    if last.strip("9"):
        options.append(span(str(10 ** (longest - 1)), last))
        longest -= 1
    return alt(*options, seq(digit(1), repeat(digit(), shortest - 1, longest - 1)))


def decimals(low: Fraction, high: Fraction, places: int) -> Node:
    """From `low`, zero or more, to `high`, with or without a point.

    Up to `places` digits follow the point, or those that settle the comparison with a bound.
    """
    scale = 10**places
    first, last = math.ceil(low * scale), math.floor(high * scale)
    if first > last:
        return NOTHING
    (start, least), (stop, most) = divmod(first, scale), divmod(last, scale)
    above = str(least).zfill(places).rstrip("0")
    below = None if most == scale - 1 else str(most).zfill(places).rstrip("0")

    def numerals(whole: Node, lower: str, upper: str | None) -> Node:
        fraction = seq(text("."), _fractions(lower, upper, places))
        return seq(whole, fraction if lower else optional(fraction))

    if start == stop:
        return numerals(text(str(start)), above, below)
    return alt(
        numerals(text(str(start)), above, None) if above else NOTHING,
        numerals(naturals(start + bool(above), stop - (below is not None)), "", None),
        NOTHING if below is None else numerals(text(str(stop)), "", below),
    )


def _fractions(low: str, high: str | None, places: int) -> Node:
    """One or more digits `d` with 0.`low` <= 0.`d` <= 0.`high`. The bounds end in no zero."""
    tail = repeat(digit(), 0, places - 1)
    if high is None:
        return seq(_stems_above(low), tail)
    if not low:
        return alt(seq(_stems_below(high), tail), _beginnings(high, places))

    def after(lead: str, lower: str, upper: str | None) -> Node:
        rest = _fractions(lower, upper, places)
        return seq(text(lead), rest if lower else optional(rest))

    if low[0] == high[0]:
        return after(low[0], low[1:], high[1:])
    return alt(
        after(low[0], low[1:], None),
        seq(digit(int(low[0]) + 1, int(high[0]) - 1), tail),
        after(high[0], "", high[1:]),
    )


def _stems_above(bound: str) -> Node:
    """The shortest runs of digits that are sure to be at least the bound."""
    if not bound:
        return digit()
    significant = bound.lstrip("0")
    node = digit(int(significant[-1]))
    for each in reversed(significant[:-1]):
        node = alt(seq(text(each), node), digit(int(each) + 1))
    zeros = len(bound) - len(significant)
    return alt(seq(text("0" * zeros), node), seq(repeat(text("0"), 0, zeros - 1), digit(1)))


def _stems_below(bound: str) -> Node:
    node = NOTHING
    for each in reversed(bound):
        node = alt(seq(text(each), node), digit(0, int(each) - 1))
    return node


def _beginnings(bound: str, places: int) -> Node:
    """The bound cut short, or padded with zeros."""
    node = repeat(text("0"), 0 if bound else 1, max(places - len(bound), 0))
    for index in reversed(range(len(bound))):
        node = seq(text(bound[index]), node)
        node = alt(node, EMPTY) if index else node
    return node

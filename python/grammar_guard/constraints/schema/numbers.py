"""JSON numbers within bounds. A bound holds for the numeral, and for the double it parses to."""

from __future__ import annotations

import math
import sys
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from grammar_guard import limits
from grammar_guard.constraints.build import NOTHING, alt, one_of, optional, repeat, seq, text
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.digits import decimals, digit, naturals
from grammar_guard.constraints.schema.model import Number
from grammar_guard.constraints.schema.shapes import Bound, Numeric

_LARGEST = Fraction(repr(sys.float_info.max))
_SMALLEST = Fraction("5e-324")
_EXACT_INTEGERS = 2**53
_DOUBLE_DIGITS = 17
_MINUS = text("-")
_E = one_of("eE")


def number_node(shape: Numeric, digits: int) -> Node:
    """Ignores the shape's steps."""
    if shape.values is not None:
        return alt(*(text(s) for value in shape.values for s in spellings(value, shape.integer)))
    if shape.integer:
        return _integers(*integer_range(shape, digits))
    if shape.low is None and shape.high is None:
        return _open_number(digits)
    node = _reals(*real_range(shape), digits)
    stated = [abs(bound.value) for bound in (shape.low, shape.high) if bound]
    if any(isinstance(value, int) and value > _EXACT_INTEGERS for value in stated):
        return alt(node, _integers(*integer_range(shape, digits)))
    return node


def spellings(value: Number, integer: bool) -> list[str]:
    """The usual ways to write a constant, the plainest first."""
    if isinstance(value, int):
        return [str(value)]
    found = []
    if value == int(value) and float(value) == value and value.adjusted() < limits.NUMERAL_DIGITS:
        found.append(str(int(value)))
        if integer:
            return found
    elif value.adjusted() > -limits.NUMERAL_DIGITS and value != int(value):
        found.append(format(value, "f"))
    if Decimal(shortest := repr(float(value))) == value:
        found.append(shortest)
    return [*dict.fromkeys(found)] or [str(value)]


def integer_range(shape: Numeric, digits: int) -> tuple[int, int]:
    """An end that the shape leaves open is closed at `digits` digits."""
    low = shape.low and -_integer_below(_mirrored(shape.low))
    high = shape.high and _integer_below(shape.high)

    def cap(far: int | None, near: int | None) -> int:
        if far is not None and far < 10**limits.NUMERAL_DIGITS:
            return far
        room = 10 * near if near is not None and near >= 10**digits else 10**digits - 1
        return room if far is None else min(far, room)

    return -cap(None if low is None else -low, None if high is None else -high), cap(high, low)


def real_range(shape: Numeric) -> tuple[Fraction, Fraction]:
    low = -_real_below(_mirrored(shape.low)) if shape.low else -_LARGEST
    return low, _real_below(shape.high) if shape.high else _LARGEST


def _mirrored(bound: Bound) -> Bound:
    value = bound.value
    return Bound(-value if isinstance(value, int) else value.copy_negate(), bound.exclusive)


def _integer_below(bound: Bound) -> int:
    readings = [Fraction(bound.value)]
    if isinstance(bound.value, Decimal) and math.isfinite(double := float(bound.value)):
        readings.append(Fraction(double))
    return math.ceil(min(readings)) - 1 if bound.exclusive else math.floor(min(readings))


def _real_below(bound: Bound) -> Fraction:
    exact = Fraction(bound.value)
    if abs(exact) > _LARGEST:
        return min(exact, _LARGEST)
    double = float(exact)
    if not bound.exclusive and not (isinstance(bound.value, int) and double > exact):
        return exact
    below = math.nextafter(double, -math.inf)
    return Fraction(repr(below)) if math.isfinite(below) else -2 * _LARGEST


@lru_cache(maxsize=256)
def _integers(low: int, high: int) -> Node:
    if low == -high and high > 0:
        return alt(text("0"), seq(optional(_MINUS), naturals(1, high)))
    return alt(naturals(max(low, 0), high), seq(_MINUS, naturals(max(-high, 1), -low)))


@lru_cache(maxsize=8)
def _open_number(digits: int) -> Node:
    whole = naturals(0, 10**digits - 1)
    mantissa = seq(whole, optional(seq(text("."), repeat(digit(), 1, digits))))
    modest = alt(
        seq(_MINUS, repeat(digit(), 1, 3)), seq(optional(text("+")), repeat(digit(), 1, 2))
    )
    huge = _scientific(Fraction(10**100), _LARGEST, digits)
    return seq(optional(_MINUS), alt(seq(mantissa, optional(seq(_E, modest))), huge))


@lru_cache(maxsize=256)
def _reals(low: Fraction, high: Fraction, digits: int) -> Node:
    if low > high:
        return NOTHING
    zero = Fraction(0)
    positive = _magnitudes(max(low, zero), high, digits) if high >= 0 else NOTHING
    if low == -high:
        return seq(optional(_MINUS), positive)
    negative = _magnitudes(max(-high, zero), -low, digits) if low < 0 else NOTHING
    return alt(positive, seq(_MINUS, negative))


def _magnitudes(low: Fraction, high: Fraction, digits: int) -> Node:
    # A numeral with no point stays an integer, and is compared with the bound's double exactly.
    first = max(low, Fraction(float(low))) if low > _EXACT_INTEGERS else low
    last = min(high, Fraction(float(high))) if high > _EXACT_INTEGERS else high
    plain = decimals(first, min(last, 10**digits - Fraction(1, 10**digits)), digits)
    return alt(plain, _scientific(max(low, _SMALLEST), high, digits))


def _scientific(low: Fraction, high: Fraction, digits: int) -> Node:
    """One digit from 1 to 9 before the point, and an exponent."""
    if low > high:
        return NOTHING
    places = max(digits, _DOUBLE_DIGITS)
    one, ten = Fraction(1), 10 - Fraction(1, 10**places)
    (least, first), (most, last) = _normalized(low), _normalized(high)

    def numerals(lower: Fraction, upper: Fraction, start: int, stop: int) -> Node:
        return seq(decimals(lower, upper, places), _E, _exponents(start, stop))

    if first == last:
        return numerals(least, most, first, last)
    if low == _SMALLEST:
        lowest, start = seq(digit(5), _E, text("-324")), first + 1
    else:
        start = first + (least > one)
        lowest = numerals(least, ten, first, start - 1)
    return alt(lowest, numerals(one, ten, start, last - 1), numerals(one, most, last, last))


def _normalized(value: Fraction) -> tuple[Fraction, int]:
    exponent = len(str(value.numerator)) - len(str(value.denominator))
    mantissa = value / Fraction(10) ** exponent
    return (mantissa, exponent) if mantissa >= 1 else (mantissa * 10, exponent - 1)


def _exponents(first: int, last: int) -> Node:
    zero = optional(text("0"))
    return alt(
        seq(optional(text("+")), zero, naturals(max(first, 0), last)),
        seq(_MINUS, zero, naturals(max(-last, 1), -first)),
    )

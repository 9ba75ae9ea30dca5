"""`multipleOf` and its negation, as an automaton that tracks a numeral's remainder."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

from grammar_guard import limits
from grammar_guard.constraints.build import (
    EMPTY,
    NOTHING,
    alt,
    is_nothing,
    one_of,
    optional,
    repeat,
    seq,
    text,
)
from grammar_guard.constraints.ir import Alt, Node, Seq
from grammar_guard.constraints.schema.digits import DECIMAL
from grammar_guard.constraints.schema.numbers import integer_range, real_range
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.schema.shapes import Numeric

_EXACT_DIGITS = 15
"""A numeral of this many digits survives being parsed into a double."""
_POINT = text(".")
_ZEROS = repeat(text("0"), 1, limits.TRAILING_ZEROS)
_digit_set = cache(one_of)


class _Form(NamedTuple):
    places: int
    has_point: bool
    needs_fraction: bool


def multiples_node(shape: Numeric, digits: int, rules: Rules) -> Node | None:
    """None where the automaton would be too large."""
    step, avoided = shape.whole_step, shape.not_steps
    if step is None and avoided != (1,):
        if any(each.denominator > 1 for each in avoided):
            return None
        whole = multiples_node(shape.but(step=Fraction(1)), digits, rules)
        broken = multiples_node(shape.but(not_steps=(Fraction(1),)), digits, rules)
        return whole and broken and alt(whole, broken)
    places = _places(step) if step else min(digits, _EXACT_DIGITS - 1)
    if places > _EXACT_DIGITS:
        return None
    low, high = _scaled_range(shape, places, digits)
    # With no step, the one rule is that the numeral is not an integer.
    unit = int(step * 10**places) if step else 1
    skipped = [(each * 10**places).numerator for each in avoided] if step else []

    def is_valid(scaled: int) -> bool:
        return scaled % unit == 0 and all(scaled % each for each in skipped)

    if step and high // unit - low // unit < limits.LISTED_MULTIPLES:
        values = filter(is_valid, range(-(-low // unit) * unit, high + 1, unit))
        return alt(*(_numeral(value, places, shape.integer) for value in values))
    zeros = 0
    while not places and not skipped and unit % 10 == 0:
        unit, zeros = unit // 10, zeros + 1
    low, high = -(-low // 10**zeros), high // 10**zeros
    modulus = math.lcm(unit, *skipped)
    states = modulus // math.gcd(modulus, 10**places)
    room = 10 ** (limits.MULTIPLE_DIGITS + places) - 1
    if states > 2 and digits > limits.MULTIPLE_DIGITS and -room // 10 < high and low < room // 10:
        low, high = low if shape.low else -room, high if shape.high else room
    if states * len(str(max(-low, high))) + modulus * places > limits.MULTIPLE_STATES:
        return None

    form = _Form(places, not (shape.integer or zeros), step is None)

    @cache
    def magnitudes(first: int, last: int) -> Node:
        return seq(_automaton(first, last, form, modulus, is_valid, rules), text("0" * zeros))

    has_zero = step and low <= 0 <= high and is_valid(0)
    return alt(
        magnitudes(max(low, 1), high),
        seq(text("-"), magnitudes(max(-high, 1), -low)),
        _numeral(0, places, shape.integer) if has_zero else NOTHING,
    )


def _places(step: Fraction) -> int:
    return next(places for places in range(10**4) if 10**places % step.denominator == 0)


def _scaled_range(shape: Numeric, places: int, digits: int) -> tuple[int, int]:
    low, high = integer_range(shape, digits)
    if not places:
        return low, high
    scale, (least, most) = 10**places, real_range(shape)
    return (
        max(math.ceil(least * scale), (low - 1) * scale + 1),
        min(math.floor(most * scale), (high + 1) * scale - 1),
    )


def _numeral(scaled: int, places: int, integer: bool) -> Node:
    written = format(Decimal(f"{scaled}e-{places}"), "f")
    whole, _, fraction = written.partition(".")
    fraction = fraction.rstrip("0")
    if integer or (not fraction and len(whole) > _EXACT_DIGITS):
        return text(whole)
    zeros = repeat(text("0"), 0 if fraction else 1, places - len(fraction) + limits.TRAILING_ZEROS)
    point = seq(text(f".{fraction}"), zeros)
    return seq(text(whole), point if fraction else optional(point))


def _automaton(
    low: int, high: int, form: _Form, modulus: int, is_valid: Callable[[int], bool], rules: Rules
) -> Node:
    """The numerals whose value, with the point moved `places` to the right, is in range and valid.

    A state holds the digits read, their remainder, and how they compare with each bound's.
    """
    if low > high:
        return NOTHING
    places = form.places
    least, most = (str(bound).zfill(places + 1) for bound in (low, high))
    shortest, longest = len(least) - places, len(most) - places

    # The point will be moved `places` to the right, so some of the modulus is met in any case.
    whole_modulus = modulus // math.gcd(modulus, 10**places)

    known = rules.states

    def branches(targets: list[Node], first: int = 0) -> Node:
        """The digits from `first` on lead to `targets`. Equal branches are one object."""
        digits: dict[int, str] = {}
        for each, target in zip(DECIMAL[first:], targets, strict=False):
            if not is_nothing(target):
                digits[id(target)] = digits.get(id(target), "") + each
        if not digits:
            return NOTHING
        if (key := tuple(digits.items())) not in known:
            steps = [Seq((_digit_set(d), targets[int(d[0]) - first])) for d in digits.values()]
            known[key] = steps[0] if len(steps) == 1 else Alt(tuple(steps))
        return known[key]

    def state(end: Node, point: Node, digits: Node) -> Node:
        """Equal states share a rule."""
        if (key := (id(end), id(point), id(digits))) not in known:
            known[key] = rules.add(alt(end, seq(_POINT, point), digits))
        return known[key]

    def orders(order: int, bound: str, index: int) -> list[int]:
        """How the digits so far compare with the bound's, after each next digit."""
        if order:
            return [order] * 10
        return [-1] * int(bound[index]) + [0] + [1] * (9 - int(bound[index]))

    @cache
    def whole(count: int, remainder: int, to_low: int, to_high: int, is_zero: bool) -> Node:
        end = point = NOTHING
        targets = []
        at_low, at_high = count == shortest and not to_low, count == longest and not to_high
        if count >= shortest and to_low >= 0 and (count < longest or to_high <= 0):
            room = max(min(places, _EXACT_DIGITS - count), 0)
            after = (0, room, remainder, at_low, at_high, not form.needs_fraction)
            end = ending(*after)
            if form.has_point and count <= _EXACT_DIGITS:
                point = fraction(*after)
        if count < longest and not is_zero:
            lows = orders(to_low if count < shortest else 1, least, count)
            highs = orders(to_high, most, count)
            targets = [
                whole(
                    count + 1,
                    (remainder * 10 + read) % whole_modulus,
                    lows[read],
                    highs[read],
                    not (count or read),
                )
                for read in range(10)
            ]
        return state(end, point, branches(targets))

    def ending(count: int, room: int, remainder: int, at_low: bool, _: bool, done: bool) -> Node:
        short = at_low and least[shortest + count :].strip("0")
        valid = done and not short and is_valid(remainder * 10 ** (places - count))
        return EMPTY if valid else NOTHING

    @cache
    def fraction(
        count: int, room: int, remainder: int, at_low: bool, at_high: bool, done: bool
    ) -> Node:
        """One more digit at least."""
        if count == room:
            end = ending(count, room, remainder, at_low, at_high, done)
            return NOTHING if is_nothing(end) else _ZEROS
        floor = int(least[shortest + count]) if at_low else 0
        ceiling = int(most[longest + count]) if at_high else 9

        targets = [
            after_digit(
                count + 1,
                room,
                (remainder * 10 + read) % modulus,
                at_low and read == floor,
                at_high and read == ceiling,
                done or read > 0,
            )
            for read in range(floor, ceiling + 1)
        ]
        return branches(targets, floor)

    @cache
    def after_digit(*after: Any) -> Node:
        return state(ending(*after), NOTHING, fraction(*after))

    return whole(0, 0, 0, 0, False)

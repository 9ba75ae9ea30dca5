"""A schema as a union of *shapes*. A shape is all the rules for one kind of value, such as strings.

Subschemas are not expanded, but kept as terms (`model.Term`), so a recursive schema is finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, Self, TypeVar

from grammar_guard.constraints.options import UNSTATED, Options, all_phrases
from grammar_guard.constraints.schema.model import Number, Term, joined

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


@dataclass(frozen=True)
class Placed:
    """A pattern or a format, and the schema that states it."""

    text: str
    pointer: str = field(compare=False)
    demanded: bool = field(default=False, compare=False)
    """The value must match it. Otherwise it only sorts values, as in an `if` or a `not`."""


@dataclass(frozen=True)
class Shape:
    typed: bool = False
    """A `type`, `enum` or `const` asks for this kind of value."""
    unlikely: bool = False
    """The schema has keywords, such as `properties`, which suggest another kind."""
    excluded: tuple[tuple[Any, str], ...] = ()
    """Shapes of the same kind that a value must not have, each with the rule that says so."""
    loose: tuple[str, ...] = ()
    """Rules that were left out, so that the shape has more values than its schema."""
    narrow: bool = False
    """The shape lacks some of its schema's values, so that subtracting it is not exact."""

    def but(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, which takes several times as long."""
        shape = object.__new__(type(self))
        shape.__dict__.update(self.__dict__, **changes)
        return shape

    def meet(self, other: Self) -> Self | None:
        """The values of both, or None if there are plainly none."""
        return self.but(
            typed=self.typed or other.typed,
            unlikely=self.unlikely or other.unlikely,
            excluded=self.excluded + other.excluded,
            loose=merged(self.loose, other.loose),
            narrow=self.narrow or other.narrow,
            **self._met(other),
        ).unless_empty()

    def _met(self, other: Any) -> dict[str, Any]:
        return {}

    def unless_empty(self) -> Self | None:
        return self

    def bare(self) -> Self:
        """The same values, without the hints on which of them are worth generating."""
        return self.but(typed=False, unlikely=False)


@dataclass(frozen=True)
class Scalar(Shape):
    values: tuple[Any, ...] | None = None
    """The only values allowed."""

    def _met(self, other: Any) -> dict[str, Any]:
        return {"values": _either(self.values, other.values, _shared)}

    def unless_empty(self) -> Self | None:
        return None if self.values == () else self


@dataclass(frozen=True)
class Word(Scalar):
    """Null, or a boolean."""


class Bound(NamedTuple):
    value: Number
    exclusive: bool


@dataclass(frozen=True)
class Numeric(Scalar):
    low: Bound | None = None
    high: Bound | None = None
    integer: bool = False
    step: Fraction | None = None
    not_steps: tuple[Fraction, ...] = ()
    step_places: tuple[str, ...] = ()

    def _met(self, other: Numeric) -> dict[str, Any]:
        return super()._met(other) | {
            "low": _either(self.low, other.low, max),
            "high": _either(self.high, other.high, _lower),
            "integer": self.integer or other.integer,
            "step": _either(self.step, other.step, common_multiple),
            "not_steps": merged(self.not_steps, other.not_steps),
            "step_places": merged(self.step_places, other.step_places),
        }

    @property
    def whole_step(self) -> Fraction | None:
        """The step, counting that of integers."""
        return _either(self.step, Fraction(1) if self.integer else None, common_multiple)

    def unless_empty(self) -> Self | None:
        if self.values is not None:
            values = tuple(filter(self._allows, self.values))
            return self.but(values=values) if values else None
        if (
            self.not_steps
            and (step := self.whole_step)
            and any(step % s == 0 for s in self.not_steps)
        ):
            return None
        if self.low and self.high and self.low.value >= self.high.value:
            return self.but(values=(self.low.value,)).unless_empty()
        return self

    def _allows(self, value: Number) -> bool:
        low, high, step = self.low, self.high, self.whole_step
        return not (
            (low and (value <= low.value if low.exclusive else value < low.value))
            or (high and (value >= high.value if high.exclusive else value > high.value))
            or (step and Fraction(value) % step)
            or any(Fraction(value) % each == 0 for each in self.not_steps)
        )


@dataclass(frozen=True)
class String(Scalar):
    low: int = 0
    high: int | None = None
    patterns: tuple[Placed, ...] = ()
    formats: tuple[Placed, ...] = ()
    not_patterns: tuple[Placed, ...] = ()
    not_values: tuple[str, ...] = ()
    languages: tuple[Placed, ...] = ()
    """Its `x-grammar`s."""
    quote: bool | None = None
    excludes: frozenset[str] = frozenset()
    """These two are options. They do not make a value invalid to a `not` or an `if`."""

    def under(self, options: Options | String) -> Self:
        """With the options of an enclosing value, or of another schema for this one."""
        excludes = all_phrases(self.excludes, options.excludes)
        return self.but(
            quote=options.quote if self.quote is None else self.quote, excludes=excludes
        )

    def _met(self, other: String) -> dict[str, Any]:
        # Each place that states a format is kept, since a pattern may overrule them all.
        formats = {each.pointer: each for each in (*other.formats, *self.formats)}
        lists = _merged_fields(self, other, ("patterns", "not_patterns", "not_values", "languages"))
        lists |= {
            "quote": _either(self.quote, other.quote, max),
            "excludes": self.under(other).excludes,
        }
        return super()._met(other) | _sizes(self, other) | lists | {"formats": (*formats.values(),)}

    def unless_empty(self) -> Self | None:
        if _no_size(self) or any(each in self.patterns for each in self.not_patterns):
            return None
        if self.values is None:
            return self
        banned, high = set(self.not_values), math.inf if self.high is None else self.high
        values = tuple(v for v in self.values if self.low <= len(v) <= high and v not in banned)
        return self.but(values=values) if values else None

    def bare(self) -> Self:
        patterns, formats = (
            tuple(Placed(each.text, each.pointer) for each in rules)
            for rules in (self.patterns, self.formats)
        )
        return (
            super().bare().but(patterns=patterns, formats=formats, quote=None, excludes=frozenset())
        )


@dataclass(frozen=True)
class Container(Shape):
    options: Options = field(default=UNSTATED, compare=False)
    """Its schema's options. If it states none, those of the enclosing value apply."""

    def _met(self, other: Any) -> dict[str, Any]:
        options = self.options if other.options is UNSTATED else other.options
        if self.options.excludes and self.options is not options:
            options = options.over(self.options)
        return _sizes(self, other) | {"options": options}


class Contains(NamedTuple):
    """From index `start` on, between `low` and `high` items match `term`."""

    term: Term
    low: int
    high: int | None
    place: str
    start: int = 0


@dataclass(frozen=True)
class Array(Container):
    low: int = 0
    high: int | None = None
    prefix: tuple[Term, ...] = ()
    rest: Term = ()
    contains: tuple[Contains, ...] = ()
    unique: str = ""
    """The place of a `uniqueItems`."""
    listed: int = 0
    """The length of the longest `prefixItems`."""
    lists_items: bool = False
    speaks_of_others: bool = False
    evaluated: Term = ()
    """The `contains` schemas whose matches `unevaluatedItems` passes over."""

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def _met(self, other: Array) -> dict[str, Any]:
        length = max(len(self.prefix), len(other.prefix))
        return (
            super()._met(other)
            | _merged_fields(self, other, ("rest", "contains", "evaluated"))
            | {
                "prefix": tuple(joined(self.item(i), other.item(i)) for i in range(length)),
                "unique": self.unique or other.unique,
                "listed": max(self.listed, other.listed),
                "lists_items": self.lists_items or other.lists_items,
                "speaks_of_others": self.speaks_of_others or other.speaks_of_others,
            }
        )

    def unless_empty(self) -> Self | None:
        return None if _no_size(self) or any(map(_no_size, self.contains)) else self

    def bare(self) -> Self:
        shape = super().bare()
        return shape.but(listed=0, lists_items=False, speaks_of_others=False, evaluated=())


class Others(NamedTuple):
    """`term` holds for each key that matches `pattern`, if given, and is not spared."""

    term: Term
    pattern: Placed | None = None
    spared_names: frozenset[str] = frozenset()
    spared_patterns: tuple[Placed, ...] = ()


@dataclass(frozen=True)
class Object(Container):
    low: int = 0
    high: int | None = None
    properties: Mapping[str, Term] = field(default_factory=dict)
    others: tuple[Others, ...] = ()
    required: tuple[str, ...] = ()
    names: Term = ()

    # What the schema declares. It picks the keys that are worth generating, and their order.
    listed: tuple[str, ...] = ()
    """The names in `properties`."""
    mentioned: tuple[str, ...] = ()
    """Names in `required` or under a condition. They come after the listed ones."""
    listed_patterns: tuple[Placed, ...] = ()
    lists_keys: bool = False
    speaks_of_others: bool = False

    # What `unevaluatedProperties` passes over, besides `listed_patterns`.
    evaluated: tuple[str, ...] = ()
    all_evaluated: bool = False

    def _met(self, other: Object) -> dict[str, Any]:
        properties = dict(self.properties)
        for name, term in other.properties.items():
            properties[name] = joined(properties[name], term) if name in properties else term
        lists = ("others", "required", "names", "listed", "mentioned")
        return (
            super()._met(other)
            | _merged_fields(self, other, (*lists, "listed_patterns", "evaluated"))
            | {
                "properties": properties,
                "lists_keys": self.lists_keys or other.lists_keys,
                "speaks_of_others": self.speaks_of_others or other.speaks_of_others,
                "all_evaluated": self.all_evaluated or other.all_evaluated,
            }
        )

    def unless_empty(self) -> Self | None:
        too_many = self.high is not None and len(self.required) > self.high
        return None if too_many or _no_size(self) else self

    def bare(self) -> Self:
        return self.but(
            typed=False,
            unlikely=False,
            listed=(),
            mentioned=(),
            listed_patterns=(),
            lists_keys=False,
            speaks_of_others=False,
            evaluated=(),
            all_evaluated=False,
        )

    @property
    def keys(self) -> tuple[str, ...]:
        """Every key that the shape names, in the order in which they are written."""
        return (*dict.fromkeys((*self.listed, *self.mentioned, *self.required, *self.properties)),)


Union = dict[str, list[Any]]
"""The shapes of each kind. A kind with no entry has no values."""

EVERYTHING: Union = {
    "null": [Word(values=(None,))],
    "boolean": [Word(values=(True, False))],
    "number": [Numeric()],
    "string": [String()],
    "array": [Array()],
    "object": [Object()],
}


def merged(left: tuple[H, ...], right: tuple[H, ...]) -> tuple[H, ...]:
    return (*dict.fromkeys(left + right),) if left and right else left or right


def common_multiple(left: Fraction, right: Fraction) -> Fraction:
    return Fraction(
        math.lcm(left.numerator, right.numerator), math.gcd(left.denominator, right.denominator)
    )


def _either(left: T | None, right: T | None, combine: Callable[[T, T], T]) -> T | None:
    if left is None or right is None:
        return right if left is None else left
    return combine(left, right)


def _shared(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(filter(set(right).__contains__, left))


def _lower(left: Bound, right: Bound) -> Bound:
    return min(left, right, key=lambda bound: (bound.value, not bound.exclusive))


def _sizes(left: Any, right: Any) -> dict[str, Any]:
    return {"low": max(left.low, right.low), "high": _either(left.high, right.high, min)}


def _no_size(sized: Any) -> bool:
    return sized.high is not None and sized.high < sized.low


def _merged_fields(left: Shape, right: Shape, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: merged(getattr(left, name), getattr(right, name)) for name in names}

"""The normal form of a constraint: a context-free grammar over Unicode scalar values.

Regexes, GBNF, Lark, JSON schemas and structural tags are all read into it. The automaton's table
and xgrammar's EBNF are written from it, so the choice of engine cannot change its meaning.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


class Compound:
    """A node with children. `survey.py` caches its size and depth here, to measure it only once."""

    __slots__ = ("findings",)


@dataclass(frozen=True, slots=True)
class Text:
    """Exactly this string, which may be empty."""

    value: str


@dataclass(frozen=True, slots=True)
class Chars:
    """One character from inclusive ranges: sorted, disjoint, and free of surrogates."""

    ranges: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Seq(Compound):
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Alt(Compound):
    """Any one of the options. With none, it matches nothing."""

    options: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Repeat(Compound):
    item: Node
    low: int
    high: int | None


@dataclass(frozen=True, slots=True)
class Ref:
    """A rule, by its index in `Grammar.rules`. Users' names never reach an engine."""

    rule: int


@dataclass(frozen=True, slots=True)
class Both(Compound):
    """The strings that every item matches. No item holds a `Ref` or a `Token`."""

    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Token:
    """One token of the model, matched by its id and not by its text.

    It is any token that has one of the `names` as its whole spelling, or its id in one of the
    inclusive `ranges`. With `negated` it is any other text token, or any other control token that
    the grammar names elsewhere.
    """

    names: tuple[str, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ()
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Scanned:
    """Text whose rules would take too many nodes. The automaton follows it through an index."""

    excluded: frozenset[str] = frozenset()
    """Phrases that it does not hold."""
    quotes: bool = False
    """Whether it is a stretch of the request's prompt. It is then in no `Both` or `Unique`."""
    low: int = 0
    high: int | None = None
    """Bounds on its characters."""
    chunks: tuple[str, ...] = ()
    """If there are any, it is an unbroken run of them, and has none of the rules above."""
    is_json: bool = False
    """Whether it is written as the content of a JSON string, with any escapes."""


Role = Literal["ordered", "skippable", "required", "optional", "repeated", "trailing"]
"""How often an item of `Members` comes, and where.

- `ordered`: once, in the listed order among the ordered and skippable items.
- `skippable`: the same, or not at all.
- `required`: once, anywhere.
- `optional`: the same, or not at all.
- `repeated`: any number of times, anywhere.
- `trailing`: any number of times, after every item of another role.
"""


@dataclass(frozen=True, slots=True)
class Members(Compound):
    """From `low`, at least 1, to `high` items joined by `separator`: the members of an object.

    No item matches the empty text, and the separator matches some text.
    """

    items: tuple[Node, ...]
    roles: tuple[Role, ...]
    separator: Node
    low: int
    high: int | None
    taken: tuple[str, ...] = ()
    """Strings, decoded, that no `Unique` item may have as its value."""


@dataclass(frozen=True, slots=True)
class Unique(Compound):
    """An item of `Members`: a JSON scalar that no other such item has had, and then `rest`.

    Scalars are compared as values: `1` equals `1.0`, and a string is the same whatever its escapes.
    `value` does not recurse, and has enough values for the `low` of the `Members`.
    """

    value: Node
    rest: Node


@dataclass(frozen=True, slots=True)
class Capped(Compound):
    """The item, which must end as soon as it can once it has taken so many tokens or characters.

    Only xgrammar runs a cap on characters.
    """

    item: Node
    tokens: int | None
    characters: int | None


Node = Text | Chars | Token | Scanned | Seq | Alt | Repeat | Ref | Both | Members | Unique | Capped


@dataclass(frozen=True, slots=True)
class Grammar:
    """Rule 0 is the root."""

    rules: tuple[Node, ...]

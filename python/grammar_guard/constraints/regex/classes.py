"""Which characters one item of a regex matches, where Python and other dialects may disagree."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from re import _compiler, _parser  # type: ignore[attr-defined]
from re import _constants as op  # type: ignore[attr-defined]
from typing import Any

from grammar_guard.constraints.build import (
    ALL,
    Ranges,
    complement,
    intersect,
    ranges_of,
    subtract,
    union,
)
from grammar_guard.constraints.regex.unicode import cased_characters, python_class, unicode_property

_ESCAPES = {
    op.CATEGORY_DIGIT: r"\d",
    op.CATEGORY_NOT_DIGIT: r"\D",
    op.CATEGORY_SPACE: r"\s",
    op.CATEGORY_NOT_SPACE: r"\S",
    op.CATEGORY_WORD: r"\w",
    op.CATEGORY_NOT_WORD: r"\W",
}
_DIGITS = ranges_of("0123456789")
_ASCII_WORD = union(_DIGITS, [(65, 90), (95, 95), (97, 122)])
_ECMA_SPACE = union(
    ranges_of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"), [(0x2000, 0x200A)]
)


@dataclass(frozen=True)
class Dialect:
    """A regex dialect that applies beside Python's. A reply must match in both."""

    classes: tuple[tuple[str, Ranges], ...] = ()
    line_ends: str = "\n"
    unfolded: str = ""
    """Characters with no other case, whatever Python says."""
    searches: bool = False
    """Whether a match may lie anywhere in the text, and `$` is only its very end."""


_PYTHON = Dialect()
REGEX = Dialect(classes=((r"\d", _DIGITS),))
PATTERN = Dialect(
    classes=((r"\d", _DIGITS), (r"\w", _ASCII_WORD), (r"\s", _ECMA_SPACE)),
    line_ends="\n\r\u2028\u2029",
    unfolded="İı",
    searches=True,
)


@lru_cache(maxsize=1024)
def matched_by(code: Any, argument: Any, flags: int, dialect: Dialect, wide: bool) -> Ranges:
    """What both dialects match or, if `wide`, what either does."""
    readings = [_reading(code, argument, flags, each) for each in (_PYTHON, dialect)]
    return union(*readings) if wide else reduce(intersect, readings)


@cache
def word_characters(ascii_only: bool, dialect: Dialect, wide: bool) -> Ranges:
    r"""What counts as a word's character for `\b`. Rust counts combining marks too."""
    python = python_class(r"\w", ascii_only)
    if not dialect.searches:
        return python
    return union(python, unicode_property("Word") or ()) if wide else _ASCII_WORD


def _reading(code: Any, argument: Any, flags: int, dialect: Dialect) -> Ranges:
    if code is op.ANY:
        return ALL if flags & re.DOTALL else complement(ranges_of(dialect.line_ends))
    items = argument if code is op.IN else ((op.LITERAL, argument),)
    listed = tuple(item for item in items if item[0] in (op.LITERAL, op.RANGE))
    ranges = union((value, value) if kind is op.LITERAL else value for kind, value in listed)
    if flags & re.IGNORECASE and listed:
        folded = _folded((op.IN, listed) if code is op.IN else listed[0], ranges, flags)
        ranges = subtract(folded, subtract(ranges_of(dialect.unfolded), ranges))
    escapes = (_ESCAPES[value] for kind, value in items if kind is op.CATEGORY)
    ranges = union(ranges, *(_class(escape, flags, dialect) for escape in escapes))
    return complement(ranges) if code is op.NOT_LITERAL or items[0][0] is op.NEGATE else ranges


def _class(escape: str, flags: int, dialect: Dialect) -> Ranges:
    if escape.isupper():
        return complement(_class(escape.lower(), flags, dialect))
    return dict(dialect.classes).get(escape) or python_class(escape, bool(flags & re.ASCII))


@lru_cache(maxsize=16)
def _folded(item: Any, plain: Ranges, flags: int) -> Ranges:
    """Python's case folding has many special cases, so its own matcher is asked."""
    if not intersect(plain, _cased()):
        return plain
    mode = re.IGNORECASE | (re.ASCII if flags & re.ASCII else re.UNICODE)
    matcher = _compiler.compile(_parser.SubPattern(_parser.State(), [item]), mode)
    return union(subtract(plain, _cased()), ranges_of(matcher.findall(cased_characters())))


@cache
def _cased() -> Ranges:
    return ranges_of(cased_characters())

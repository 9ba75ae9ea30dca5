"""Unicode character classes, computed by running `re` and `regex` over every code point."""

from __future__ import annotations

import re
import sys
import unicodedata
from functools import cache, lru_cache

import numpy as np
import regex

from grammar_guard.constraints.build import Ranges, ranges_of, subtract, union

_CASES_END = 0x20000
_LETTERS_END = 0x40000
"""The later planes are unassigned, or hold only tags, selectors and private characters."""


@cache
def python_class(escape: str, ascii_only: bool = False) -> Ranges:
    r"""What `\d`, `\w` or `\s` means to this interpreter."""
    return _runs(re.compile(f"{escape}+", re.ASCII if ascii_only else re.UNICODE), _LETTERS_END)


@lru_cache(maxsize=256)
def unicode_property(name: str) -> Ranges | None:
    r"""What `\p{name}` means, or None if there is no such property."""
    if not re.fullmatch(r"[\w &=:.-]{1,64}", name, re.ASCII):
        return None
    try:
        return _runs(regex.compile(rf"\p{{{name}}}+"))
    except (regex.error, OverflowError):
        return None


@cache
def recent_characters() -> Ranges:
    """Those that the `regex` package knows and this interpreter does not. Validators differ."""
    assigned = subtract(_runs(regex.compile(r"[^\p{Cn}\p{Co}]+")), python_class(r"\w"))
    characters = (chr(code) for low, high in assigned for code in range(low, high + 1))
    return ranges_of(c for c in characters if unicodedata.category(c) == "Cn")


@cache
def cased_characters() -> str:
    """Every character that ignoring case can affect."""
    letters = _characters(_CASES_END)
    blocks = (letters[start : start + 256] for start in range(0, len(letters), 256))
    mixed = (block for block in blocks if block.lower() != block or block.upper() != block)
    return "".join(c for block in mixed for c in block if c.lower() != c or c.upper() != c)


def _runs(pattern: re.Pattern[str], end: int = sys.maxunicode + 1) -> Ranges:
    return union((run.start(), run.end() - 1) for run in pattern.finditer(_characters(end)))


def _characters(end: int) -> str:
    return np.arange(end, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")

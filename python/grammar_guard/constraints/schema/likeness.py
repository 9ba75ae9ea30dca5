"""Finds the name that was meant, for a "did you mean"."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_COMPARED = 64
"""Characters of a name."""


def closest(name: str, names: Iterable[str], likeness: float = 0.8) -> str | None:
    """Case and punctuation are ignored. `likeness` is difflib's ratio."""
    by_letters = {letters_of(each): each for each in sorted(names)}
    if not (letters := letters_of(name)):
        return None
    close = difflib.get_close_matches(letters, by_letters, 1, likeness)
    # Two letters that change places make a short word look less alike than it is.
    close = close or [key for key in by_letters if len(key) > 3 and sorted(key) == sorted(letters)]
    return by_letters[close[0]] if close else None


def letters_of(name: str) -> str:
    return "".join(filter(str.isalnum, name[:_COMPARED].casefold()))

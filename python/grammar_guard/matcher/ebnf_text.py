"""Literals and classes in xgrammar's EBNF."""

from __future__ import annotations

import re
from functools import lru_cache

from grammar_guard.constraints.build import Ranges

_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]")


def literal(text: str) -> str:
    return '"' + _NEEDS_ESCAPE.sub(lambda found: _escape(ord(found[0])), text) + '"'


@lru_cache(maxsize=256)
def character_class(ranges: Ranges) -> str:
    """It is never negated, since xgrammar's negation lets in surrogates."""
    blocks = [block for low, high in ranges for block in _byte_blocks(low, high)]
    spans = (_escape(low) + ("" if low == high else "-" + _escape(high)) for low, high in blocks)
    return f"[{''.join(spans)}]"


def _escape(point: int) -> str:
    """xgrammar's `\\x` takes as many digits as it finds; these have a fixed number."""
    if point < 128 and chr(point).isalnum():
        return chr(point)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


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

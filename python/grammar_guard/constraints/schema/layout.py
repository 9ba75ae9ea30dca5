"""JSON's punctuation, with the whitespace that the server allows around it."""

from __future__ import annotations

from functools import lru_cache

from grammar_guard.constraints.build import EMPTY, one_of, optional, repeat, seq, text
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.options import Options
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.settings import Settings


def longest_whitespace(style: JsonStyle, settings: Settings) -> int:
    return settings.max_whitespace if style.max_whitespace is None else style.max_whitespace


class Layout:
    """Each gap between tokens has one run of whitespace, so that no two runs add up."""

    def __init__(
        self, style: JsonStyle, settings: Settings, options: Options, rules: Rules
    ) -> None:
        longest = options.max_whitespace
        self.space = _run(longest_whitespace(style, settings) if longest is None else longest)
        """Whitespace outside JSON, where what follows may be whitespace too."""
        if longest == 0 or (style.any_whitespace and options.any_whitespace is not False):
            self._gap = rules.shared(self.space)
            self.comma = seq(self._gap, text(","), self._gap)
            self.colon = seq(self._gap, text(":"), self._gap)
        else:
            self._gap, self.comma, self.colon = EMPTY, text(", "), text(": ")

    def enclosed(self, brackets: str, content: Node, may_be_empty: bool) -> Node:
        inside = seq(content, self._gap)
        inside = optional(inside) if may_be_empty else inside
        return seq(text(brackets[0]), self._gap, inside, text(brackets[1]))


@lru_cache(maxsize=16)
def _run(longest: int) -> Node:
    return repeat(one_of(" \t\n\r"), 0, longest)


def series(item: Node, separator: Node, low: int, high: int | None) -> Node:
    """From `low`, and at least one, to `high` items."""
    more = repeat(seq(separator, item), max(low - 1, 0), None if high is None else high - 1)
    return seq(item, more)

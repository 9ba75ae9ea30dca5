"""A terminal as one regex. Lookaround and laziness then reach across its parts, as in Lark."""

from __future__ import annotations

from typing import Any

from lark import Tree

from grammar_guard.constraints.lark.leaves import Pattern, Substring, read_leaf
from grammar_guard.constraints.lark.loading import Definitions
from grammar_guard.constraints.lark.spelling import ForLLGuidance, Spelling
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.places import Malformed, excerpt
from grammar_guard.errors import over_limit
from grammar_guard.settings import Settings

_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}


def counts(tree: Any) -> tuple[int, int | None]:
    """The minimum and maximum of a repeat, or of `[ ]`."""
    if tree.data == "maybe":
        return 0, 1
    _, operator, *numbers = tree.children
    if operator in _COUNTS:
        return _COUNTS[operator]
    low, high = map(int, numbers)
    return low, None if high < 0 else high


class Regexes:
    def __init__(self, spelling: Spelling, definitions: Definitions, settings: Settings) -> None:
        self._spelling = spelling
        self._definitions = definitions
        self._settings = settings
        self._known: dict[str, str | None] = {}
        self._open: dict[str, None] = {}

    def of(self, tree: Any) -> str | None:
        """None if it holds a rule, or a leaf that is not a regex."""
        if not isinstance(tree, Tree):
            return self.of_name(tree.name)
        is_repeat = tree.data in ("expr", "maybe")
        found = [self.of(child) for child in (tree.children[:1] if is_repeat else tree.children)]
        parts = [part for part in found if part is not None]
        if len(parts) < len(found):
            return None
        if sum(map(len, parts)) > self._settings.max_grammar_nodes:
            raise too_large(self._settings)
        if is_repeat:
            low, high = counts(tree)
            return f"(?:{parts[0]}){{{low},{'' if high is None else high}}}"
        if tree.data == "expansion" or len(parts) == 1:
            return "".join(parts)
        return f"(?:{'|'.join(parts)})"

    def of_name(self, name: str) -> str | None:
        inside = self._definitions.symbol(next(reversed(self._open))) if self._open else None
        if name in self._spelling.leaves:
            leaf, position = self._spelling.leaves[name]
            if inside and not isinstance(leaf, Pattern | Substring):
                raise Malformed("a terminal holds only strings, regexes and terminals", position)
            return leaf.regex if isinstance(leaf, Pattern) else None
        symbol = self._definitions.symbol(name)
        if not symbol.is_terminal:
            if inside:
                cause = f'terminal "{excerpt(inside.name)}" holds the rule "{excerpt(symbol.name)}"'
                raise Malformed(cause, inside.position)
            return None
        if name in self._open:
            raise Malformed(f'terminal "{excerpt(symbol.name)}" holds itself', symbol.position)
        if name not in self._known:
            if len(self._open) > self._settings.max_ref_depth:
                what = "the grammar has too long a chain of terminals"
                raise over_limit(what, "max_ref_depth", self._settings.max_ref_depth)
            self._open[name] = None
            tree = self._definitions.tree(name)
            self._known[name] = "(?!)" if tree is None else self.of(tree)
            del self._open[name]
        return self._known[name]

    def of_lazy_rule(self, name: str) -> str | None:
        """The body and the marker of a rule with `lazy`, `suffix` or `stop`."""
        symbol = self._definitions.symbol(name)
        marker = symbol.attributes.get("suffix", symbol.attributes.get("stop"))
        if marker is None and "lazy" not in symbol.attributes:
            return None
        if marker == '""':
            raise ForLLGuidance  # It stands for the end token.
        tree = self._definitions.tree(name)
        body = None if tree is None else self.of(tree)
        if marker is None:
            return body
        leaf = read_leaf(marker, symbol.position) if marker.startswith(('"', "/")) else None
        ours = self._spelling.name_of(marker)
        end = leaf.regex if isinstance(leaf, Pattern) else ours and self.of_name(ours)
        if body is None or end is None:
            cause = "suffix and stop need a body and a marker that are strings or terminals"
            raise Malformed(cause, symbol.position)
        return body + end

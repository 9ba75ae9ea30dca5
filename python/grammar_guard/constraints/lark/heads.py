"""Finds the pattern for tool calls, `start: call* TEXT`.

A call begins with its *head*: free text up to a trigger. Once a head has matched, the call must
follow, so neither the last text nor another head may take the trigger for more free text.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from lark import Tree

from grammar_guard.constraints.ir import Token
from grammar_guard.constraints.lark.loading import Definitions, items_of
from grammar_guard.constraints.lark.spelling import Spelling
from grammar_guard.constraints.lark.terminals import Regexes


class Heads:
    def __init__(self, spelling: Spelling, definitions: Definitions, regexes: Regexes) -> None:
        self._leaves = spelling.leaves
        self._definitions = definitions
        self._regexes = regexes

    def rivals(self, start: str, is_any_text: Callable[[Any], bool]) -> dict[str, str]:
        """For the name of each such free text, the regex of all the heads that compete with it."""
        rivals = {}
        for loop, tail in pairwise(items_of(self._definitions.tree(start))):
            if isinstance(loop, Tree) and is_any_text(tail):
                heads = list(self._under(loop, set()))
                for name in [tail.name, *(name for name, _ in heads)] if heads else ():
                    rivals[name] = "|".join(source for _, source in heads)
        return rivals

    def before_token(self, tree: Any) -> tuple[str, str | None] | None:
        """If it begins with text and a token: the text's name, and a regex for the two.

        A token that is given by its id has no regex.
        """
        first, second, *_ = [*items_of(tree), None, None]
        if first is None or second is None or isinstance(first, Tree) or isinstance(second, Tree):
            return None
        token = self._leaves.get(second.name, (None,))[0]
        if not isinstance(token, Token) or (source := self._regexes.of(first)) is None:
            return None
        return first.name, source + re.escape(token.names[0]) if token.names else None

    def _under(self, tree: Any, seen: set[str]) -> Iterator[tuple[str, str]]:
        """The heads that a match can begin with: the name of the free text, and the regex."""
        if isinstance(tree, Tree):
            if tree.data == "expansion" and (head := self.before_token(tree)):
                if head[1] is not None:
                    yield head[0], head[1]
                return
            for child in tree.children if tree.data == "expansions" else tree.children[:1]:
                yield from self._under(child, seen)
        elif tree is not None and tree.name not in seen and tree.name not in self._leaves:
            seen.add(tree.name)
            if (source := self._regexes.of_lazy_rule(tree.name)) is not None:
                yield tree.name, source
            elif not self._definitions.symbol(tree.name).is_terminal:
                yield from self._under(self._definitions.tree(tree.name), seen)

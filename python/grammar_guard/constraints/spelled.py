"""Finds the control tokens whose text, a *word*, a grammar spells out.

A word is spelt out by one literal, or by literals and alternatives that follow each other, as
`<|en|>` is in Whisper's `<\\|(en|fr)\\|>`. A repeat or a wide class that merely allows it is not
enough.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from grammar_guard import limits
from grammar_guard.constraints.ir import Alt, Chars, Grammar, Node, Ref, Repeat, Seq, Text
from grammar_guard.constraints.walk import postorder

Starts = frozenset[str]
"""The starts of words, short of the whole, with which the text so far may end."""

_NONE: Starts = frozenset()


class Words:
    def __init__(self, words: Iterable[str]) -> None:
        self._whole = frozenset(words)
        self._starts = frozenset(word[:n] for word in self._whole for n in range(1, len(word)))
        firsts = "".join({re.escape(word[0]) for word in self._whole if word})
        self._first = re.compile(f"[{firsts}]" if firsts else "(?!)")

    def spelled_in(self, literals: Iterable[str], grammar: Grammar | None = None) -> set[str]:
        """`literals` must include the grammar's."""
        found: set[str] = set()
        unfinished = [self.read(_NONE, text, found) for text in literals]
        if grammar is not None and any(unfinished):  # A word may run from one node into another.
            search = _Search(self, grammar, found)
            for node in postorder(*grammar.rules):
                search.after(node, _NONE)
        return found

    def read(self, starts: Starts, text: str, found: set[str]) -> Starts:
        """Goes on over a literal, and adds the words that end in it to `found`."""
        begun = [(start, 0) for start in starts]
        begun += [("", first.start()) for first in self._first.finditer(text)]
        left = set()
        for start, place in begun:
            for index in range(place, len(text)):
                start += text[index]
                if start in self._whole:
                    found.add(start)
                if start not in self._starts:
                    break
            else:
                left.add(start)
        return frozenset(left)


class _Search:
    def __init__(self, words: Words, grammar: Grammar, found: set[str]) -> None:
        self._found = found
        self._words, self._rules = words, grammar.rules
        self._known: dict[tuple[int, Starts], Starts] = {}

    def after(self, node: Node, starts: Starts, depth: int = 0) -> Starts:
        key = id(node), starts
        if key not in self._known and depth < limits.SPELLING_DEPTH:
            self._known[key] = _NONE  # For a rule that leads back to itself.
            self._known[key] = self._step(node, starts, depth + 1)
        return self._known.get(key, _NONE)

    def _step(self, node: Node, starts: Starts, depth: int) -> Starts:
        if isinstance(node, Text):
            return self._words.read(starts, node.value, self._found)
        if isinstance(node, Ref):
            return self.after(self._rules[node.rule], starts, depth)
        if isinstance(node, Seq):
            for item in node.items:
                starts = self.after(item, starts, depth)
            return starts
        if isinstance(node, Alt):
            return _NONE.union(*[self.after(option, starts, depth) for option in node.options])
        if isinstance(node, Repeat) and (node.low, node.high) == (0, 1):
            return starts | self.after(node.item, starts, depth)
        if isinstance(node, Chars) and starts:  # `(a|b)` is read as a class.
            codes = [range(low, high + 1) for low, high in node.ranges]
            if sum(map(len, codes)) <= limits.SPELLING_CLASS:
                chars = (chr(code) for each in codes for code in each)
                return _NONE.union(*[self._words.read(starts, c, self._found) for c in chars])
        return _NONE

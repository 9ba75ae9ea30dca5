"""From Python's parse tree to a node in which each `Ref` stands for a lookaround.

Anchors and word boundaries become lookaround too. Inside a negative one each approximation is
reversed: a class takes its widest meaning, and inexact syntax matches less, not more.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from re import _constants as op  # type: ignore[attr-defined]
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints import walk
from grammar_guard.constraints.automata.lookaround import Look
from grammar_guard.constraints.build import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    NOTHING,
    alt,
    chars,
    complement,
    ranges_of,
    repeat,
    seq,
    text,
)
from grammar_guard.constraints.ir import Alt, Chars, Node, Ref, Repeat, Seq, Text
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.regex.classes import Dialect, matched_by, word_characters
from grammar_guard.settings import Settings

START, END = Ref(0), Ref(1)

_ONE_CHARACTER = (op.LITERAL, op.NOT_LITERAL, op.IN, op.ANY)
_NOT_NEWLINE = chars(complement(ranges_of("\n")))
_EMPTY_HAS_NON_BOUNDARY = re.fullmatch(r"\B", "") is not None


@dataclass(frozen=True)
class _Scope:
    flags: int
    negated: bool = False
    captured: Mapping[int, str] = field(default_factory=dict)
    """Groups whose text is known here, because each case is written out."""
    cases: int = 1


class Translator:
    def __init__(self, dialect: Dialect, settings: Settings) -> None:
        self.looks = {START.rule: Look(ANY_CHAR, True, True), END.rule: Look(ANY_CHAR, False, True)}
        self.inexact: dict[str, None] = {}
        """The kinds of syntax for which the node is only a superset."""
        self._dialect = dialect
        self._settings = settings
        self._items_left = settings.max_grammar_nodes
        self._sets: dict[Any, Node] = {}
        self._shared_looks: dict[tuple[int, bool, bool], Ref] = {}
        self._groups: dict[int, tuple[Any, int]] = {}
        self._guesses: dict[int, Node] = {}
        self._referenced: set[int] = set()
        self._has_scoped_flags = False

    def translate(self, tree: Any, negated: bool = False) -> Node:
        scope = _Scope(tree.state.flags, negated)
        node = self._sequence(tree, scope)
        if self._referenced:
            # Only now is it known which groups are worth writing out case by case.
            self.inexact.clear()
            node = self._sequence(tree, scope)
        return node

    def _sequence(self, items: Sequence[Any], scope: _Scope) -> Node:
        folding = scope.flags & re.IGNORECASE
        nodes = []
        letters: list[str] = []
        for index, (code, argument) in enumerate(items):
            if code is op.LITERAL and not folding:
                letters.append(chr(argument))
                continue
            if letters:
                nodes.append(text("".join(letters)))
                letters.clear()
            nodes.append(self._item(code, argument, scope))
            if code is op.SUBPATTERN and argument[0] in self._referenced:
                values = few_strings(nodes[-1], limits.BACKREFERENCE_CASES // scope.cases)
                if values:
                    inner = replace(scope, cases=scope.cases * max(2, len(values)))
                    rest = items[index + 1 :]
                    nodes[-1] = alt(*[self._case(argument[0], v, rest, inner) for v in values])
                    break
        return seq(*nodes, text("".join(letters)))

    def _case(self, group: int, value: str, rest: Sequence[Any], scope: _Scope) -> Node:
        known = replace(scope, captured={**scope.captured, group: value})
        return seq(text(value), self._sequence(rest, known))

    def _item(self, code: Any, argument: Any, scope: _Scope) -> Node:
        self._items_left -= 1
        if self._items_left < 0:
            raise too_large(self._settings)
        if code in _ONE_CHARACTER:
            argument = tuple(argument) if code is op.IN else argument
            key = (code, argument, scope.flags, self._dialect, scope.negated)
            if key not in self._sets:
                self._sets[key] = chars(matched_by(*key))
            return self._sets[key]
        if code is op.BRANCH:
            return alt(*[self._sequence(option, scope) for option in argument[1]])
        if code is op.SUBPATTERN:
            return self._group(argument, scope)
        if code in (op.MAX_REPEAT, op.MIN_REPEAT, op.POSSESSIVE_REPEAT):
            return self._repeat(code is op.POSSESSIVE_REPEAT, argument, scope)
        if code is op.AT:
            return self._anchor(argument, scope)
        if code in (op.ASSERT, op.ASSERT_NOT):
            negated = code is op.ASSERT_NOT
            body = self._sequence(argument[1], replace(scope, negated=scope.negated != negated))
            return self._look(body, argument[0] < 0, negated)
        if code is op.GROUPREF:
            return self._backreference(argument, scope)
        if code is op.GROUPREF_EXISTS:
            branches = [self._sequence(branch or (), scope) for branch in argument[1:]]
            return self._roughly("conditional group", alt(*branches), scope)
        if code is op.ATOMIC_GROUP:
            if len(argument) == 1 and argument[0][0] is op.MAX_REPEAT:
                return self._repeat(True, argument[0][1], scope)
            return self._roughly("atomic group", self._sequence(argument, scope), scope)
        assert code is op.FAILURE, code
        return NOTHING

    def _roughly(self, kind: str, superset: Node, scope: _Scope) -> Node:
        self.inexact[kind] = None
        return NOTHING if scope.negated else superset

    def _group(self, argument: Any, scope: _Scope) -> Node:
        number, on, off, body = argument
        kept = (
            scope.flags & ~(re.ASCII | re.UNICODE) if on & (re.ASCII | re.UNICODE) else scope.flags
        )
        flags = (kept | on) & ~off
        self._has_scoped_flags |= bool(on or off)
        if number is not None:
            self._groups[number] = (body, flags)
        return self._sequence(body, replace(scope, flags=flags) if on or off else scope)

    def _repeat(self, possessive: bool, argument: Any, scope: _Scope) -> Node:
        low, most, body = argument
        high = None if most == op.MAXREPEAT else most
        item = self._sequence(body, scope)
        if not possessive:
            return repeat(item, low, high)
        if len(body) != 1 or body[0][0] not in _ONE_CHARACTER:
            return self._roughly("possessive repeat", repeat(item, low, high), scope)
        stop = self._look(
            self._sequence(body, replace(scope, negated=not scope.negated)), False, True
        )
        if high is None:
            return seq(repeat(item, low), stop)
        return alt(seq(repeat(item, low, high - 1), stop), repeat(item, high, high))

    def _backreference(self, group: int, scope: _Scope) -> Node:
        self._referenced.add(group)
        body, flags = self._groups[group]
        value = scope.captured.get(group)
        folding = scope.flags & re.IGNORECASE
        if value is not None and not (folding and value.lower() != value.upper()):
            return text(value)
        # Where all of the regex ignores case, the group matches the other cases of its text too.
        if folding and (self._has_scoped_flags or not flags & re.IGNORECASE):
            shortest, longest = body.getwidth()
            same_length = repeat(ANY_CHAR, shortest, longest if longest < 1000 else None)
            return self._roughly("backreference", same_length, scope)
        if group not in self._guesses:
            # The group's lookaround held where the group matched, and need not hold here.
            node = self._sequence(body, _Scope(flags))
            small = walk.size(node) < 1000
            self._guesses[group] = without_looks(node) if small else ANY_TEXT
        return self._roughly("backreference", self._guesses[group], scope)

    def _anchor(self, kind: Any, scope: _Scope) -> Node:
        if kind in (op.AT_BOUNDARY, op.AT_NON_BOUNDARY):
            return self._boundary(kind is op.AT_BOUNDARY, scope)
        if kind in (op.AT_BEGINNING, op.AT_END) and scope.flags & re.MULTILINE:
            return self._look(_NOT_NEWLINE, kind is op.AT_BEGINNING, True)
        if kind in (op.AT_BEGINNING, op.AT_BEGINNING_STRING):
            return START
        if kind is op.AT_END_STRING or (self._dialect.searches and not scope.negated):
            return END
        return alt(END, self._look(_LAST_NEWLINE, False, False))

    def _boundary(self, wanted: bool, scope: _Scope) -> Node:
        def side(behind: bool, word: bool) -> Node:
            key = (bool(scope.flags & re.ASCII), self._dialect, scope.negated == word)
            if key not in self._sets:
                self._sets[key] = Chars(word_characters(*key))
            return self._look(self._sets[key], behind, not word)

        after_word = seq(side(True, True), side(False, not wanted))
        after_other = seq(side(True, False), side(False, wanted))
        if wanted or _EMPTY_HAS_NON_BOUNDARY or (self._dialect.searches and scope.negated):
            return alt(after_word, after_other)
        some_text = alt(self._look(ANY_CHAR, True, False), self._look(ANY_CHAR, False, False))
        return alt(after_word, seq(after_other, some_text))

    def _look(self, body: Node, behind: bool, negated: bool) -> Node:
        key = (id(body), behind, negated)
        if key not in self._shared_looks:
            self._shared_looks[key] = Ref(len(self.looks))
            self.looks[len(self.looks)] = Look(body, behind, negated)
        return self._shared_looks[key]


_LAST_NEWLINE = seq(text("\n"), END)


def without_looks(node: Node) -> Node:
    return walk.transform(node, lambda part: EMPTY if isinstance(part, Ref) else part)


def few_strings(root: Node, most: int) -> list[str] | None:
    """All that a node matches, if that is at most `most` short strings."""

    def product(parts: list[set[str]]) -> set[str] | None:
        found = {""}
        for part in parts:
            found = {head + tail for head in found for tail in part}
            if len(found) > most:
                return None
        return found

    def combine(node: Node, results: list[set[str] | None]) -> set[str] | None:
        parts = [result for result in results if result is not None and len(result) <= most]
        if len(parts) < len(results):
            return None
        if isinstance(node, Text):
            return {node.value}
        if isinstance(node, Chars) and sum(high - low + 1 for low, high in node.ranges) <= most:
            return {chr(code) for low, high in node.ranges for code in range(low, high + 1)}
        if isinstance(node, Repeat) and node.high is not None:
            return product(parts * node.low + [parts[0] | {""}] * (node.high - node.low))
        if isinstance(node, Seq):
            return product(parts)
        return set().union(*parts) if isinstance(node, Alt) else None

    longest = walk.length_bounds(root)[1]
    found = (
        walk.fold(root, combine)
        if longest is not None and longest < limits.BACKREFERENCE_LENGTH
        else None
    )
    return sorted(found) if found is not None and len(found) <= most else None

"""Chooses the terminals that llguidance's lexer may take whole.

llguidance is quick inside a terminal, and slow where every character goes through its parser. But
its lexer takes the longest match and never backs up, so a careless terminal loses sentences: in
`[a-z]+ "x"` the first would swallow the second. Each regular stretch starts as one terminal, and is
cut up until no terminal can run on over the end of another. Single characters never can.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from grammar_guard.constraints.automata import Budget, TooLarge
from grammar_guard.matcher.graph import (
    ALT,
    ANYTHING,
    CHARS,
    LEXEME,
    SEQ,
    TEXT,
    Graph,
    Kind,
    Part,
    is_wide,
    outside_lexemes,
)
from grammar_guard.matcher.overrun import Overruns

_MOST_ROUNDS = 24
_MOST_STEPS = 150_000
_CHARACTER_BITS = ANYTHING.bit_length()


def has_bare_text(graph: Graph) -> bool:
    """Whether a wide class is in no lexeme, or is a lexeme all by itself."""
    outside = outside_lexemes(graph)
    return any(is_wide(part.parts[0] if part.kind is LEXEME else part) for part in outside)


def mark_lexemes(graph: Graph) -> None:
    """Adds `LEXEME`s to the graph where they provably lose no sentence."""
    if any(part.marked for part in graph.order) and not has_bare_text(graph):
        return
    _Lexer(graph).run()


def _is_plain(part: Part) -> bool:
    return part.regular and not part.marked


def _is_single(part: Part) -> bool:
    return part.kind is CHARS or (part.kind is TEXT and len(part.value) <= 1)


def _may_coincide(one: Part, other: Part) -> bool:
    """Whether two terminals might match the same text."""
    left, right = one.parts[0], other.parts[0]
    if left.kind is TEXT and right.kind is TEXT:
        return left is right
    return bool(left.first & right.first and left.last & right.last)


def _each(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1


class _Lexer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._ours: set[Part] = set()
        self._numbers: dict[Part, int] = {}
        self._budget = Budget(_MOST_STEPS)
        self._overruns = Overruns(self._budget)

    def run(self) -> None:
        graph = self._graph
        if _is_plain(graph.root):
            graph.root = self._terminal(graph.root)
            graph.reorder()
            return
        for part in outside_lexemes(graph):
            if part.kind is not LEXEME and not _is_plain(part):
                part.parts = self._grouped(part)
        try:
            for _ in range(_MOST_ROUNDS):
                if not self._cut_conflicts():
                    return
        except TooLarge:
            pass
        for terminal in self._ours:
            terminal.kind = SEQ  # Of one part, whose characters go through the parser.
        graph.reorder()

    def _grouped(self, part: Part) -> tuple[Part, ...]:
        below = sorted(part.parts, key=_is_plain) if part.kind is ALT else part.parts
        grouped: list[Part] = []
        for plain, group in groupby(below, key=_is_plain):
            run = tuple(group)
            grouped += [self._joined(part.kind, run)] if plain else run
        return tuple(grouped)

    def _joined(self, kind: Kind, parts: tuple[Part, ...]) -> Part:
        return self._terminal(parts[0] if len(parts) == 1 else self._graph.make(kind, parts))

    def _terminal(self, body: Part) -> Part:
        """A new one for each place, so that what follows one `}` is not taken to follow all."""
        terminal = Part(LEXEME, (body,), marked=True, nullable=body.nullable)
        terminal.first, terminal.last, terminal.inside = body.first, body.last, body.inside
        self._ours.add(terminal)
        return terminal

    def _survey(self) -> dict[int, Part]:
        """Numbers the terminals. Each gets a bit in `first`, above those for characters, so that
        `after` tells which terminals may follow."""
        graph = self._graph
        graph.reorder()
        outside = outside_lexemes(graph)
        self._budget.spend(len(outside))
        terminals = {}
        for part in outside:
            if part.kind is LEXEME:
                number = self._numbers.setdefault(part, len(self._numbers))
                part.first |= 1 << (_CHARACTER_BITS + number)
                terminals[number] = part
        graph.settle_structure()
        graph.find_followers(0, into_lexemes=False)
        return terminals

    def _rivals(self, terminals: dict[int, Part]) -> dict[int, int]:
        """For each terminal, those that may be allowed at the same place in a reply: at its start,
        or after two rivals that can match the same text."""
        live = sum(1 << number for number in terminals)
        opening = self._graph.root.first >> _CHARACTER_BITS & live
        rivals = dict.fromkeys(_each(opening), opening)
        handled = dict.fromkeys(terminals, 0)
        passed_on = dict.fromkeys(terminals, 0)
        pending = dict.fromkeys(rivals)
        while pending:
            number, _ = pending.popitem()
            fresh, handled[number] = rivals[number] & ~handled[number], rivals[number]
            self._budget.spend(1 + fresh.bit_count() // 2)
            terminal, following = terminals[number], 0
            for other in _each(fresh):
                if _may_coincide(terminal, terminals[other]):
                    following |= terminals[other].after >> _CHARACTER_BITS & live
            if not following & ~passed_on[number]:
                continue
            passed_on[number] |= following
            self._budget.spend(following.bit_count() // 4)
            for later in _each(terminal.after >> _CHARACTER_BITS & live):
                if following & ~rivals.get(later, 0):
                    rivals[later] = rivals.get(later, 0) | following
                    pending[later] = None
        return rivals

    def _cut_conflicts(self) -> bool:
        terminals = self._survey()
        cuts: dict[Part, int] = {}
        for number, rivals in self._rivals(terminals).items():
            long = terminals[number]
            if _is_single(long.parts[0]):
                continue
            self._budget.spend(rivals.bit_count() // 2)
            for short in map(terminals.__getitem__, _each(rivals)):
                culprit = long if long in self._ours else short
                if culprit in cuts or culprit not in self._ours or _is_single(culprit.parts[0]):
                    continue
                index = self._overruns.find(short.parts[0], long.parts[0], short.after)
                if index is not None:
                    cuts[culprit] = index if culprit is long else 1
        for terminal, index in cuts.items():
            self._cut(terminal, max(index, 1))
        return bool(cuts)

    def _cut(self, terminal: Part, index: int) -> None:
        """Turns the terminal into a rule of smaller ones; a sequence is cut before `index`."""
        self._ours.remove(terminal)
        body = terminal.parts[0]
        if body.kind is TEXT:
            halves = body.value[:index], body.value[index:]
            parts = [self._terminal(self._graph.make(TEXT, (), half)) for half in halves]
        elif body.kind is SEQ:
            runs = body.parts[:index], body.parts[index:]
            parts = [self._joined(SEQ, run) for run in runs if run]
        else:
            parts = [self._terminal(below) for below in body.parts]
        terminal.kind = SEQ if body.kind is TEXT else body.kind
        terminal.parts, terminal.value = tuple(parts), body.value

"""What `%ignore` allows before a terminal: its *gap*.

As in Lark, an ignored match is as long as it can be, so a comment runs to the end of its line. What
a gap may be therefore depends on the character after it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.automata.alphabet import Alphabet
from grammar_guard.constraints.automata.dfa import explore
from grammar_guard.constraints.build import (
    ALL,
    EMPTY,
    MAX_COUNT,
    NOTHING,
    Ranges,
    alt,
    as_ranges,
    both,
    chars,
    complement,
    holds,
    intersect,
    is_nothing,
    ranges_of,
    repeat,
    seq,
    subtract,
    union,
)
from grammar_guard.constraints.ir import Alt, Both, Chars, Node, Repeat, Seq, Text
from grammar_guard.constraints.schema.rules import Rules

_WHITESPACE = ranges_of(" \t\n\r\f\v\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000")
_WHITESPACE = union(_WHITESPACE, [(0x2000, 0x200A)])

_State = frozenset[tuple[int, int]] | None
"""Each ignored terminal that is being matched, with the state of its automaton. None: the start."""


class Gaps:
    def __init__(self, ignored: Sequence[Node], longest_run: int, rules: Rules) -> None:
        """Raises `TooLarge`. `longest_run` bounds whitespace."""
        last, others = _gaps(tuple(ignored), longest_run) if ignored else (EMPTY, [(ALL, EMPTY)])
        self.last = rules.add(last)
        """Before the end of the text, or a token."""
        self._others = [(on, self.last if gap is last else rules.add(gap)) for on, gap in others]

    def before(self, character: str) -> Node:
        return next(gap for ranges, gap in self._others if holds(ranges, ord(character)))

    def split(self, terminal: Node) -> Iterator[tuple[Node, Node]]:
        """Splits a terminal by the gap before it. An empty match gets no gap."""
        if self.last is EMPTY:
            yield EMPTY, terminal
            return
        parts = [(gap, _starting_with(terminal, ranges)) for ranges, gap in self._others]
        parts = [(gap, part) for gap, part in parts if not is_nothing(part)]
        if _is_nullable(terminal):
            parts.append((EMPTY, EMPTY))
        elif len(parts) == 1:
            parts = [(parts[0][0], terminal)]
        yield from parts


@lru_cache(maxsize=32)
def _gaps(ignored: tuple[Node, ...], longest_run: int) -> tuple[Node, list[tuple[Ranges, Node]]]:
    """The last gap, and the gap before each set of characters."""
    budget = automata.Budget(limits.IGNORE_STEPS)
    dfas = [automata.to_dfa(node, budget) for node in ignored]
    alphabet = Alphabet((ranges for dfa in dfas for ranges in dfa.letters), budget)
    moves = [
        [
            {new: to for old, to in row.items() for new in alphabet.spell(dfa.letters[old])}
            for row in dfa.moves
        ]
        for dfa in dfas
    ]
    letters = range(len(alphabet.letters))

    def may_end(state: _State, letter: int | None) -> bool:
        return state is None or any(
            at in dfas[index].accepting and letter not in moves[index][at] for index, at in state
        )

    def step(state: _State) -> dict[int, _State]:
        row: dict[int, _State] = {}
        for letter in letters:
            fresh = ((index, 0) for index in range(len(dfas))) if may_end(state, letter) else ()
            threads = [*(state or ()), *fresh]
            budget.spend(1 + len(threads))
            if onward := {(i, moves[i][at][letter]) for i, at in threads if letter in moves[i][at]}:
                row[letter] = frozenset(onward)
        return row

    nodes: dict[Node, Node] = {}

    def gap(letter: int | None) -> Node:
        start: _State = None
        dfa = explore(alphabet.letters, start, step, lambda now: may_end(now, letter), budget)
        node = _bounded(automata.to_node(dfa, budget), longest_run)
        return nodes.setdefault(node, node)

    last = gap(None)
    sets: dict[Node, list[Ranges]] = defaultdict(list)
    extending = {
        letter
        for dfa, rows in zip(dfas, moves, strict=True)
        for at in dfa.accepting
        for letter in rows[at]
    }
    for letter in letters:
        sets[gap(letter) if letter in extending else last].append(alphabet.letters[letter])
    return last, [(union(*ranges), node) for node, ranges in sets.items()]


def _bounded(gap: Node, longest_run: int) -> Node:
    used = union(*(_characters(node) for node in walk.postorder(gap)))
    if longest_run > MAX_COUNT or not intersect(used, _WHITESPACE):
        return gap
    if subtract(used, _WHITESPACE):
        run = repeat(chars(intersect(used, _WHITESPACE)), 0, longest_run)
        return both(gap, seq(run, repeat(seq(chars(complement(_WHITESPACE)), run))))
    run = repeat(chars(used), 0, longest_run)
    return run if gap == repeat(chars(used)) else both(gap, run)


def _characters(node: Node) -> Ranges:
    return ranges_of(node.value) if isinstance(node, Text) else as_ranges(node) or ()


def _is_nullable(node: Node) -> bool:
    return not is_nothing(node) and not walk.length_bounds(node)[0]


def _starting_with(node: Node, ranges: Ranges) -> Node:
    """The matches that have a first character, and have it in the ranges."""
    match node:
        case Text(value):
            return node if value and holds(ranges, ord(value[0])) else NOTHING
        case Chars():
            return chars(intersect(node.ranges, ranges))
        case Alt(options):
            return alt(*[_starting_with(option, ranges) for option in options])
        case Repeat(item, low, high):
            fewer = 0 if _is_nullable(item) else max(low - 1, 0)
            rest = repeat(item, fewer, None if high is None else high - 1)
            return seq(_starting_with(item, ranges), rest)
        case Seq(items) if not _is_nullable(items[0]):
            return seq(_starting_with(items[0], ranges), *items[1:])
        case Seq(items):
            # Halving keeps a long row of optional items from growing as its square.
            head, tail = seq(*items[: len(items) // 2]), seq(*items[len(items) // 2 :])
            later = _starting_with(tail, ranges) if _is_nullable(head) else NOTHING
            return alt(seq(_starting_with(head, ranges), tail), later)
        case Both((first, *others)):
            first = _starting_with(first, ranges)
            return both(first, *others) if automata.may_share(first, *others) else NOTHING
    raise TypeError(type(node).__name__)

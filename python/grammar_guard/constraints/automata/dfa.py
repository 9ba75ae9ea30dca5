"""Minimal deterministic automata, and set operations on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from grammar_guard.constraints.automata.alphabet import Alphabet
from grammar_guard.constraints.automata.budget import Budget
from grammar_guard.constraints.build import ALL, Ranges, holds

State = TypeVar("State", bound=Hashable)


@dataclass(frozen=True)
class Dfa:
    """State 0 is the start. Unless the language is empty, every state can reach acceptance."""

    letters: tuple[Ranges, ...]
    moves: tuple[dict[int, int], ...]
    """For each state, where each letter leads. A missing letter is a dead end."""
    accepting: frozenset[int]

    @property
    def is_empty(self) -> bool:
        return not self.accepting

    def accepts(self, text: str) -> bool:
        state: int | None = 0
        for code in map(ord, text):
            row = {} if state is None else self.moves[state]
            state = next((to for n, to in row.items() if holds(self.letters[n], code)), None)
        return state in self.accepting


_EVERYTHING = Dfa((ALL,), ({0: 0},), frozenset({0}))


def intersection(left: Dfa, right: Dfa, budget: Budget) -> Dfa:
    return _product(left, right, True, budget)


def difference(left: Dfa, right: Dfa, budget: Budget) -> Dfa:
    return _product(left, right, False, budget)


def complement(dfa: Dfa, budget: Budget) -> Dfa:
    return difference(_EVERYTHING, dfa, budget)


def _product(left: Dfa, right: Dfa, in_right: bool, budget: Budget) -> Dfa:
    alphabet = Alphabet(left.letters + right.letters, budget)
    finer = [alphabet.spell(ranges) for ranges in left.letters]
    coarser = {
        letter: old for old, ranges in enumerate(right.letters) for letter in alphabet.spell(ranges)
    }

    def step(pair: tuple[int, int | None]) -> dict[int, tuple[int, int | None]]:
        others = {} if pair[1] is None else right.moves[pair[1]]
        return {
            letter: (target, others.get(coarser[letter]))
            for old, target in left.moves[pair[0]].items()
            for letter in finer[old]
            if not in_right or coarser[letter] in others
        }

    def accepts(pair: tuple[int, int | None]) -> bool:
        return pair[0] in left.accepting and (pair[1] in right.accepting) == in_right

    start: tuple[int, int | None] = (0, 0)
    return explore(alphabet.letters, start, step, accepts, budget)


def explore(
    letters: tuple[Ranges, ...],
    start: State,
    step: Callable[[State], Mapping[int, State]],
    accepts: Callable[[State], bool],
    budget: Budget,
) -> Dfa:
    """The minimal automaton of a machine whose states are any hashable values."""
    states = [start]
    numbers = {start: 0}
    moves = []
    for state in states:
        row = {}
        for letter, target in step(state).items():
            row[letter] = numbers.setdefault(target, len(states))
            if row[letter] == len(states):
                states.append(target)
        budget.spend(10 + 2 * len(row))
        moves.append(row)
    accepting = {number for number, state in enumerate(states) if accepts(state)}
    block_of = _equivalent_states(moves, accepting)
    if 0 not in block_of:
        return Dfa(letters, ({},), frozenset())
    leaders: dict[int, int] = {}
    for number in sorted(block_of):
        leaders.setdefault(block_of[number], number)
    renamed = {block: new for new, block in enumerate(leaders)}
    rows = tuple(
        {letter: renamed[block_of[to]] for letter, to in moves[old].items() if to in block_of}
        for old in leaders.values()
    )
    return Dfa(letters, rows, frozenset(renamed[block_of[number]] for number in accepting))


def _equivalent_states(moves: list[dict[int, int]], accepting: set[int]) -> dict[int, int]:
    """Hopcroft's partition of the states that can reach acceptance."""
    incoming: list[list[tuple[int, int]]] = [[] for _ in moves]
    for source, row in enumerate(moves):
        for letter, target in row.items():
            incoming[target].append((letter, source))
    live, pending = set(accepting), list(accepting)
    while pending:
        fresh = {source for _, source in incoming[pending.pop()]} - live
        live |= fresh
        pending += fresh

    blocks = [set(accepting), live - accepting]
    block_of = {state: index for index, block in enumerate(blocks) for state in block}
    splitters = [0, 1]
    while splitters:
        sources = defaultdict(list)
        for state in blocks[splitters.pop()]:
            for letter, source in incoming[state]:
                sources[letter].append(source)
        for group in sources.values():
            touched = defaultdict(set)
            for source in group:
                touched[block_of[source]].add(source)
            for index, part in touched.items():
                if len(part) == len(blocks[index]):
                    continue
                smaller = part if 2 * len(part) <= len(blocks[index]) else blocks[index] - part
                blocks[index] -= smaller
                block_of.update(dict.fromkeys(smaller, len(blocks)))
                splitters.append(len(blocks))
                blocks.append(smaller)
    return block_of

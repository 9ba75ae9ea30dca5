"""The automaton of a node with lookaround in it.

A *thread* is a position in the node together with its *open looks*: the lookaheads that it has
passed and that the text has not yet decided. An open look is itself a set of threads, so lookaheads
nest. Each lookbehind has threads of its own, its *tracker*, started at every position.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from grammar_guard.constraints.automata.budget import Budget
from grammar_guard.constraints.automata.dfa import Dfa, explore
from grammar_guard.constraints.automata.nfa import Nfa
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.walk import refs


@dataclass(frozen=True)
class Look:
    """A test of the text that starts, or if `behind` ends, at a position."""

    body: Node
    behind: bool
    negated: bool


Looks = Mapping[int, Look]
"""What each `Ref` stands for. A body names only looks with lower numbers."""

_Threads = frozenset[tuple[int, "_OpenLooks"]]
_OpenLooks = frozenset[tuple[bool, _Threads]]
_Trackers = dict[int, _Threads]
_State = tuple[_Threads, tuple[_Threads, ...]]

_NONE_OPEN: _OpenLooks = frozenset()


def looks_under(node: Node, looks: Looks) -> list[int]:
    found: set[int] = set()
    pending = [node]
    while pending:
        fresh = set(refs(pending.pop())) - found
        found |= fresh
        pending += (looks[number].body for number in fresh)
    return sorted(found)


def lookaround_dfa(node: Node, looks: Looks, budget: Budget) -> Dfa:
    return _Machine(node, {number: looks[number] for number in looks_under(node, looks)}, budget)()


class _Machine:
    def __init__(self, node: Node, looks: Looks, budget: Budget) -> None:
        self._looks = looks
        self._budget = budget
        nfa = self._nfa = Nfa([node, *(look.body for look in looks.values())], budget)
        self._letters = list(range(len(nfa.alphabet.letters)))
        # `_end` is a match that ends here; `_done` is one that ended here or earlier.
        self._end, self._done = nfa.state(), nfa.state()
        nfa.reads[self._done] = (self._letters, self._done)
        self._start = nfa.add(node, self._end)
        self._starts = {
            number: nfa.add(look.body, self._end if look.behind else self._done)
            for number, look in looks.items()
        }
        self._behind = [number for number, look in looks.items() if look.behind]

    def __call__(self) -> Dfa:
        trackers: _Trackers = {}
        for number in self._behind:
            trackers[number] = self._close([(self._starts[number], _NONE_OPEN)], trackers)
        start = (self._close([(self._start, _NONE_OPEN)], trackers), tuple(trackers.values()))
        letters = self._nfa.alphabet.letters
        return explore(letters, start, self._step, lambda now: self._holds(now[0]), self._budget)

    def _step(self, state: _State) -> dict[int, _State]:
        row = {}
        for letter in self._letters:
            trackers: _Trackers = {}
            for number, threads in zip(self._behind, state[1], strict=True):
                moved = self._move(threads, letter, trackers)
                trackers[number] = self._close(
                    [*moved, (self._starts[number], _NONE_OPEN)], trackers
                )
            if threads := self._close(self._move(state[0], letter, trackers), trackers):
                row[letter] = (threads, tuple(trackers.values()))
        return row

    def _move(
        self, threads: _Threads, letter: int, trackers: _Trackers
    ) -> list[tuple[int, _OpenLooks]]:
        self._budget.spend(3 + len(threads))
        moved = []
        for place, open_looks in threads:
            letters, target = self._nfa.reads.get(place, ((), 0))
            if letter not in letters:
                continue
            advanced = [
                (negated, self._close(self._move(inner, letter, trackers), trackers))
                for negated, inner in open_looks
            ]
            if (unsettled := self._settle(advanced)) is not None:
                moved.append((target, unsettled))
        return moved

    def _close(self, threads: Iterable[tuple[int, _OpenLooks]], trackers: _Trackers) -> _Threads:
        self._budget.spend(4)
        pending = list(threads)
        seen = set(pending)
        for place, open_looks in pending:
            self._budget.spend(3 + len(open_looks))
            onward = [(target, open_looks) for target in self._nfa.jumps[place]]
            if place in self._nfa.calls:
                number, target = self._nfa.calls[place]
                if (more := self._settle([self._open_look(number, trackers)])) is not None:
                    onward.append((target, open_looks | more))
            for thread in onward:
                if thread not in seen:
                    seen.add(thread)
                    pending.append(thread)
        return frozenset(t for t in seen if t[0] in self._nfa.reads or t[0] == self._end)

    def _open_look(self, number: int, trackers: _Trackers) -> tuple[bool, _Threads]:
        look = self._looks[number]
        if not look.behind:
            return look.negated, self._close([(self._starts[number], _NONE_OPEN)], trackers)
        ended = (
            (self._done, open_looks) for place, open_looks in trackers[number] if place == self._end
        )
        return look.negated, frozenset(ended)

    def _settle(self, open_looks: list[tuple[bool, _Threads]]) -> _OpenLooks | None:
        """The looks that are still open, or None if one has failed."""
        unsettled = []
        for negated, threads in open_looks:
            if threads and (self._done, _NONE_OPEN) not in threads:
                unsettled.append((negated, threads))
            elif bool(threads) == negated:
                return None
        return frozenset(unsettled)

    def _holds(self, threads: _Threads) -> bool:
        """Whether some thread has matched, if the text ends here."""
        return any(
            place in (self._end, self._done)
            and all(self._holds(inner) != negated for negated, inner in open_looks)
            for place, open_looks in threads
        )

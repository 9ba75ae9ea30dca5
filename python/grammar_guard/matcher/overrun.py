"""Tells whether a greedy lexer could carry one terminal on over the end of another."""

from __future__ import annotations

from typing import NamedTuple

from grammar_guard.constraints.automata import Budget
from grammar_guard.constraints.build import Ranges, intersect
from grammar_guard.matcher.graph import BOTH, CHARS, NON_ASCII, REPEAT, SEQ, TEXT, Part, summarize

_START, _END = 0, 1
_MOST_COPIES = 4


class _Edge(NamedTuple):
    target: int
    place: int = 0
    """The index of the top-level part that it is in."""
    bits: int = 0
    """A summary of `ranges`. An edge with none is taken for free."""
    ranges: Ranges = ()

    def meets(self, other: _Edge) -> bool:
        shared = self.bits & other.bits
        return bool(intersect(self.ranges, other.ranges) if shared == NON_ASCII else shared)


class Overruns:
    """It may report one that cannot happen, but misses none. Draws on the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._automata: dict[Part, _Automaton] = {}
        self._known: dict[tuple[Part, Part, int], int | None] = {}

    def find(self, short: Part, long: Part, after: int) -> int | None:
        """Where in `long`, if anywhere, it can read all of `short` and then one of `after`."""
        key = short, long, after & long.inside
        if not (short.first & long.first and key[2]):
            return None
        if key not in self._known:
            self._known[key] = self._search(self._automaton(short), self._automaton(long), after)
        return self._known[key]

    def _automaton(self, part: Part) -> _Automaton:
        if part not in self._automata:
            self._automata[part] = _Automaton(part, self._budget)
        return self._automata[part]

    def _search(self, short: _Automaton, long: _Automaton, after: int) -> int | None:
        pending = [(_START, _START)]
        seen = set(pending)
        while pending:
            here, there = pending.pop()
            (own_edges, ends), (edges, _) = short.moves(here), long.moves(there)
            self._budget.spend(1 + len(own_edges) * len(edges) // 8)
            for edge in edges:
                if ends and here != _START and edge.bits & after:
                    return edge.place
                for own in own_edges:
                    if own.meets(edge) and (pair := (own.target, edge.target)) not in seen:
                        seen.add(pair)
                        pending.append(pair)
        return None


class _Automaton:
    """For a regular part, or more: it ignores large counts, and all but one side of a `BOTH`."""

    def __init__(self, top: Part, budget: Budget) -> None:
        self._budget = budget
        self._edges: list[list[_Edge]] = [[], []]
        self._moves: dict[int, tuple[list[_Edge], bool]] = {}
        self._top = top
        self._pending = [(top, _START, _END, 0)]
        while self._pending:
            budget.spend(1)
            self._build(*self._pending.pop())

    def moves(self, state: int) -> tuple[list[_Edge], bool]:
        """The edges with characters that the state leads to, and whether it may be the last."""
        if state not in self._moves:
            reached, seen, edges = [state], {state}, []
            for source in reached:
                for edge in self._edges[source]:
                    if edge.bits:
                        edges.append(edge)
                    elif edge.target not in seen:
                        seen.add(edge.target)
                        reached.append(edge.target)
            self._budget.spend(len(reached))
            self._moves[state] = edges, _END in seen
        return self._moves[state]

    def _build(self, part: Part, source: int, target: int, index: int) -> None:
        edges, pending = self._edges, self._pending
        if part.kind is CHARS:
            edges[source].append(_Edge(target, index, part.inside, part.value))
        elif part.kind is TEXT or part.kind is SEQ:
            steps = part.value if part.kind is TEXT else part.parts
            chain = self._chain(source, len(steps), target)
            for n, step in enumerate(steps):
                place = n if part is self._top else index
                if isinstance(step, str):
                    ranges = ((ord(step), ord(step)),)
                    edges[chain[n]].append(_Edge(chain[n + 1], place, summarize(step), ranges))
                else:
                    pending.append((step, chain[n], chain[n + 1], place))
        elif part.kind is REPEAT:
            low, high = part.value
            exact = high is not None and high <= _MOST_COPIES
            copies = high if exact else max(min(low, _MOST_COPIES), 1)
            enter, *chain = self._chain(source, copies + 1, target)
            edges[enter].append(_Edge(chain[0]))
            for n in range(copies):
                pending.append((part.parts[0], chain[n], chain[n + 1], index))
                if n >= low:
                    edges[chain[n]].append(_Edge(target))
            if not exact:
                edges[chain[-1]].append(_Edge(chain[-2]))
        else:
            options = part.parts[:1] if part.kind is BOTH else part.parts
            pending += [(option, source, target, index) for option in options]

    def _chain(self, source: int, count: int, target: int) -> list[int]:
        """`source` and `count` new states, of which the last leads to `target`."""
        self._budget.spend(count)
        chain = [source, *range(len(self._edges), len(self._edges) + count)]
        self._edges += [[] for _ in range(count)]
        self._edges[chain[-1]].append(_Edge(target))
        return chain

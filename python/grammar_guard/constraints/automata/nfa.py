"""From a node to an automaton: Thompson's construction, then sets of its states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import ge

from grammar_guard import limits
from grammar_guard.constraints.automata.alphabet import Alphabet
from grammar_guard.constraints.automata.budget import Budget, TooLarge
from grammar_guard.constraints.automata.dfa import Dfa, explore, intersection
from grammar_guard.constraints.build import NOTHING, Ranges, holds
from grammar_guard.constraints.ir import Alt, Both, Chars, Node, Ref, Repeat, Scanned, Seq, Text
from grammar_guard.constraints.walk import postorder


class Nfa:
    """A state reads one letter, jumps freely, or stands for a `Ref` that the caller interprets."""

    def __init__(self, nodes: Iterable[Node], budget: Budget) -> None:
        self._budget = budget
        self.alphabet = Alphabet(_sets(nodes, budget), budget)
        self.reads: dict[int, tuple[list[int], int]] = {}
        self.calls: dict[int, tuple[int, int]] = {}
        self.jumps: list[list[int]] = []
        self._spellings: dict[int, list[int]] = {}
        self._ranks: dict[int, tuple[int, tuple[int, ...]]] = {}

    def state(self, *jumps: int) -> int:
        self._budget.spend(2)
        self.jumps.append(list(jumps))
        return len(self.jumps) - 1

    def add(self, node: Node, then: int) -> int:
        """A state from which a match of the node leads to `then`. The node is one of `nodes`."""
        if isinstance(node, Text):
            for code in map(ord, reversed(node.value)):
                then = self._read(self.alphabet.spell(((code, code),)), then)
            return then
        if isinstance(node, Chars):
            if id(node) not in self._spellings:
                self._spellings[id(node)] = self.alphabet.spell(node.ranges)
            return self._read(self._spellings[id(node)], then)
        if isinstance(node, Seq):
            for item in reversed(node.items):
                then = self.add(item, then)
            return then
        if isinstance(node, Alt):
            return self.state(*[self.add(option, then) for option in node.options])
        if isinstance(node, Repeat):
            return self._repeat(node, then)
        if isinstance(node, Ref):
            start = self.state()
            self.calls[start] = (node.rule, then)
            return start
        return self._embed(to_dfa(node, self._budget), then)

    def _read(self, letters: list[int], then: int) -> int:
        start = self.state()
        self.reads[start] = (letters, then)
        return start

    def _repeat(self, node: Repeat, then: int) -> int:
        """Builds the rounds from the last to the first."""
        self._budget.spend(node.high or node.low)
        endless = node.high is None
        rounds = max(node.low, 1) if node.high is None else node.high
        start = loop = self.state(then) if endless else then
        base = len(self.jumps)
        for later in range(rounds):
            first = len(self.jumps)
            start = self.add(node.item, start)
            if endless and not later:
                self.jumps[loop].append(start)
            start = self.state(start, then) if rounds - later > node.low else self.state(start)
            # Without a maximum it is better to be further on; past the minimum, further back.
            if rounds > 1 and (endless or rounds - later >= node.low):
                self._rank(first, first - base, -later if endless else later)
        return start

    def _rank(self, first: int, offset: int, rank: int) -> None:
        self._budget.spend((len(self.jumps) - first) // 2)
        for state in range(first, len(self.jumps)):
            if state in self.reads:
                family, ranks = self._ranks.get(state, (state, ()))
                self._ranks[state] = (family - offset, (*ranks, rank))

    def strongest(self, states: Iterable[int]) -> list[int]:
        """Drops a state if its copy in another round of a repeat can match all that it can."""
        kept = []
        families = defaultdict(list)
        for state in states:
            if state in self._ranks:
                family, ranks = self._ranks[state]
                families[family, len(ranks)].append((ranks, state))
            else:
                kept.append(state)
        for twins in families.values():
            best: list[tuple[int, ...]] = []
            for ranks, state in sorted(twins, reverse=True):
                self._budget.spend(1 + len(best))
                if not any(all(map(ge, better, ranks)) for better in best):
                    best.append(ranks)
                    kept.append(state)
        return kept

    def _embed(self, dfa: Dfa, then: int) -> int:
        finer = [
            [new for new, piece in enumerate(self.alphabet.letters) if holds(ranges, piece[0][0])]
            for ranges in dfa.letters
        ]
        states = [self.state() for _ in dfa.moves]
        for state, row in zip(states, dfa.moves, strict=True):
            self.jumps[state] += [self._read(finer[old], states[to]) for old, to in row.items()]
        for number in dfa.accepting:
            self.jumps[states[number]].append(then)
        return states[0]


class _Subsets:
    """The deterministic automata of some nodes, built as they are walked."""

    def __init__(self, nodes: Sequence[Node], budget: Budget) -> None:
        self._budget = budget
        self._nfa = Nfa(nodes, budget)
        self._rows: dict[frozenset[int], dict[int, frozenset[int]]] = {}
        self._end = self._nfa.state()
        self.letters = self._nfa.alphabet.letters
        self.starts = [self._close([self._nfa.add(node, self._end)]) for node in nodes]
        if self._nfa.calls:
            raise ValueError("a node with a Ref has no automaton")

    def accepts(self, states: frozenset[int]) -> bool:
        return self._end in states

    def step(self, states: frozenset[int]) -> dict[int, frozenset[int]]:
        if states not in self._rows:
            targets = defaultdict(list)
            for state in states - {self._end}:
                letters, target = self._nfa.reads[state]
                for letter in letters:
                    targets[letter].append(target)
            self._budget.spend(4 + sum(map(len, targets.values())) // 4)
            keys = {letter: tuple(targets[letter]) for letter in sorted(targets)}
            closed = {key: self._close(key) for key in set(keys.values())}
            self._rows[states] = {letter: closed[key] for letter, key in keys.items()}
        return self._rows[states]

    def _close(self, states: Iterable[int]) -> frozenset[int]:
        nfa = self._nfa
        pending = list(states)
        seen = set(pending)
        for state in pending:
            for target in nfa.jumps[state]:
                if target not in seen:
                    seen.add(target)
                    pending.append(target)
        self._budget.spend(5 + len(seen) // 2)
        return frozenset(nfa.strongest(s for s in seen if s in nfa.reads or s == self._end))


def to_dfa(node: Node, budget: Budget) -> Dfa:
    if isinstance(node, Both):
        dfa = to_dfa(node.items[0], budget)
        for item in node.items[1:]:
            dfa = intersection(dfa, to_dfa(item, budget), budget)
        return dfa
    subsets = _Subsets((node,), budget)
    return explore(subsets.letters, subsets.starts[0], subsets.step, subsets.accepts, budget)


def share_a_string(nodes: Sequence[Node], budget: Budget, unless: Node = NOTHING) -> bool:
    """Whether some string matches all the nodes and not `unless`."""
    return shortest_shared(nodes, budget, unless) is not None


def shortest_shared(nodes: Sequence[Node], budget: Budget, unless: Node = NOTHING) -> int | None:
    """The length of the shortest string that matches all the nodes and not `unless`, if any."""
    subsets = _Subsets((unless, *nodes), budget)
    pending = [tuple(subsets.starts)]
    lengths = {pending[0]: 0}
    for source in pending:
        barred, *wanted = source
        if all(map(subsets.accepts, wanted)) and not subsets.accepts(barred):
            return lengths[source]
        exits = subsets.step(barred)
        rows = [subsets.step(states) for states in wanted]
        budget.spend(4 + len(rows) * len(rows[0]))
        for letter in rows[0]:
            if all(letter in row for row in rows):
                state = (exits.get(letter, frozenset()), *(row[letter] for row in rows))
                if state not in lengths:
                    lengths[state] = lengths[source] + 1
                    pending.append(state)
    return None


def may_share(*nodes: Node) -> bool:
    """False only if a short search shows that no string matches all the nodes."""
    try:
        return share_a_string(nodes, Budget(limits.QUICK_STEPS))
    except TooLarge:
        return True


def _sets(nodes: Iterable[Node], budget: Budget) -> Iterator[Ranges]:
    for node in postorder(*nodes):
        budget.spend(2)
        if isinstance(node, Chars):
            yield node.ranges
        elif isinstance(node, Text):
            yield from (((code, code),) for code in map(ord, set(node.value)))
        elif isinstance(node, Scanned):
            raise TooLarge

"""From a node to an automaton: Thompson's construction, then subsets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from grammar_guard.constraints.automata.alphabet import Alphabet
from grammar_guard.constraints.automata.budget import Budget
from grammar_guard.constraints.automata.dfa import Dfa, explore, intersection
from grammar_guard.constraints.build import Ranges, holds
from grammar_guard.constraints.ir import Alt, Both, Chars, Lexeme, Node, Ref, Repeat, Seq, Text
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
        if isinstance(node, Lexeme):
            return self.add(node.item, then)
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
        self._budget.spend(node.high or node.low)
        if node.high is None:
            loop = self.state(then)
            body = self.add(node.item, loop)
            self.jumps[loop].append(body)
            start, copies = (body, node.low - 1) if node.low else (loop, 0)
        else:
            start, copies = then, node.low
            for _ in range(node.high - node.low):
                start = self.state(self.add(node.item, start), then)
        for _ in range(copies):
            start = self.add(node.item, start)
        return start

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


def to_dfa(node: Node, budget: Budget) -> Dfa:
    if isinstance(node, Both):
        dfa = to_dfa(node.items[0], budget)
        for item in node.items[1:]:
            dfa = intersection(dfa, to_dfa(item, budget), budget)
        return dfa
    nfa = Nfa((node,), budget)
    end = nfa.state()
    start = nfa.add(node, end)
    if nfa.calls:
        raise ValueError("a node with a Ref has no automaton")

    def close(states: Iterable[int]) -> frozenset[int]:
        pending = list(states)
        seen = set(pending)
        for state in pending:
            for target in nfa.jumps[state]:
                if target not in seen:
                    seen.add(target)
                    pending.append(target)
        budget.spend(2 + len(seen) // 3)
        return frozenset(state for state in seen if state in nfa.reads or state == end)

    def step(states: frozenset[int]) -> dict[int, frozenset[int]]:
        targets = defaultdict(list)
        for state in states - {end}:
            letters, target = nfa.reads[state]
            for letter in letters:
                targets[letter].append(target)
        budget.spend(sum(map(len, targets.values())) // 8)
        keys = {letter: tuple(targets[letter]) for letter in sorted(targets)}
        closed = {key: close(key) for key in set(keys.values())}
        return {letter: closed[key] for letter, key in keys.items()}

    return explore(nfa.alphabet.letters, close([start]), step, lambda now: end in now, budget)


def _sets(nodes: Iterable[Node], budget: Budget) -> Iterator[Ranges]:
    for node in postorder(*nodes):
        budget.spend(2)
        if isinstance(node, Chars):
            yield node.ranges
        elif isinstance(node, Text):
            yield from (((code, code),) for code in map(ord, set(node.value)))

"""Chooses the terminals that llguidance's lexer may take whole.

llguidance is quick inside a terminal, and slow where every character goes through its parser. But
its lexer takes the longest match and never backs up, so a careless terminal loses sentences: in
`[a-z]+ "x"` the first would swallow the second. Each regular stretch starts as one terminal, and is
cut up until no terminal can run on over the end of another. Single characters never can.
"""

from __future__ import annotations

from itertools import groupby

from grammar_guard.engines.graph import (
    ALT,
    BOTH,
    CHARS,
    LEXEME,
    REPEAT,
    SEQ,
    TEXT,
    Graph,
    Kind,
    Part,
    is_wide,
    summarize,
)

_MOST_ROUNDS = 24
_MOST_STEPS = 100_000
_START, _END = 0, 1

_Edge = tuple[int, int, int]
"""Its characters (0 for none), its target, and the index of the top-level part that it is in."""


class _GaveUp(Exception):
    pass


def has_bare_text(graph: Graph) -> bool:
    """Whether a wide class lies outside every lexeme."""
    return any(map(is_wide, _outside_lexemes(graph)))


def mark_lexemes(graph: Graph) -> None:
    """Adds `LEXEME`s to the graph where they provably lose no sentence."""
    if any(part.marked for part in graph.order) and not has_bare_text(graph):
        return
    _Lexer(graph).run()


def _outside_lexemes(graph: Graph) -> list[Part]:
    found = [graph.root]
    seen = {graph.root}
    for part in found:
        if part.kind is not LEXEME:
            found += [below for below in dict.fromkeys(part.parts) if below not in seen]
            seen.update(part.parts)
    return found


def _is_plain(part: Part) -> bool:
    return part.regular and not part.marked


def _is_single(part: Part) -> bool:
    return part.kind is CHARS or (part.kind is TEXT and len(part.value) <= 1)


class _Lexer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._terminals: dict[Part, Part] = {}
        self._ours: set[Part] = set()
        self._automata: dict[Part, list[list[_Edge]]] = {}
        self._steps = 0

    def run(self) -> None:
        graph = self._graph
        if _is_plain(graph.root):
            graph.root = self._terminal(graph.root)
            graph.reorder()
            return
        for part in _outside_lexemes(graph):
            if part.kind is not LEXEME and not _is_plain(part):
                part.parts = self._grouped(part)
        try:
            for _ in range(_MOST_ROUNDS):
                graph.reorder()
                graph.find_neighbours(0, stop=lambda part: part.kind is LEXEME)
                if not self._cut_conflicts():
                    return
        except _GaveUp:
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
        """Not interned: it changes when it is cut, and the author's lexemes must not."""
        if body not in self._terminals:
            terminal = Part(LEXEME, (body,), marked=True, nullable=body.nullable)
            terminal.first, terminal.last, terminal.inside = body.first, body.last, body.inside
            self._terminals[body] = terminal
            self._ours.add(terminal)
        return self._terminals[body]

    def _cut_conflicts(self) -> bool:
        terminals = [part for part in _outside_lexemes(self._graph) if part.kind is LEXEME]
        cuts: dict[Part, int] = {}
        for long in terminals:
            if _is_single(long.parts[0]):
                continue
            self._spend(len(terminals) // 16)
            for short in terminals:
                # To meet, the two must be allowed at one place and start alike.
                if not (
                    short.first & long.first
                    and short.before & long.before
                    and short.after & long.inside
                ):
                    continue
                culprit = long if long in self._ours else short
                if culprit in cuts or culprit not in self._ours or _is_single(culprit.parts[0]):
                    continue
                if (index := self._overrun(short, long)) is not None:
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

    def _overrun(self, short: Part, long: Part) -> int | None:
        """Where in `long`, if anywhere, it can read all of `short` and then what follows that."""
        left, right = self._automaton(short), self._automaton(long)
        pending = [(_START, _START, False)]
        seen = set(pending)
        while pending:
            here, there, begun = pending.pop()
            self._spend(1 + len(left[here]) * len(right[there]) // 4)
            moves = [(target, there, begun) for bits, target, _ in left[here] if not bits]
            for bits, target, index in right[there]:
                if not bits:
                    moves.append((here, target, begun))
                elif begun and here == _END and bits & short.after:
                    return index
                else:
                    moves += [(to, target, True) for own, to, _ in left[here] if own & bits]
            for move in moves:
                if move not in seen:
                    seen.add(move)
                    pending.append(move)
        return None

    def _automaton(self, terminal: Part) -> list[list[_Edge]]:
        """Each state's edges. It ignores the counts of repeats, which can only add conflicts."""
        if terminal in self._automata:
            return self._automata[terminal]
        edges: list[list[_Edge]] = [[], []]
        self._automata[terminal] = edges

        def states(count: int) -> range:
            self._spend(count)
            edges.extend([] for _ in range(count))
            return range(len(edges) - count, len(edges))

        body = terminal.parts[0]
        pending = [(body, _START, _END, 0)]
        while pending:
            part, source, target, index = pending.pop()
            self._spend(1)
            if part.kind is CHARS:
                edges[source].append((part.first, target, index))
            elif part.kind is TEXT or part.kind is SEQ:
                steps = part.value if part.kind is TEXT else part.parts
                chain = [source, *states(len(steps))]
                edges[chain[-1]].append((0, target, index))
                for n, step in enumerate(steps):
                    place = n if part is body else index
                    if part.kind is TEXT:
                        edges[chain[n]].append((summarize(step), chain[n + 1], place))
                    else:
                        pending.append((step, chain[n], chain[n + 1], place))
            elif part.kind is REPEAT:
                enter, leave = states(2)
                pending.append((part.parts[0], enter, leave, index))
                edges[source].append((0, enter, index))
                edges[leave].append((0, target, index))
                if part.value[0] == 0:
                    edges[source].append((0, target, index))
                if part.value[1] != 1:
                    edges[leave].append((0, enter, index))
            else:
                options = part.parts[:1] if part.kind is BOTH else part.parts
                pending += [(option, source, target, index) for option in options]
        return edges

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise _GaveUp

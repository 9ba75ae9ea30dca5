"""Matches text against a grammar, some of whose rules are Python functions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from grammar_guard.constraints.ir import Alt, Both, Chars, Lexeme, Node, Ref, Repeat, Seq, Text

Scanner = Callable[[str, int], Iterable[int]]
"""Given a text and a start, the places where a match may end, the likeliest first."""

_SCANNING = -1

_Task = tuple[Node, int, int]
"""What to do once a node has matched: the node around it, how far that has got, and its start."""


class Recognizer(NamedTuple):
    rules: Sequence[Node]
    scanners: Mapping[int, Scanner]

    def ends(self, node: Node, text: str, start: int) -> Iterator[int]:
        """Where a match from `start` may end. A `Both` counts as its first item."""
        return _ends(Seq((node,)), self.rules, self.scanners, text, start)


def _ends(
    root: Node, rules: Sequence[Node], scanners: Mapping[int, Scanner], text: str, origin: int
) -> Iterator[int]:
    """Tries every parse, and each node once at each place.

    It goes depth first and takes a scanner's ends one at a time, so that a caller who stops at the
    end that it wants has not paid for every place in a long run of free text.
    """
    scans: dict[tuple[int, int], Iterator[int]] = {}
    ends: dict[tuple[int, int], set[int]] = {}
    waiting: dict[tuple[int, int], list[_Task]] = defaultdict(list)
    agenda: list[tuple[Node, int, int, int]] = [(root, 0, origin, origin)]
    seen: set[tuple[int, int, int, int]] = set()

    def schedule(node: Node, step: int, start: int, at: int) -> None:
        if (key := (id(node), step, start, at)) not in seen:
            seen.add(key)
            agenda.append((node, step, start, at))

    def call(node: Node, at: int, task: _Task) -> None:
        while isinstance(node, Lexeme | Both):
            node = node.item if isinstance(node, Lexeme) else node.items[0]
        if isinstance(node, Text):
            if text.startswith(node.value, at):
                schedule(*task, at + len(node.value))
        elif isinstance(node, Chars):
            if at < len(text) and any(a <= ord(text[at]) <= b for a, b in node.ranges):
                schedule(*task, at + 1)
        else:
            key = (id(node), at)
            waiting[key].append(task)
            if key not in ends:
                ends[key] = set()
                schedule(node, 0, at, at)
            for end in ends[key]:
                schedule(*task, end)

    def finish(node: Node, start: int, end: int) -> None:
        if end not in (found := ends[id(node), start]):
            found.add(end)
            for task in waiting[id(node), start]:
                schedule(*task, end)

    while agenda:
        node, step, start, at = agenda.pop()
        if step == _SCANNING:
            if (end := next(scans[id(node), start], None)) is not None:
                agenda.append((node, step, start, at))
                finish(node, start, end)
        elif node is root and step:
            yield at
        elif (scanner := _scanner(node, scanners)) is not None:
            scans[id(node), start] = iter(scanner(text, at))
            agenda.append((node, _SCANNING, start, at))
        elif isinstance(node, Repeat):
            if step >= node.low:
                finish(node, start, at)
            if node.high is None:
                call(node.item, at, (node, min(step + 1, node.low), start))
            elif step < node.high:
                call(node.item, at, (node, step + 1, start))
        elif isinstance(node, Seq) and step < len(node.items):
            call(node.items[step], at, (node, step + 1, start))
        elif step:
            finish(node, start, at)
        elif isinstance(node, Alt):
            for option in node.options:
                call(option, at, (node, 1, start))
        elif isinstance(node, Ref):
            call(rules[node.rule], at, (node, 1, start))


def _scanner(node: Node, scanners: Mapping[int, Scanner]) -> Scanner | None:
    if isinstance(node, Repeat) and isinstance(node.item, Chars):
        return _run_of(node.item, node.low, node.high)
    return scanners.get(node.rule) if isinstance(node, Ref) else None


@lru_cache(maxsize=256)
def _run_of(characters: Chars, low: int, high: int | None) -> Scanner:
    ranges = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in characters.ranges)
    run = re.compile(f"[{ranges}]*")

    def scan(text: str, at: int) -> range:
        found = run.match(text, at, len(text) if high is None else at + high)
        return range(found.end() if found else at, at + low - 1, -1)

    return scan

"""Parses a text against a grammar, some of whose rules are Python functions: its *scanners*."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from grammar_guard.constraints.build import holds
from grammar_guard.constraints.ir import (
    Alt,
    Both,
    Capped,
    Chars,
    Node,
    Ref,
    Repeat,
    Scanned,
    Seq,
    Text,
)
from grammar_guard.constraints.schema.matching import matches, scanned_ends

Scanner = Callable[[str, int], Iterable[tuple[int, Any]]]
"""Given a text and a start, the places where a match may end, the likeliest first.

Each comes with a *finding*, or None.
"""

Findings = tuple[Any, ...]

_SCANNING = -1

_Task = tuple[Node, int, int, Findings]
"""What to do once a node has matched: the node around it, how far that has got, its start, and its
findings so far."""


class Recognizer(NamedTuple):
    """The rules hold no `Token`, `Members` or `Unique`."""

    rules: Sequence[Node]
    scanners: Mapping[int, Scanner]

    def parses(self, node: Node, text: str, start: int) -> Iterator[tuple[int, Findings]]:
        """Where a match from `start` may end, with the findings of one parse that ends there."""
        return _Search(self, text).run(Seq((node,)), start)


class _Search:
    """Tries every parse, and each node once at each place.

    It goes depth first and takes a scanner's ends one at a time, so that a caller who stops at the
    end that it wants has not paid for every place in a long run of free text.
    """

    def __init__(self, recognizer: Recognizer, text: str) -> None:
        self._recognizer = recognizer
        self._text = text
        self._scans: dict[tuple[int, int], Iterator[tuple[int, Any]]] = {}
        self._ends: dict[tuple[int, int], dict[int, Findings]] = {}
        self._waiting: dict[tuple[int, int], list[_Task]] = defaultdict(list)
        self._agenda: list[tuple[_Task, int]] = []
        self._seen: set[tuple[int, int, int, int]] = set()

    def run(self, root: Node, origin: int) -> Iterator[tuple[int, Findings]]:
        self._resume((root, 0, origin, ()), origin)
        while self._agenda:
            task, at = self._agenda.pop()
            node, step, start, found = task
            if step == _SCANNING:
                if (match := next(self._scans[id(node), start], None)) is not None:
                    self._agenda.append((task, at))
                    self._finish(node, start, match[0], () if match[1] is None else match[1:])
            elif node is root and step:
                yield at, found
            elif (scanner := self._scanner(node)) is not None:
                self._scans[id(node), start] = iter(scanner(self._text, at))
                self._agenda.append(((node, _SCANNING, start, ()), at))
            elif isinstance(node, Repeat):
                if step >= node.low:
                    self._finish(node, start, at, found)
                if node.high is None:
                    self._call(node.item, at, (node, min(step + 1, node.low), start, found))
                elif step < node.high:
                    self._call(node.item, at, (node, step + 1, start, found))
            elif isinstance(node, Seq) and step < len(node.items):
                self._call(node.items[step], at, (node, step + 1, start, found))
            elif step:
                self._finish(node, start, at, found)
            elif isinstance(node, Alt):
                for option in reversed(node.options):
                    self._call(option, at, (node, 1, start, ()))
            elif isinstance(node, Ref):
                self._call(self._recognizer.rules[node.rule], at, (node, 1, start, ()))

    def _resume(self, task: _Task, at: int, more: Findings = ()) -> None:
        node, step, start, found = task
        if (key := (id(node), step, start, at)) not in self._seen:
            self._seen.add(key)
            self._agenda.append(((node, step, start, found + more), at))

    def _call(self, node: Node, at: int, task: _Task) -> None:
        while isinstance(node, Capped):
            node = node.item
        if isinstance(node, Text):
            if self._text.startswith(node.value, at):
                self._resume(task, at + len(node.value))
        elif isinstance(node, Chars):
            if at < len(self._text) and holds(node.ranges, ord(self._text[at])):
                self._resume(task, at + 1)
        else:
            key = (id(node), at)
            self._waiting[key].append(task)
            if key not in self._ends:
                self._ends[key] = {}
                self._resume((node, 0, at, ()), at)
            for end, found in self._ends[key].items():
                self._resume(task, end, found)

    def _finish(self, node: Node, start: int, end: int, found: Findings) -> None:
        if end not in (ends := self._ends[id(node), start]):
            ends[end] = found
            for task in self._waiting[id(node), start]:
                self._resume(task, end, found)

    def _scanner(self, node: Node) -> Scanner | None:
        if isinstance(node, Ref):
            return self._recognizer.scanners.get(node.rule)
        if isinstance(node, Scanned):
            return lambda text, at: ((end, None) for end in scanned_ends(node, text, at))
        if isinstance(node, Both):
            return lambda text, at: self._shared_ends(node, at)
        if isinstance(node, Repeat) and isinstance(item := node.item, Chars):
            return lambda text, at: _run_ends(item, node, text, at)
        return None

    def _shared_ends(self, node: Both, at: int) -> Iterator[tuple[int, None]]:
        first, *others = node.items
        for end, _ in self._recognizer.parses(first, self._text, at):
            if all(matches(other, self._text[at:end]) for other in others):
                yield end, None


def _run_ends(item: Chars, node: Repeat, text: str, at: int) -> Iterator[tuple[int, None]]:
    run = _class(item).match(text, at, len(text) if node.high is None else at + node.high)
    return ((end, None) for end in range(run.end() if run else at, at + node.low - 1, -1))


@lru_cache(maxsize=256)
def _class(characters: Chars) -> re.Pattern[str]:
    """Matches a run of the characters."""
    ranges = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in characters.ranges)
    return re.compile(f"[{ranges}]*" if ranges else "")

"""Writes a grammar as llguidance's Lark: each `LEXEME` a terminal, all else single characters."""

from __future__ import annotations

import json
from functools import lru_cache

from grammar_guard.matcher.graph import (
    ALT,
    BOTH,
    CHARS,
    LEXEME,
    REF,
    REPEAT,
    SEQ,
    TEXT,
    Graph,
    Part,
)

EXACT_MASKS = '%llguidance {"no_forcing": true}\n'
"""Without it, text that the grammar forces is allowed in only one tokenization."""

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_NOTHING = r"/[^\s\S]/"
_MOST_NESTED = 8  # llguidance takes 30 levels of brackets.
_MOST_CHAINED = 256
_JOINERS = {SEQ: " ", ALT: " | ", BOTH: " & "}
_SUFFIXES = {(0, 1): "?", (0, None): "*", (1, None): "+"}


def write_lark(graph: Graph) -> str:
    terminals, rules = _Writer("T"), _Writer("r")
    in_rules, in_terminals = _split(graph)
    for part in graph.order:
        if part.kind is REF:
            rules.reserve(part)
    for part in graph.order:
        if part in in_terminals:
            terminals.write(part, _terminal(part, terminals), named=part in in_rules)
        if part in in_rules:
            rules.write(part, _rule(part, rules, terminals))
    start = rules.atom(graph.root)
    if anchors := terminals.anchors + rules.anchors:
        # llguidance compiles a name when it first meets it, by recursion. This dead option has it
        # meet the names of a long chain from the bottom up, so that its stack stays shallow.
        start = f"{_NOTHING} {' '.join(anchors)} | {start}"
    return "".join([EXACT_MASKS, f"start: {start}\n", *rules.lines, *terminals.lines])


def _split(graph: Graph) -> tuple[set[Part], set[Part]]:
    """The parts that rules need, and those that terminals need. A `LEXEME` is in both."""
    in_rules: set[Part] = set()
    in_terminals: set[Part] = set()
    pending = [(graph.root, in_rules)]
    while pending:
        part, group = pending.pop()
        if part not in group:
            group.add(part)
            if part.kind is LEXEME and group is in_rules:
                pending.append((part, in_terminals))
            else:
                pending += [(below, group) for below in part.parts]
    return in_rules, in_terminals


class _Writer:
    """The definitions of one kind of name."""

    def __init__(self, prefix: str) -> None:
        self.lines: list[str] = []
        self.anchors: list[str] = []
        self._prefix = prefix
        self._atoms: dict[Part, str] = {}
        self._depths: dict[Part, tuple[int, int]] = {}  # In brackets, and through names too.

    def atom(self, part: Part) -> str:
        """A part that is not written yet lies on a cycle, and gets its name early."""
        return self._atoms.get(part) or self.reserve(part)

    def reserve(self, part: Part) -> str:
        self._atoms[part] = f"{self._prefix}{len(self._atoms)}"
        return self._atoms[part]

    def write(self, part: Part, source: str, named: bool = False) -> None:
        nesting = chain = 0
        for below in part.parts:
            if (depths := self._depths.get(below)) is not None:
                nesting, chain = max(nesting, depths[0] + 1), max(chain, depths[1] + 1)
        shared = part.uses > 1 and (part.kind is REPEAT or len(source) > 12)
        long = chain > _MOST_CHAINED
        if part in self._atoms or named or shared or long or nesting > _MOST_NESTED:
            name = self.atom(part)
            self.lines.append(f"{name}: {source}\n")
            if long:
                self.anchors.append(name)
            else:
                self._depths[part] = 0, chain
        elif part.kind is CHARS or part.kind is LEXEME or self._is_literal(part):
            self._atoms[part] = source
            if chain:
                self._depths[part] = nesting, chain
        else:
            self._atoms[part] = f"({source})"
            self._depths[part] = nesting, chain

    def _is_literal(self, part: Part) -> bool:
        return part.kind is TEXT and (self._prefix == "T" or len(part.value) <= 1)


def _terminal(part: Part, terminals: _Writer) -> str:
    return _literal(part.value) if part.kind is TEXT else _expression(part, terminals)


def _rule(part: Part, rules: _Writer, terminals: _Writer) -> str:
    if part.kind is TEXT:
        return " ".join(map(_literal, part.value)) or '""'
    return terminals.atom(part) if part.kind is LEXEME else _expression(part, rules)


def _expression(part: Part, names: _Writer) -> str:
    if part.kind is CHARS:
        return _class(part.value)
    atoms = [names.atom(below) for below in part.parts]
    if part.kind is REPEAT:
        low, high = part.value
        return atoms[0] + _SUFFIXES.get(part.value, f"{{{low},{'' if high is None else high}}}")
    if not atoms:
        return _NOTHING if part.kind is ALT else '""'
    return _JOINERS.get(part.kind, "").join(atoms)


def _literal(text: str) -> str:
    # Lark's strings are JSON's, but cannot hold a raw DEL.
    return _as_json(text).replace("\x7f", "\\u007f")


@lru_cache(maxsize=256)
def _class(ranges: tuple[tuple[int, int], ...]) -> str:
    spans = (_point(low) + ("" if low == high else "-" + _point(high)) for low, high in ranges)
    return f"/[{''.join(spans)}]/"


def _point(point: int) -> str:
    return chr(point) if point < 128 and chr(point).isalnum() else f"\\x{{{point:x}}}"

"""Writes a grammar as the automaton's table. sgl-kernel/csrc/grammar/table.h gives the format."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from itertools import chain
from typing import Any, get_args

from grammar_guard.constraints import ir
from grammar_guard.constraints.ir import Grammar, Node
from grammar_guard.matcher.plan import Plan
from grammar_guard.matcher.tokens import Spellings
from grammar_guard_kernel.matcher import pack_phrases

_TEXT, _CHARS, _TOKENS, _SEQUENCE, _CHOICE, _REPEAT, _BOTH, _REF = range(8)
_MEMBERS, _UNIQUE, _CAP, _SCAN = range(8, 12)
_SEAM = b"\xfe"
_ROLES = {role: number for number, role in enumerate(get_args(ir.Role))}
_MOST = 2**31 - 1


def plan_table(grammar: Grammar, spellings: Spellings, literals: Iterable[str] = ()) -> Plan:
    """`literals` are texts that the grammar spells, besides those that it holds whole."""
    writer = _Writer(grammar)
    spelled = spellings.named_in([*writer.texts, *literals], grammar)
    listed = {node: spellings.ids_of(node) for node in writer.terminals.values()}
    taken = set().union(*(ids for node, ids in listed.items() if not node.negated))
    named = spellings.not_text(taken)
    # From the last, so that each insertion leaves the earlier places as they are.
    for place, node in reversed(writer.terminals.items()):
        ids = listed[node]
        if node.negated:  # The ids of a row toggle every text token.
            ids = (ids - spellings.not_text(ids)) | (spellings.controls(named | spelled) - ids)
        writer.words[place:place] = [node.negated, len(ids), *ids]
    return Plan(
        "automaton",
        table=array("i", [len(writer.words), *writer.words]).tobytes() + writer.block,
        spelled_tokens=spelled,
        token_terminals=frozenset(named),
        quotes=writer.quotes,
    )


class _Writer:
    """Every new constraint waits for this, so it looks at each node once and does little else."""

    def __init__(self, grammar: Grammar) -> None:
        self.words = [0]
        self.block = bytearray()
        self.texts: dict[str, int] = {}
        self.terminals: dict[int, ir.Token] = {}
        """By the place in `words` at which the rest of the row belongs."""
        self.quotes = False
        self._spans: dict[object, tuple[int, int]] = {}
        self._rules = grammar.rules
        self._count = 0
        self._rows: dict[int, int] = {}  # By identity: hashing a node would walk all of it.
        self._refs: dict[int, int] = {}
        self._unresolved: dict[int, int] = {}
        self._write(grammar.rules[0])
        self.words[0] = self._rows[id(grammar.rules[0])]
        for place, rule in self._unresolved.items():
            self.words[place] = self._rows[id(grammar.rules[rule])]

    def _write(self, root: Node) -> None:
        """Children first, and without recursing, since rules may form a long chain."""
        rows, words, entered = self._rows, self.words, {id(root)}
        stack: list[tuple[Any, Any, Any]] = [(root, parts := self._parts(root), iter(parts))]
        while stack:
            node, parts, waiting = stack[-1]
            for part in waiting:
                if id(part) in rows:
                    continue
                if type(part) is ir.Text:
                    rows[id(part)] = self._text_row(part.value)
                elif type(node) is not ir.Ref or id(part) not in entered:
                    entered.add(id(part))
                    stack.append((part, below := self._parts(part), iter(below)))
                    break
            else:
                stack.pop()
                kind = type(node)
                if kind is ir.Seq and parts:
                    words += _SEQUENCE, len(parts), *[rows[id(part)] for part in parts]
                elif kind is ir.Alt:
                    words += _CHOICE, len(parts), *[rows[id(part)] for part in parts]
                elif (known := self._other_row(node, parts)) is not None:
                    rows[id(node)] = known
                    continue
                rows[id(node)] = self._count
                self._count += 1

    def _parts(self, node: Any) -> tuple[Node, ...]:
        kind = type(node)
        if kind is ir.Seq or kind is ir.Both:
            return node.items
        if kind is ir.Alt:
            return node.options
        if kind is ir.Ref:
            return (self._rules[node.rule],)
        if kind is ir.Repeat or kind is ir.Capped:
            return (node.item,)
        if kind is ir.Members:
            return (node.separator, *node.items)
        return (node.value, node.rest) if kind is ir.Unique else ()

    def _other_row(self, node: Any, parts: tuple[Node, ...]) -> int | None:
        """Writes the row, unless the node is one that has a row already. Then it returns that."""
        words, kind = self.words, type(node)
        rows = [self._rows.get(id(part), -1) for part in parts]
        if kind is ir.Ref:
            if node.rule in self._refs:
                return self._refs[node.rule]
            words += _REF, rows[0]
            if rows[0] < 0:
                self._unresolved[len(words) - 1] = node.rule
            self._refs[node.rule] = self._count
        elif kind is ir.Chars:
            words += _CHARS, len(node.ranges), *chain.from_iterable(node.ranges)
        elif kind is ir.Repeat:
            words += _REPEAT, rows[0], min(node.low, _MOST - 1), _bound(node.high)
        elif kind is ir.Members:
            words += _MEMBERS, rows[0], node.low, _bound(node.high), len(node.items)
            words += chain.from_iterable(zip(map(_ROLES.__getitem__, node.roles), rows[1:]))  # noqa: B905
            words += len(node.taken), *chain.from_iterable(map(self._add_text, node.taken))
        elif kind is ir.Unique:
            words += _UNIQUE, *rows
        elif kind is ir.Both:
            words += _BOTH, len(rows), *rows
        elif kind is ir.Scanned:
            self._scan_row(node)
        elif kind is ir.Token:
            words.append(_TOKENS)
            self.terminals[len(words)] = node
        elif kind is ir.Capped:
            if node.tokens is None:  # xgrammar runs a grammar with a cap on characters.
                return rows[0]
            words += _CAP, rows[0], _bound(node.tokens)
        else:
            return self._text_row(node.value if kind is ir.Text else "")
        return None

    def _text_row(self, text: str) -> int:
        if (row := self.texts.get(text)) is None:
            row = self.texts[text] = self._count
            self._count += 1
            self.words += _TEXT, *self._add_text(text)
        return row

    def _scan_row(self, node: ir.Scanned) -> None:
        """Rows that name the same place in the block share an index."""
        if node.excluded not in self._spans:
            self._spans[node.excluded] = self._add_bytes(pack_phrases(node.excluded))
        chunks = [chunk.encode(errors="surrogatepass") for chunk in node.chunks]
        source, seamed = 2 if chunks else int(node.quotes), _SEAM.join([b"", *chunks, b""])
        self.words += _SCAN, node.is_json, min(node.low, _MOST - 1), _bound(node.high), source
        self.words += *self._add_bytes(seamed), *self._spans[node.excluded]
        self.quotes |= node.quotes

    def _add_text(self, text: str) -> tuple[int, int]:
        return self._add_bytes(text.encode("utf-8", "surrogatepass"))

    def _add_bytes(self, data: bytes) -> tuple[int, int]:
        self.block += data
        return len(self.block) - len(data), len(data)


def _bound(count: int | None) -> int:
    return -1 if count is None else min(count, _MOST)

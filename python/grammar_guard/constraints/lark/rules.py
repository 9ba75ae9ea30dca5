"""From a Lark grammar's rules to those of an `Assembly`."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import replace
from typing import Any

from lark import Tree

from grammar_guard.constraints import automata, regex, walk
from grammar_guard.constraints.assembly import Assembly
from grammar_guard.constraints.build import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    NOTHING,
    all_of,
    alt,
    repeat,
    seq,
    text,
)
from grammar_guard.constraints.dead_rules import Origin
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Grammar, Node, Ref, Scanned, Token
from grammar_guard.constraints.lark.heads import Heads
from grammar_guard.constraints.lark.ignoring import Gaps
from grammar_guard.constraints.lark.leaves import Json, Pattern, Substring
from grammar_guard.constraints.lark.loading import Definitions, items_of
from grammar_guard.constraints.lark.spelling import Spelling, Symbol
from grammar_guard.constraints.lark.terminals import Regexes, counts
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.places import Malformed, excerpt, line_and_column
from grammar_guard.constraints.styles.embedded import Embedded
from grammar_guard.errors import Cause, GuardError

_LAZY = ("lazy", "suffix", "stop")
_ATTRIBUTES = (*_LAZY, "max_tokens", "max_chars", "capture", "stop_capture", "temperature")


def assemble(spelling: Spelling, assembly: Assembly) -> Node:
    return _Rules(spelling, assembly).root()


class _Rules:
    def __init__(self, spelling: Spelling, assembly: Assembly) -> None:
        self._spelling = spelling
        self._assembly = assembly
        self._rules = assembly.rules
        self._definitions = Definitions(spelling)
        self._regexes = Regexes(spelling, self._definitions, assembly.settings)
        self._heads = Heads(spelling, self._definitions, self._regexes)
        self._gaps = self._ignored()
        self._no_gaps = Gaps((), 0, self._rules)
        self._rivals: dict[str, str] = {}
        self._nodes: dict[tuple[str, Gaps], Node] = {}
        self._terminals: dict[tuple[str, Gaps], Node] = {}
        self._pending: deque[tuple[Ref, str]] = deque()

    def root(self) -> Node:
        if (start := self._spelling.name_of("start")) is None:
            raise Malformed('there is no rule named "start"', self._spelling.start)
        for leaf, _ in self._spelling.leaves.values():
            if isinstance(leaf, Pattern):
                self._assembly.literals[leaf.text or (leaf.body or "").replace("\\", "")] = None
        self._rivals = self._heads.rivals(start, self._is_any_text)
        root = self._named(start, self._gaps)
        while self._pending:
            rule, name = self._pending.popleft()
            self._rules.bodies[rule.rule] = self._body(name)
            if len(self._rules.bodies) > self._assembly.settings.max_grammar_nodes:
                raise too_large(self._assembly.settings)
        return seq(root, self._gaps.last)

    def _node(self, tree: Any, gaps: Gaps) -> Node:
        if not isinstance(tree, Tree):
            return self._named(tree.name, gaps)
        if tree.data in ("expr", "maybe"):
            return repeat(self._node(tree.children[0], gaps), *counts(tree))
        parts = [self._node(child, gaps) for child in tree.children]
        return seq(*parts) if tree.data == "expansion" else alt(*parts)

    def _named(self, name: str, gaps: Gaps) -> Node:
        if (name, gaps) in self._nodes:
            return self._nodes[name, gaps]
        if name in self._spelling.leaves:
            return self._leaf(name, gaps)
        symbol = self._definitions.symbol(name)
        self._nodes[name, gaps] = rule = self._rules.reserve()
        self._assembly.origins[rule.rule] = Origin(
            symbol.name, self._spelling.text, symbol.position
        )
        if not symbol.is_terminal:
            self._pending.append((rule, name))
        elif (source := self._regexes.of_name(name)) is not None:
            source = f"(?!{self._rivals[name]}){source}" if name in self._rivals else source
            self._rules.bodies[rule.rule] = self._terminal(source, symbol.position, gaps)
        else:
            body = self._node(self._definitions.tree(name), self._no_gaps)
            self._rules.bodies[rule.rule] = seq(gaps.last, body)
        return rule

    def _leaf(self, name: str, gaps: Gaps) -> Node:
        (leaf, position), assembly = self._spelling.leaves[name], self._assembly
        match leaf:
            case Pattern(text=str(value)):
                return alt(*(seq(gap, part) for gap, part in gaps.split(text(value))))
            case Pattern():
                return self._terminal(leaf.regex, position, gaps)
            case Token():
                return seq(gaps.last, assembly.token(leaf))
            case Substring(chunks):
                kept = tuple(filter(None, chunks))
                return seq(gaps.last, self._rules.add(Scanned(chunks=kept) if kept else EMPTY))
            case Json(schema):
                embedded = Embedded(schema, f"({self._place(position)})")
                return seq(gaps.before("{"), assembly.schema(embedded))
        self._nodes[name, gaps] = seq(gaps.before("{"), assemble(leaf, assembly))
        return self._nodes[name, gaps]

    def _body(self, name: str) -> Node:
        symbol, tree = self._definitions.symbol(name), self._definitions.tree(name)
        if unknown := [each for each in symbol.attributes if each not in _ATTRIBUTES]:
            raise Malformed(f'there is no attribute "{excerpt(unknown[0])}"', symbol.position)
        if tree is None:
            return NOTHING
        tokens, characters = (_budget(symbol, each) for each in ("max_tokens", "max_chars"))
        items, lazy = items_of(tree), self._regexes.of_lazy_rule(name)
        if lazy is not None:
            # The text must end at its first match, and before a competing head matches.
            source: str | None = f"(?!(?:{self._rivals.get(name, lazy)})(?s:.)){lazy}"
        elif "lazy" in symbol.attributes and not self._heads.before_token(tree):
            cause = "a lazy rule holds only strings, regexes and terminals"
            raise Malformed(cause, symbol.position)
        elif name in self._rivals:
            source = f"(?!{self._rivals[name]}){self._regexes.of(tree)}"
        else:
            is_counted = characters is not None and len(items) == 1
            source = self._regexes.of(items[0]) if is_counted else None
        if source is None:
            return self._assembly.capped(self._node(tree, self._gaps), tokens, characters)
        body = self._sized(source, symbol.position, 0, characters)
        if lazy is not None and (tokens, characters) != (None, None):
            # As in xgrammar, free text that runs out of its budget ends without its marker.
            has_marker = "suffix" in symbol.attributes or "stop" in symbol.attributes
            if has_marker or (items and self._is_any_text(items[0])):
                cut_short = f"(?!{lazy}){self._regexes.of(tree if has_marker else items[0])}"
                least = characters if tokens is None and characters else 0
                body = alt(body, self._sized(cut_short, symbol.position, least, characters))
        return self._assembly.capped(body, tokens)

    def _sized(self, source: str, position: int, least: int, most: int | None) -> Node:
        """A terminal of so many characters. One that has no match so short keeps its shortest."""
        reading = self._reading(source, position)
        if most is not None:
            shortest, longest = walk.length_bounds(node := _node_of(reading))
            if longest is not None and longest < least:
                return NOTHING
            reading = _with_node(
                reading, all_of(node, repeat(ANY_CHAR, least, max(most, shortest)))
            )
        return self._after_gaps(reading, position, self._gaps)

    def _terminal(self, source: str, position: int, gaps: Gaps) -> Node:
        if (source, gaps) not in self._terminals:
            node = self._after_gaps(self._reading(source, position), position, gaps)
            self._terminals[source, gaps] = node
        return self._terminals[source, gaps]

    def _after_gaps(self, reading: Reading, position: int, gaps: Gaps) -> Node:
        place = self._place(position) if reading.deferred else ""
        return alt(
            *(
                seq(gap, self._assembly.part(_with_node(reading, part), place))
                for gap, part in gaps.split(_node_of(reading))
            )
        )

    def _reading(self, source: str, position: int) -> Reading:
        try:
            return regex.read_terminal(source, self._assembly.settings)
        except GuardError as error:
            if error.cause is not Cause.INVALID_CONSTRAINT:
                raise GuardError(
                    error.cause, f"at {self._place(position)}: {error.detail}"
                ) from None
            raise self._bad_regex(error, source, position) from None

    def _bad_regex(self, error: GuardError, source: str, position: int) -> Malformed:
        """Points at the regex that is at fault, rather than at the terminal that holds it."""
        for leaf, start in self._spelling.leaves.values():
            if isinstance(leaf, Pattern) and leaf.body is not None and leaf.regex in source:
                try:
                    regex.read_terminal(leaf.regex, self._assembly.settings)
                except GuardError as own:
                    error, position = own, start
                    break
        return Malformed(
            f"a bad regex: {error.detail.partition(': ')[2] or error.detail}", position
        )

    def _place(self, position: int) -> str:
        return line_and_column(self._spelling.text, position)

    def _ignored(self) -> Gaps:
        nodes, position = [], 0
        for name in self._spelling.ignored:
            position, source = self._definitions.symbol(name).position, self._regexes.of_name(name)
            if source is None or (reading := self._reading(source, position)).deferred:
                detail = f"%ignore at {self._place(position)} needs what no mask can enforce"
                raise GuardError(Cause.UNSUPPORTED, detail)
            nodes.append(_node_of(reading))
        try:
            return Gaps(nodes, max(self._assembly.longest_whitespace, 1), self._rules)
        except automata.TooLarge:
            detail = f"%ignore at {self._place(position)} is too intricate"
            raise GuardError(Cause.LIMIT, detail) from None

    def _is_any_text(self, item: Any) -> bool:
        if isinstance(item, Tree) or item.name in self._spelling.leaves:
            return False
        symbol, tree = self._definitions.symbol(item.name), self._definitions.tree(item.name)
        source = self._regexes.of(item if symbol.is_terminal or tree is None else tree)
        if source is None or not symbol.attributes.keys().isdisjoint(_LAZY):
            return False
        return bool(_node_of(self._reading(source, symbol.position)) == ANY_TEXT)


def _budget(symbol: Symbol, attribute: str) -> int | None:
    if (value := symbol.attributes.get(attribute)) is None:
        return None
    if not re.fullmatch("[0-9]{1,9}", value):
        raise Malformed(f"{attribute} takes a whole number", symbol.position)
    return int(value)


def _node_of(reading: Reading) -> Node:
    assert isinstance(reading.form, Grammar)
    return reading.form.rules[0]


def _with_node(reading: Reading, node: Node) -> Reading:
    return replace(reading, form=Grammar((node,)))

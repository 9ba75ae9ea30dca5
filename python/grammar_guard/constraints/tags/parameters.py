"""Tool arguments as a flat list of tagged parameters, which several model families write.

A string stands as it is, up to the closing marker. Any other value is JSON.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.build import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    alt,
    both,
    lexeme,
    optional,
    seq,
    text,
)
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.model import Term
from grammar_guard.constraints.schema.objects import Syntax
from grammar_guard.constraints.schema.shapes import Placed, String, Word
from grammar_guard.constraints.schema.source import place
from grammar_guard.constraints.schema.strings import first_of_both, has_both
from grammar_guard.constraints.schema.writer import WORDS, Writer
from grammar_guard.constraints.tags import free_text

_NAME = String(patterns=(Placed("^[a-zA-Z_][a-zA-Z0-9_]*$", ""),))


@dataclass(frozen=True)
class Dialect:
    before_key: str
    before_string: tuple[str, ...]
    """The markers between a key and a string. Whitespace may stand between them."""
    before_json: tuple[str, ...]
    close: str
    framed: bool = False
    """A line break on either side of a string is not part of it."""

    @property
    def tells_strings(self) -> bool:
        return self.before_string != self.before_json

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """One parameter: its `key` and `value`, and `string` unless it is marked as JSON."""
        space, start, close = "[ \t\n\r]*", re.escape(self.before_key), re.escape(self.close)
        string, other = (
            space.join(map(re.escape, markers))
            for markers in (self.before_string, self.before_json)
        )
        middle = f"(?:(?P<string>{string})|{other})"
        return re.compile(f"{space}{start}(?>(?P<key>.*?){middle})(?P<value>.*?){close}", re.DOTALL)

    def string(self, value: str) -> str:
        return value.removeprefix("\n").removesuffix("\n") if self.framed else value


def _deepseek(space: str) -> Dialect:
    name = f"｜DSML｜{space}parameter"
    return Dialect(f'<{name} name="', ('" string="true">',), ('" string="false">',), f"</{name}>")


DIALECTS = {
    "qwen_xml": Dialect("<parameter=", (">",), (">",), "</parameter>", framed=True),
    "minimax_xml": Dialect('<parameter name="', ('">',), ('">',), "</parameter>", framed=True),
    "glm_xml": Dialect(
        "<arg_key>", ("</arg_key>", "<arg_value>"), ("</arg_key>", "<arg_value>"), "</arg_value>"
    ),
    "deepseek_xml": _deepseek(""),
    "deepseek_v4_1_xml": _deepseek(" "),
}


class Parameters(Syntax):
    is_json = False

    def __init__(self, writer: Writer, dialect: Dialect) -> None:
        super().__init__(writer)
        self._gap = writer.layout.space
        self._dialect = dialect
        self._close = text(dialect.close)
        self._free = free_text.without([dialect.close])
        self._any_string = writer.rules.add(lexeme(seq(self._free, self._close)))
        self._values: dict[Term, Node] = {}

    @property
    def separator(self) -> Node:
        return self._gap

    def declared(self, key: str, term: Term) -> Node:
        return seq(text(self._dialect.before_key), text(key), self._value(term))

    def undeclared(self, keys: String, term: Term, pointer: str) -> Node:
        if (named := keys.meet(_NAME)) is None:
            return NOTHING
        node, banned = self.writer.strings.decoded(named, pointer)
        if banned:
            budget = automata.Budget()
            try:
                every, taken = (automata.to_dfa(n, budget) for n in (node, alt(*map(text, banned))))
                node = automata.to_node(automata.difference(every, taken, budget), budget)
            except automata.TooLarge:
                self.writer.defer(place("properties", pointer))
        if has_both(node):
            self.writer.defer(place("propertyNames", pointer))
            node = walk.transform(node, first_of_both)
        return seq(text(self._dialect.before_key), node, self._value(term))

    def enclosed(self, content: Node, may_be_empty: bool) -> Node:
        inside = seq(content, self._gap)
        return seq(self._gap, optional(inside) if may_be_empty else inside)

    def _value(self, term: Term) -> Node:
        if term not in self._values:
            self._values[term] = self.writer.rules.add(self._new_value(term))
        return self._values[term]

    def _new_value(self, term: Term) -> Node:
        writer, dialect = self.writer, self._dialect
        shapes, pointer = writer.solver.shapes(term), term[0].pointer if term else ""
        strings = [shape for shape in shapes if isinstance(shape, String)]
        others = [shape for shape in shapes if not isinstance(shape, String)]
        writer.defer(*(rule for shape in strings for rule in shape.loose))
        readings = [writer.strings.decoded(shape, pointer) for shape in strings]
        raw = alt(*(node for node, _ in readings))
        is_open = any(node == ANY_TEXT and not banned for node, banned in readings)
        is_listed = all(shape.values is not None for shape in strings)
        shares_text = bool(others) and not dialect.tells_strings
        if not (is_open or is_listed):
            # The mask cannot tell which line breaks are the string's own.
            writer.defer(place("the string's rules", pointer))
        if is_open or (
            shares_text and not is_listed and not all(isinstance(s, Word) for s in others)
        ):
            # Any other value's text is also a string's, and a lexer could not tell them apart.
            string, others = self._any_string, [] if shares_text else others
        elif is_listed:
            string = seq(self._framed(raw), self._close)
        else:
            words = [s for s in others if shares_text and isinstance(s, Word)]
            spelt = (text(WORDS[value]) for shape in words for value in shape.values or ())
            content = alt(both(raw, self._free), *spelt)
            string = lexeme(seq(self._framed(content), self._close))
            others = [] if shares_text else others
        json = seq(self._gap, writer.union(others, pointer), self._gap, self._close)
        if dialect.tells_strings:
            before_string, before_json = map(
                self._middle, (dialect.before_string, dialect.before_json)
            )
            return alt(seq(before_string, string), seq(before_json, json))
        return seq(self._middle(dialect.before_string), alt(string, json))

    def _framed(self, content: Node) -> Node:
        frame = optional(text("\n")) if self._dialect.framed else EMPTY
        return seq(frame, content, frame)

    def _middle(self, markers: tuple[str, ...]) -> Node:
        return seq(text(markers[0]), *(seq(self._gap, text(marker)) for marker in markers[1:]))

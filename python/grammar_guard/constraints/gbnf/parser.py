"""Parses llama.cpp's GBNF and xgrammar's EBNF, which differ too little to need two parsers."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, NamedTuple

from grammar_guard.constraints.build import ANY_CHAR, alt, as_ranges, repeat, seq
from grammar_guard.constraints.dead_rules import Origin
from grammar_guard.constraints.gbnf.attributes import with_attributes
from grammar_guard.constraints.gbnf.literals import read_class, read_string, read_token
from grammar_guard.constraints.gbnf.macros import MACROS, Macros
from grammar_guard.constraints.ir import Grammar, Node, Ref, Seq, Text
from grammar_guard.constraints.limits import too_deep, too_large
from grammar_guard.constraints.places import Malformed, excerpt, line_and_column
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.walk import refs, rule_order
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_GAP = r"(?:\s|\#[^\r\n]*+)*+"
_NAME = r"[\w-]++(?:\.[\w-]++)*+"
_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(
    rf"""{_GAP}(?:
      (?P<head>(?P<defined>{_NAME})(?P<attributes>[ \t]*+\[(?:[^\]"\n]|{_STRING})*+\])?{_GAP}::=)
    | (?P<name>{_NAME})
    | (?P<string>{_STRING})
    | (?P<set>\[(?:[^\]\\]|\\.)*+\])
    | (?P<count>\{{\s*+(?P<low>[0-9]*+)\s*+(?:(?P<comma>,)\s*+(?P<high>-1|[0-9]*+)\s*+)?\}})
    | (?P<token>!?<[^\s<>]++>)
    | (?P<mark>\(=|::=|.)
    | (?P<end>\Z))""",
    re.VERBOSE | re.DOTALL,
)
_SUFFIXES = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_UNEXPECTED = {
    '"': "a string that is never closed",
    "[": "a character class that is never closed",
    "{": "a count must be {n}, {m,} or {m,n}",
    "'": "a string takes double quotes",
    "::=": "::= must follow a rule's name",
}


class Parsed(NamedTuple):
    grammar: Grammar
    origins: dict[int, Origin]
    """Where each named rule is defined."""
    literals: tuple[str, ...]


def parse(text: str, settings: Settings) -> Parsed:
    parser = _Parser(text, settings)
    try:
        return parser.grammar()
    except Malformed as error:
        # llama.cpp lets a literal span lines, but if things then go wrong, a quote was left out.
        raise (parser.runaway or error).refusal(text) from None


class _Parser:
    def __init__(self, text: str, settings: Settings) -> None:
        self.runaway: Malformed | None = None
        self._text = text
        self._settings = settings
        self._rules = Rules()
        self._macros = Macros(self._rules, settings)
        self._refs = {"root": (self._rules.reserve(), 0)}
        """Each with the position of its first use."""
        self._origins: dict[int, Origin] = {}
        self._attributes: dict[int, str] = {}
        self._literals: dict[str, Node] = {}
        self._items_left = settings.max_grammar_nodes
        self._tokens = _TOKEN.finditer(text)
        self._advance()

    def grammar(self) -> Parsed:
        while self._kind != "end":
            self._rule()
        if 0 not in self._origins:
            raise GuardError(Cause.INVALID_CONSTRAINT, 'the grammar has no rule named "root"')
        for name, (ref, position) in self._refs.items():
            if ref.rule not in self._origins:
                raise Malformed(f'rule "{excerpt(name)}" is not defined', position)
        bodies = self._rules.bodies
        for rule in rule_order(list(map(refs, bodies))) if self._attributes else ():
            if source := self._attributes.get(rule):
                bodies[rule] = with_attributes(bodies, rule, source, self._origins[rule].position)
        return Parsed(Grammar(tuple(bodies)), self._origins, tuple(self._macros.literals))

    def _advance(self) -> None:
        self._token = next(self._tokens)
        self._kind = self._token.lastgroup or ""
        self._source = self._token[self._kind]
        self._position = self._token.start(self._kind)

    def _rule(self) -> None:
        if self._kind != "head":
            if not self._origins and self._source.isprintable():
                raise Malformed('expected a rule, such as root ::= "yes" | "no"', self._position)
            raise self._unexpected()
        gap = self._text[self._token.start() : self._position]
        if self._token.start() and "\n" not in gap and "\r" not in gap:
            raise Malformed("a rule must start on a new line", self._position)
        rule = self._ref(name := self._token["defined"]).rule
        if rule in self._origins:
            raise Malformed(f'rule "{excerpt(name)}" is defined twice', self._position)
        self._origins[rule] = Origin(name, self._text, self._position)
        if attributes := self._token["attributes"]:
            self._attributes[rule] = attributes.strip()[1:-1]
        self._advance()
        self._rules.bodies[rule] = self._choice(0)
        if self._source == "(=":
            # It tells xgrammar what follows the rule, to save work. It is no part of the language.
            self._group(0)

    def _choice(self, depth: int) -> Node:
        options = [self._sequence(depth)]
        while self._source == "|":
            self._advance()
            options.append(self._sequence(depth))
        return _choice_of(options)

    def _sequence(self, depth: int) -> Node:
        items = []
        while (item := self._atom(depth)) is not None:
            while self._kind == "count" or self._source in _SUFFIXES:
                item = repeat(item, *(_SUFFIXES.get(self._source) or self._count()))
                self._advance()
            items.append(item)
            self._items_left -= 1
            if self._items_left < 0:
                raise too_large(self._settings)
        return items[0] if len(items) == 1 else seq(*items)

    def _atom(self, depth: int) -> Node | None:
        if self._source == "(":
            return self._group(depth)
        node: Node
        if self._kind == "name":
            if self._source in MACROS and self._is_followed_by("("):
                return self._macro(depth)
            node = self._ref(self._source)
        elif self._kind in ("string", "set"):
            node = self._literal()
        elif self._source == ".":
            node = ANY_CHAR
        elif self._kind == "token":
            node = read_token(self._source, self._position)
        else:
            return None
        self._advance()
        return node

    def _group(self, depth: int) -> Node:
        opened = self._position
        self._check_depth(depth + 1)
        self._advance()
        node = self._choice(depth + 1)
        if self._source != ")":
            raise self._unclosed(opened)
        self._advance()
        return node

    def _is_followed_by(self, mark: str) -> bool:
        following = _TOKEN.match(self._text, self._token.end())
        return following is not None and following["mark"] == mark

    def _macro(self, depth: int) -> Node:
        name, position = self._source, self._position
        self._advance()
        values, named = self._arguments(depth, position)
        return self._macros.node(name, values, named, position)

    def _arguments(self, depth: int, opened: int) -> tuple[list[Any], dict[str, Any]]:
        """From an opening parenthesis to its match."""
        self._check_depth(depth + 1)
        values: list[Any] = []
        named: dict[str, Any] = {}
        while self._source != ")":
            self._advance()
            if self._kind == "name" and self._is_followed_by("="):
                key = self._source
                self._advance()
                self._advance()
                named[key] = self._argument(depth, opened)
            elif self._source != ")":
                values.append(self._argument(depth, opened))
            if self._source not in (",", ")"):
                raise self._unclosed(opened)
        self._advance()
        return values, named

    def _argument(self, depth: int, opened: int) -> Any:
        value: Any
        if self._source == "(":
            return tuple(self._arguments(depth + 1, opened)[0])
        if self._kind == "string" and isinstance(literal := self._literal(), Text):
            value = literal.value
        elif self._kind != "name":
            raise self._unclosed(opened)
        elif self._source in ("true", "false"):
            value = self._source == "true"
        elif re.fullmatch("[0-9]{1,10}", self._source):
            value = int(self._source)
        else:
            value = self._ref(self._source)
        self._advance()
        return value

    def _unclosed(self, opened: int) -> Malformed:
        if self._kind in ("end", "head"):
            return Malformed("a parenthesis that is never closed", opened)
        return self._unexpected()

    def _literal(self) -> Node:
        if self._source not in self._literals:
            if "\n" in self._source and self.runaway is None:
                self.runaway = Malformed(_UNEXPECTED[self._source[0]], self._position)
            reader = read_string if self._kind == "string" else read_class
            self._literals[self._source] = reader(self._source, self._position)
        return self._literals[self._source]

    def _count(self) -> tuple[int, int | None]:
        low, high = self._token["low"], self._token["high" if self._token["comma"] else "low"]
        if not low and not high:
            raise Malformed(_UNEXPECTED["{"], self._position)
        if any(len(number) > 20 for number in (low, high)):
            raise Malformed("too large a count", self._position)
        if high in ("", "-1"):
            return int(low or 0), None
        if int(high) < int(low or 0):
            raise Malformed("a count whose minimum is above its maximum", self._position)
        return int(low or 0), int(high)

    def _ref(self, name: str) -> Ref:
        if name not in self._refs:
            self._refs[name] = self._rules.reserve(), self._position
        return self._refs[name][0]

    def _check_depth(self, depth: int) -> None:
        if depth > self._settings.max_depth:
            raise too_deep(self._settings, f" at {line_and_column(self._text, self._position)}")

    def _unexpected(self) -> Malformed:
        if self._kind == "count" or self._source in _SUFFIXES:
            return Malformed("nothing to repeat", self._position)
        cause = _UNEXPECTED.get(self._source) or f"unexpected {excerpt(self._source, 2)}"
        return Malformed(cause, self._position)


def _choice_of(options: list[Node]) -> Node:
    """A generated automaton has an option for each character: `"a" s | "b" s` is `[ab] s`."""
    others = []
    steps = defaultdict(list)
    for option in options:
        match option:
            case Seq((first, Ref() as rule)) if as_ranges(first):
                steps[rule].append(first)
            case _:
                others.append(option)
    return alt(*others, *(seq(alt(*firsts), rule) for rule, firsts in steps.items()))

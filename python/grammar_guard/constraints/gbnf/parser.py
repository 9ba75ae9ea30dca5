"""Parses llama.cpp's GBNF and xgrammar's EBNF, which differ too little to need two parsers."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

from grammar_guard.constraints.build import ANY_CHAR, alt, as_ranges, optional, repeat, seq
from grammar_guard.constraints.gbnf.literals import Malformed, read_class, read_string
from grammar_guard.constraints.ir import Node, Ref, Seq
from grammar_guard.constraints.limits import too_deep, too_large
from grammar_guard.constraints.places import excerpt, line_and_column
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
_MACROS = {"TagDispatch", "TokenTagDispatch", "Token", "ExcludeToken", "Regex", "Substring"}
_UNEXPECTED = {
    '"': "a string that is never closed",
    "[": "a character class that is never closed",
    "{": "a count must be {n}, {m,} or {m,n}",
    "'": "a string takes double quotes",
    "::=": "::= must follow a rule's name",
}


@dataclass
class Rule:
    name: str
    position: int
    """Of its definition or, while it has none, of its first use."""
    body: Node | None = None


@dataclass
class Parsed:
    rules: list[Rule] = field(default_factory=lambda: [Rule("root", 0)])
    native: bool = False
    """Whether it uses xgrammar's macros or attributes. Then only the links between rules hold."""


def parse(text: str, settings: Settings) -> Parsed:
    parser = _Parser(text, settings)
    try:
        return parser.grammar()
    except Malformed as error:
        # llama.cpp lets a literal span lines, but if things then go wrong, a quote was left out.
        fault = parser.runaway or error
        place = line_and_column(text, fault.position)
        detail = f"the grammar is malformed at {place}: {fault.cause}"
        raise GuardError(Cause.INVALID_CONSTRAINT, detail) from None


class _Parser:
    def __init__(self, text: str, settings: Settings) -> None:
        self.runaway: Malformed | None = None
        self._text = text
        self._settings = settings
        self._parsed = Parsed()
        self._refs = {"root": Ref(0)}
        self._literals: dict[str, Node] = {}
        self._items_left = settings.max_grammar_nodes
        self._tokens = _TOKEN.finditer(text)
        self._advance()

    def grammar(self) -> Parsed:
        while self._kind != "end":
            self._rule()
        root, *others = self._parsed.rules
        if root.body is None:
            raise GuardError(Cause.INVALID_CONSTRAINT, 'the grammar has no rule named "root"')
        for rule in others:
            if rule.body is None:
                raise Malformed(f'rule "{excerpt(rule.name)}" is not defined', rule.position)
        return self._parsed

    def _advance(self) -> None:
        self._token = next(self._tokens)
        self._kind = self._token.lastgroup or ""
        self._source = self._token[self._kind]
        self._position = self._token.start(self._kind)

    def _rule(self) -> None:
        if self._kind != "head":
            if self._parsed.rules == Parsed().rules:
                raise Malformed('expected a rule, such as root ::= "yes" | "no"', self._position)
            raise self._unexpected()
        gap = self._text[self._token.start() : self._position]
        if self._token.start() and "\n" not in gap and "\r" not in gap:
            raise Malformed("a rule must start on a new line", self._position)
        rule = self._parsed.rules[self._ref(self._token["defined"]).rule]
        if rule.body is not None:
            raise Malformed(f'rule "{excerpt(rule.name)}" is defined twice', self._position)
        rule.position = self._position
        self._parsed.native |= self._token["attributes"] is not None
        self._advance()
        rule.body = self._choice(0)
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
            if self._source in _MACROS and self._is_call():
                return self._macro(depth)
            node = self._ref(self._source)
        elif self._kind in ("string", "set"):
            node = self._literal()
        elif self._source == ".":
            node = ANY_CHAR
        elif self._kind == "token":
            place = line_and_column(self._text, self._position)
            detail = f"the grammar names a token at {place}; write its text in double quotes"
            raise GuardError(Cause.UNSUPPORTED, detail)
        else:
            return None
        self._advance()
        return node

    def _group(self, depth: int) -> Node:
        opened = self._position
        self._check_depth(depth + 1)
        self._advance()
        node = self._choice(depth + 1)
        if self._kind in ("end", "head"):
            raise Malformed("a parenthesis that is never closed", opened)
        if self._source != ")":
            raise self._unexpected()
        self._advance()
        return node

    def _is_call(self) -> bool:
        following = _TOKEN.match(self._text, self._token.end())
        return following is not None and following["mark"] == "("

    def _macro(self, depth: int) -> Node:
        """Skips the arguments, which are xgrammar's to judge, but for the rules that they name."""
        self._parsed.native = True
        opened, level, previous = self._position, 0, ""
        links = []
        while level or previous != ")":
            if self._kind == "name" and previous == "," and level == 2 and _is_rule(self._source):
                links.append(optional(self._ref(self._source)))
            previous = self._source
            self._advance()
            level += (previous == "(") - (previous == ")")
            self._check_depth(depth + level)
            if self._kind in ("end", "head") and (level or previous != ")"):
                raise Malformed("a parenthesis that is never closed", opened)
        return seq(ANY_CHAR, *links)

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
            self._refs[name] = Ref(len(self._refs))
            self._parsed.rules.append(Rule(name, self._position))
        return self._refs[name]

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


def _is_rule(argument: str) -> bool:
    return argument not in ("true", "false") and not argument.lstrip("-").isdigit()

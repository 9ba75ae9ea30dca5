"""Respells a Lark grammar so that the `lark` package can load it.

Its loader knows no extension of xgrammar or llguidance, and opens files to import from. So it is
given only rules, under names of ours. Each literal, import and extension becomes a declared
terminal, a *leaf*, whose meaning stays here.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

from grammar_guard.constraints.build import MAX_COUNT
from grammar_guard.constraints.lark.leaves import Leaf, Pattern, common_library, read_leaf
from grammar_guard.constraints.limits import too_deep, too_large
from grammar_guard.constraints.places import Malformed, excerpt, line_and_column
from grammar_guard.constraints.schema.source import load
from grammar_guard.settings import Settings

_ = r"[^\S\r\n]*+"
_NAME = r"[^\W\d](?:\w|-(?!>))*+"
_STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
_REGEX = r"/(?:[^/\\]|\\[\s\S])++/[imslux]*+"
_VALUE = rf"{_STRING}i?|{_REGEX}|[\w.+-]++"
_PRIORITY = rf"(?:{_}\.{_}[+-]?[0-9]++)?"
HEAD = re.compile(
    rf"""[?!]*+{_}(?P<name>{_NAME}){_PRIORITY}
    (?:{_}\[(?P<attributes>(?:{_VALUE}|[\s,=])*+)\])?
    (?:{_}\{{(?P<parameters>[\w\s,-]*+)\}})?{_PRIORITY}(?P<parametric>::_)?{_}:(?![:=])""",
    re.VERBOSE,
)
_ATTRIBUTE = re.compile(rf"(\w+)\s*(?:=\s*({_VALUE}))?")
_IMPORT = re.compile(
    rf"""{_}(?P<path>[\w.]*+){_}(?:\((?P<names>[\w\s,]*+)\)|->{_}(?P<alias>{_NAME}))?""", re.VERBOSE
)
_TOKEN = re.compile(
    rf"""(?P<skipped>[^\S\r\n]++ | (?:\#|//)[^\r\n]*+ | \\{_}(?:\r\n?|\n) | ->{_}{_NAME})
    | (?P<newline>[\r\n]++)
    | (?P<range>{_STRING}{_}\.\.{_}{_STRING}) | (?P<string>{_STRING}i?) | (?P<regex>{_REGEX})
    | (?P<token><\[[^\]\r\n]*+\]>|<[^<>\s]++>)
    | (?P<directive>%\w++) | (?P<name>{_NAME})
    | (?P<count>\{{\s*+(?P<low>[0-9]*+)\s*+(?:,\s*+(?P<high>[0-9]*+)\s*+)?\}})
    | (?P<tilde>~{_}(?P<least>[0-9]++)(?:{_}\.\.{_}(?P<most>[0-9]++))?)
    | (?P<mark>.)""",
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_UNEXPECTED = {
    '"': "a string that is never closed",
    "/": "a regex that is never closed",
    **dict.fromkeys("'“”‘’", "a string takes straight double quotes"),
}
_NO_EFFECT = {
    "no_forcing": (True, False),
    "allow_initial_skip": (True,),
    "allow_invalid_utf8": (False,),
}


class ForLLGuidance(Exception):
    """The grammar uses a part of llguidance's dialect that has no normal form."""


@dataclass
class Symbol:
    name: str
    """As the user wrote it."""
    position: int
    """Of its last definition or, while it has none, of its first use."""
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def is_terminal(self) -> bool:
        return self.name.lstrip("_%")[:1].isupper()


class Spelling:
    """The rewritten grammar that starts at `start`. One inside `%lark { }` ends at its brace."""

    def __init__(self, text: str, settings: Settings, start: int = 0, depth: int = 0) -> None:
        self.text = text
        self.symbols: dict[str, Symbol] = {}
        """Rules and terminals, by our names for them."""
        self.leaves: dict[str, tuple[Leaf | Spelling, int]] = {}
        """Each with its position."""
        self.ignored: list[str] = []
        self.start = self.end = start
        self._settings = settings
        self._depth = depth
        self._names: dict[str, str] = {}
        self._words: list[tuple[str, int]] = []
        self._imports: dict[tuple[str, str], int] = {}
        self._open: list[int] = []
        self._scan()
        self.source = " ".join(word for word, _ in self._words)

    def name_of(self, name: str) -> str | None:
        return self._names.get(name)

    def origin(self, position: int) -> int:
        """From a position in `source` to that in `text`."""
        starts = [found.start() for found in re.finditer("[^ ]+", self.source)]
        return self._words[bisect_right(starts, position) - 1][1]

    def _scan(self) -> None:
        text, at_head = self.text, True
        while self.end < len(text):
            if at_head and (head := HEAD.match(text, self.end)) and not head[0][0].isspace():
                self._head(head)
                at_head = False
                continue
            token = _TOKEN.match(text, self.end)
            assert token is not None
            self.end = token.end()
            if token[0] == "}" and self._depth and not self._open:
                break
            if token.lastgroup == "newline" and not self._open:
                self._emit("\n", token.start())
                at_head = True
            elif token.lastgroup not in ("skipped", "newline"):
                is_stray = token.lastgroup != "directive" and token[0] != "|"
                if at_head and is_stray and token[0].isprintable():
                    raise Malformed('expected a rule, such as start: "yes" | "no"', token.start())
                self._token(token)
                at_head = token[0] in ("%override", "%extend")
        else:
            if self._open or self._depth:
                opened = self._open[-1] if self._open else self.start - 1
                raise Malformed("a bracket that is never closed", opened)
        self._finish()

    def _finish(self) -> None:
        body, self._words = self._words, []
        for (name, alias), position in self._imports.items():
            symbol = self._symbol(alias, position)
            leaf = self._leaf(Pattern(common_library()[name]), position)
            self._emit(f"{symbol}:{leaf}\n", position)
        self._words += body
        self._emit("\n", max(self.end - 1, 0))
        for word in ["%declare", *self.leaves] if self.leaves else ():
            self._emit(word, self.start)

    def _emit(self, word: str, position: int) -> None:
        if len(self._words) > self._settings.max_grammar_nodes:
            raise too_large(self._settings)
        self._words.append((word, position))

    def _symbol(self, name: str, position: int) -> str:
        ours = self._names.setdefault(name, f"n{len(self._names)}")
        self.symbols.setdefault(ours, Symbol(name, position))
        return ours

    def _leaf(self, leaf: Leaf | Spelling, position: int) -> str:
        self.leaves[name := f"L{len(self.leaves)}"] = leaf, position
        return name

    def _head(self, head: re.Match[str]) -> None:
        if head["parametric"]:
            raise ForLLGuidance
        position, self.end = head.start("name"), head.end()
        symbol = self.symbols[name := self._symbol(head["name"], position)]
        symbol.position = position
        symbol.attributes.update(_ATTRIBUTE.findall(head["attributes"] or ""))
        if head["parameters"] is not None:
            names = (self._symbol(each.strip(), position) for each in head["parameters"].split(","))
            name += "{" + ",".join(names) + "}"
        self._emit(name + ":", position)

    def _token(self, token: re.Match[str]) -> None:
        kind, source, position = token.lastgroup, token[0], token.start()
        if kind == "name":
            self._emit(self._symbol(source, position), position)
        elif kind == "directive":
            self._directive(source, position)
        elif kind in ("count", "tilde"):
            self._emit(_count(token), position)
        elif kind != "mark":
            self._emit(self._leaf(read_leaf(source, position), position), position)
        elif source in "&~" or re.match("::[^=]", self.text[position : position + 3]):
            raise ForLLGuidance
        elif source in "([{}])|,?*+":
            self._bracket(source, position)
            self._emit(source, position)
        else:
            raise Malformed(_UNEXPECTED.get(source) or f"unexpected {excerpt(source)}", position)

    def _bracket(self, mark: str, position: int) -> None:
        if mark in _CLOSERS:
            self._open.append(position)
            self._check_depth(position)
        elif mark in ")]}" and (not self._open or _CLOSERS[self.text[self._open.pop()]] != mark):
            raise Malformed(f"unexpected {mark}", position)

    def _check_depth(self, position: int, more: int = 0) -> None:
        if self._depth + len(self._open) + more > self._settings.max_depth:
            raise too_deep(self._settings, f" at {line_and_column(self.text, position)}")

    def _directive(self, name: str, position: int) -> None:
        if name in ("%override", "%extend", "%declare"):
            self._emit(name, position)
        elif name == "%ignore":
            self.ignored.append(self._symbol(f"%IGNORE {len(self.ignored) + 1}", position))
            self._emit(self.ignored[-1] + ":", position)
        elif name == "%import":
            self._import(position)
        elif name in ("%json", "%regex"):
            self._emit(self._leaf(read_leaf(name, position, self._json()), position), position)
        elif name in ("%llguidance", "%grammar_options"):
            if not isinstance(options := self._json(), dict):
                raise Malformed(f"{name} takes a JSON object", position)
            if options.get("allow_invalid_utf8"):
                raise Malformed("allow_invalid_utf8 cannot be on: replies are UTF-8", position)
            if any(value not in _NO_EFFECT.get(key, ()) for key, value in options.items()):
                raise ForLLGuidance
        elif name == "%lark" and (brace := re.compile(r"\s*\{").match(self.text, self.end)):
            self._check_depth(position, 1)
            depth = self._depth + len(self._open) + 1
            inner = Spelling(self.text, self._settings, brace.end(), depth)
            self.end = inner.end
            self._emit(self._leaf(inner, position), position)
        else:
            raise Malformed(f"unexpected {excerpt(name)}", position)

    def _import(self, position: int) -> None:
        found = _IMPORT.match(self.text, self.end)
        assert found is not None
        self.end = found.end()
        library, _, last = found["path"].rpartition(".")
        if found["names"] is not None:
            library = found["path"]
        if library != "common":
            raise Malformed("only the library common can be imported", position)
        for name in [last] if found["names"] is None else re.findall(r"\w+", found["names"]):
            if name not in common_library():
                raise Malformed(f'the library common has no "{excerpt(name)}"', position)
            self._imports.setdefault((name, found["alias"] or name), position)

    def _json(self) -> Any:
        start = self.end
        while self.text[start : start + 1].isspace():
            start += 1
        try:
            self.end = json.JSONDecoder(parse_int=str, strict=False).raw_decode(self.text, start)[1]
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise Malformed(f"bad JSON: {cause}", error.pos) from None
        return load(self.text[start : self.end], "schema", self._settings)


def _count(token: re.Match[str]) -> str:
    """As the loader's `~low..high`, where -1 is no bound."""
    low = token["least"] or token["low"]
    high = next(each for each in (token["most"], token["high"], low) if each is not None)
    if not low and not high:
        raise Malformed("a count must be {n}, {m,} or {m,n}", token.start())
    if max(len(low), len(high)) > 20 or int(low or 0) > MAX_COUNT:
        raise Malformed("too large a count", token.start())
    if high and int(high) < int(low or 0):
        raise Malformed("a count whose minimum is above its maximum", token.start())
    return f"~{low or 0}..{high if high and int(high) <= MAX_COUNT else -1}"

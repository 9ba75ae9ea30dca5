"""xgrammar's macros, such as `Regex("a+")` and `TagDispatch(("<f>", call))`."""

from __future__ import annotations

from functools import partial
from typing import Any

from grammar_guard.constraints import free_text, regex, walk
from grammar_guard.constraints.build import (
    NOTHING,
    alt,
    chars,
    optional,
    ranges_of,
    repeat,
    seq,
    subtract,
    union,
)
from grammar_guard.constraints.ir import Chars, Grammar, Node, Ref, Text, Token
from grammar_guard.constraints.places import Malformed
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.substrings import substrings
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_DISPATCH = {"loop_after_dispatch": bool, "excludes": tuple}
MACROS: dict[str, tuple[str, dict[str, type]]] = {
    "Regex": ('"pattern"', {"json_string": bool, "flags": str}),
    "Substring": ('"chunk", ...', {}),
    "Token": ("id, ...", {}),
    "ExcludeToken": ("id, ...", {}),
    "TagDispatch": ('("trigger", rule), ...', _DISPATCH),
    "TokenTagDispatch": ("(id, rule), ...", _DISPATCH),
}
"""How each one's arguments are written, and the types of those that it takes by name."""
_ESCAPED_IN_JSON = union([(0, 0x1F)], ranges_of('"\\'))


class Macros:
    """An argument is a string, a number, a boolean, a `Ref` or a tuple of these."""

    def __init__(self, rules: Rules, settings: Settings) -> None:
        self.literals: list[str] = []
        self._rules = rules
        self._settings = settings

    def node(self, name: str, values: list[Any], named: dict[str, Any], position: int) -> Node:
        usage, options = MACROS[name]
        if all(isinstance(value, options.get(key, ())) for key, value in named.items()):
            excluded, loops = named.get("excludes", ()), named.get("loop_after_dispatch", True)
            match name, values:
                case "Regex", [str(pattern)] if set(named.get("flags", "")) <= set("isu"):
                    return self._regex(pattern, named, position)
                case "Substring", _ if _all(values, str):
                    return substrings(values, self._rules, self._settings)
                case "Token" | "ExcludeToken", [_, *_] if _all(values, int):
                    return _token(values, negated=name != "Token")
                case "TagDispatch", _ if _are_pairs(values, str) and _all(excluded, str):
                    if all((*excluded, *dict(values))):
                        return self._dispatch(dict(values), excluded, loops)
                case "TokenTagDispatch", _ if _are_pairs(values, int) and _all(excluded, int):
                    free = repeat(_token([*dict(values), *excluded], negated=True))
                    call = alt(*(seq(_token([token]), rule) for token, rule in values))
                    return seq(free, repeat(seq(call, free)) if loops else optional(call))
        usage = ", ".join([usage, *(f"{option}=..." for option in options)])
        raise Malformed(f"expected {name}({usage})", position)

    def _dispatch(self, following: dict[str, Node], excluded: tuple[str, ...], loops: bool) -> Node:
        self.literals += following
        free = partial(free_text.any_text, rules=self._rules)
        until = partial(free_text.until, rules=self._rules, free=free)
        return free_text.dispatch(following, excluded, loops, free, until)

    def _regex(self, pattern: str, named: dict[str, Any], position: int) -> Node:
        flags = named.get("flags", "s")
        try:
            reading = regex.read_regex(f"(?{flags}u){pattern}", self._settings)
        except GuardError as error:
            if error.cause is Cause.LIMIT:
                raise
            if error.cause is Cause.UNSATISFIABLE:
                return NOTHING
            raise Malformed(f"a bad regex: {error.detail.rpartition(': ')[2]}", position) from None
        if reading.deferred:
            raise Malformed(f"no mask can enforce a {reading.deferred[0]}", position)
        assert isinstance(reading.form, Grammar)
        node = reading.form.rules[0]
        return walk.transform(node, _unescaped_only) if named.get("json_string") else node


def _unescaped_only(node: Node) -> Node:
    if isinstance(node, Text) and any(each < " " or each in '"\\' for each in node.value):
        return NOTHING
    return chars(subtract(node.ranges, _ESCAPED_IN_JSON)) if isinstance(node, Chars) else node


def _token(ids: list[int], negated: bool = False) -> Token:
    return Token(ranges=tuple((each, each) for each in sorted(set(ids))), negated=negated)


def _all(values: Any, kind: type) -> bool:
    return all(type(value) is kind for value in values)


def _are_pairs(values: list[Any], kind: type) -> bool:
    return _all(values, tuple) and all([*map(type, pair)] == [kind, Ref] for pair in values)

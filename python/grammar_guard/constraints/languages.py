"""The regex or Lark grammar that `x-grammar` gives a schema's string."""

from __future__ import annotations

from functools import lru_cache, partial

from grammar_guard.constraints import walk
from grammar_guard.constraints.assembly import MaskAssembly
from grammar_guard.constraints.build import seq
from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.ir import Capped, Grammar, Node, Token, Unique
from grammar_guard.constraints.parsing import Parser
from grammar_guard.constraints.prune import prune
from grammar_guard.constraints.regex import read_regex
from grammar_guard.constraints.tags.pieces import language
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings


@lru_cache(maxsize=64)
def read_language(source: str, style: JsonStyle, settings: Settings) -> Reading:
    """Of the string's text, which is yet to be quoted. A regex has one rule, with no `Ref`.

    `source` is as in `model.LANGUAGE`.
    """
    syntax, _, definition = source.partition(":")
    if syntax == "regex":
        return read_regex(definition, settings)
    assembly = MaskAssembly(style, settings)
    stated = assembly.reading(language("grammar", definition, assembly)).stated

    def quotable(node: Node) -> Node:
        if isinstance(node, Token | Capped):
            detail = "the grammar of a string cannot name a token or count tokens"
            raise GuardError(Cause.UNSUPPORTED, detail)
        if isinstance(node, Unique):
            # No mask can compare values that are written inside a string.
            assembly.deferred["distinct items or keys in the grammar of a string"] = None
            return seq(node.value, node.rest)
        return node

    grammar = Grammar(tuple(walk.transform(rule, quotable) for rule in assembly.rules.bodies))
    return Reading(prune(grammar), deferred=tuple(assembly.deferred), stated=stated)


@lru_cache(maxsize=16)
def follows(source: str, value: str, settings: Settings) -> bool:
    try:
        _parser(source, settings).parse(value)
    except GuardError:
        return False
    return True


@lru_cache(maxsize=16)
def _parser(source: str, settings: Settings) -> Parser:
    syntax, _, definition = source.partition(":")
    field = "pattern" if syntax == "regex" else "grammar"
    return Parser(partial(language, field, definition), settings, {})

"""Reads an `ebnf` constraint: llama.cpp's GBNF, xgrammar's EBNF, or Lark."""

from __future__ import annotations

from grammar_guard.constraints import walk
from grammar_guard.constraints.build import NOTHING
from grammar_guard.constraints.forms import NativeGrammar, Reading
from grammar_guard.constraints.gbnf.lark import check_lark, is_lark
from grammar_guard.constraints.gbnf.loops import make_loops
from grammar_guard.constraints.gbnf.parser import Rule, parse
from grammar_guard.constraints.gbnf.regular import untangle_rules
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.places import excerpt, line_and_column
from grammar_guard.constraints.prune import productive_rules, prune
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

__all__ = ["read_grammar"]


def read_grammar(text: str, settings: Settings) -> Reading:
    text = text.removeprefix("\ufeff")
    if is_lark(text):
        check_lark(text, settings)
        return Reading(NativeGrammar("lark", text))
    parsed = parse(text, settings)
    grammar = Grammar(tuple(rule.body or NOTHING for rule in parsed.rules))
    try:
        grammar = prune(grammar, settings)
    except GuardError as error:
        if error.cause is not Cause.UNSATISFIABLE:
            raise
        detail = _why_empty(text, parsed.rules, productive_rules(grammar))
        raise GuardError(error.cause, detail) from None
    if parsed.native:
        return Reading(NativeGrammar("ebnf", text))
    return Reading(untangle_rules(make_loops(grammar)))


def _why_empty(text: str, rules: list[Rule], live: set[int]) -> str:
    """Follows the rules that match nothing down to one that is itself at fault."""
    index, seen = 0, set()
    cause = "has no way to end"
    while index not in seen:
        seen.add(index)
        dead = [link for link in walk.refs(rules[index].body or NOTHING) if link not in live]
        if dead:
            index = dead[0]
        else:
            cause = "needs a character from an empty class"
    name, place = excerpt(rules[index].name), line_and_column(text, rules[index].position)
    return f'the grammar can match nothing: rule "{name}" at {place} {cause}'

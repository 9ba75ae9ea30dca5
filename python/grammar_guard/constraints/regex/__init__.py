"""Reads a `regex` constraint, and the `pattern` of a JSON schema."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints import build, walk
from grammar_guard.constraints.automata import Budget
from grammar_guard.constraints.build import NOTHING, is_nothing
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Grammar, Node
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.regex.classes import PATTERN, REGEX, Dialect
from grammar_guard.constraints.regex.edges import anchor
from grammar_guard.constraints.regex.lazy import stop_early
from grammar_guard.constraints.regex.looks import Resolver
from grammar_guard.constraints.regex.syntax import parse
from grammar_guard.constraints.regex.translate import Translator
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

__all__ = ["pattern_node", "read_regex", "read_terminal"]

_LITERAL = r"(?:[^][\\|(){}?*+.^$]++|\\[^0-9A-Za-z])*+"
_CHOICES = re.compile(rf"\(\?:({_LITERAL}(?:\|{_LITERAL})++)\)")
_CHOICE = re.compile(rf"({_LITERAL})\|")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)


def read_regex(text: str, settings: Settings) -> Reading:
    """A reply satisfies the reading only if it satisfies Python's `re.fullmatch`."""
    if choices := _CHOICES.fullmatch(text):  # As `guided_choice` is. Python's parser is slow.
        values = (_ESCAPED.sub(r"\1", each) for each in _CHOICE.findall(f"{choices[1]}|"))
        return Reading(Grammar((build.alt(*map(build.text, values)),)))
    reading = _reading(text, settings, stops_early=False)
    if reading.form == Grammar((NOTHING,)):
        raise GuardError(Cause.UNSATISFIABLE, "the regex can match nothing")
    return reading


def read_terminal(text: str, settings: Settings) -> Reading:
    """A regex in a lexer's sense: a lazy one ends at its first match. It may match nothing."""
    read = _kept_reading if len(text) <= limits.KEPT_PATTERN_LENGTH else _reading
    return read(text, settings, stops_early=True)


def _reading(text: str, settings: Settings, stops_early: bool) -> Reading:
    source, written = parse(text, settings)
    tree = stop_early(written) if stops_early else written
    node, inexact = _node(tree, REGEX, settings)
    if not inexact or is_nothing(node):
        return Reading(Grammar((node,)))
    check = _WholeMatch(source, " or ".join(inexact), is_lazy=tree is not written)
    check.compile()
    return Reading(Grammar((node,)), check, tuple(f"{kind} in the regex" for kind in inexact))


_kept_reading = lru_cache(maxsize=limits.KEPT_NODES)(_reading)


def pattern_node(pattern: str, settings: Settings, wide: bool = False) -> tuple[Node, bool]:
    """The strings in which both ECMA-262 and Python find the pattern, and whether that is exact.

    If not, the node is a superset. It has no `Ref`, may hold a `Both`, and is
    `NOTHING` for a pattern that no string matches. `wide` asks for those in which either finds it.
    """
    node, inexact = _node(parse(pattern, settings)[1], PATTERN, settings, wide)
    return node, not inexact or (is_nothing(node) and not wide)


def _node(
    tree: Any, dialect: Dialect, settings: Settings, wide: bool = False
) -> tuple[Node, list[str]]:
    """With the kinds of syntax for which it is only a superset."""
    translator = Translator(dialect, settings)
    node = translator.translate(tree, negated=wide)
    if walk.size(node) > settings.max_grammar_nodes:
        raise too_large(settings)
    resolver = Resolver(translator.looks, Budget(limits.REGEX_STEPS))
    node = resolver.resolve(anchor(node, dialect.searches))
    return node, [*translator.inexact, *([] if resolver.exact else ["lookaround"])]


@dataclass(frozen=True)
class _WholeMatch:
    source: str
    rules: str
    is_lazy: bool

    def compile(self) -> re.Pattern[str]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return re.compile(self.source)
        except re.error as error:
            raise GuardError(
                Cause.UNSUPPORTED, f"the regex is not supported: {error.msg}"
            ) from None

    def __call__(self, reply: str) -> None:
        found = self.compile().match(reply) if self.is_lazy else self.compile().fullmatch(reply)
        if found is None or found.end() < len(reply):
            raise GuardError(Cause.FINAL_CHECK, f"the reply breaks a {self.rules} in the regex")

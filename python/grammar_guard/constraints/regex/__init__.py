"""Reads a `regex` constraint, and the `pattern` of a JSON schema."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import Budget
from grammar_guard.constraints.build import is_nothing, lexeme
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Grammar, Node
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.regex.classes import PATTERN, REGEX, Dialect
from grammar_guard.constraints.regex.edges import anchor
from grammar_guard.constraints.regex.looks import Resolver
from grammar_guard.constraints.regex.syntax import parse
from grammar_guard.constraints.regex.translate import Translator
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

__all__ = ["pattern_node", "read_regex"]

_AUTOMATON_STEPS = 1_500_000


def read_regex(text: str, settings: Settings) -> Reading:
    """A reply satisfies the reading only if it satisfies Python's `re.fullmatch`."""
    source, node, inexact = _read(text, REGEX, settings)
    if is_nothing(node):
        raise GuardError(Cause.UNSATISFIABLE, "the regex can match nothing")
    grammar = Grammar((lexeme(node),))
    if not inexact:
        return Reading(grammar)
    check = _FullMatch(source, " or ".join(inexact))
    check.compile()
    return Reading(grammar, check, tuple(f"{kind} in the regex" for kind in inexact))


def pattern_node(pattern: str, settings: Settings) -> tuple[Node, bool]:
    """The strings in which both ECMA-262 and Python find the pattern, and whether that is exact.

    If not, the node is a superset. It has no `Ref` or `Lexeme`, may hold a `Both`, and is
    `NOTHING` for a pattern that no string matches.
    """
    _, node, inexact = _read(pattern, PATTERN, settings)
    return node, not inexact or is_nothing(node)


def _read(text: str, dialect: Dialect, settings: Settings) -> tuple[str, Node, list[str]]:
    source, tree = parse(text, settings)
    translator = Translator(dialect, settings)
    node = translator.translate(tree)
    if walk.size(node) > settings.max_grammar_nodes:
        raise too_large(settings)
    resolver = Resolver(translator.looks, Budget(_AUTOMATON_STEPS))
    node = resolver.resolve(anchor(node, dialect.searches))
    return source, node, [*translator.inexact, *([] if resolver.exact else ["lookaround"])]


@dataclass(frozen=True)
class _FullMatch:
    source: str
    rules: str

    def compile(self) -> re.Pattern[str]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return re.compile(self.source)
        except re.error as error:
            raise GuardError(
                Cause.UNSUPPORTED, f"the regex is not supported: {error.msg}"
            ) from None

    def __call__(self, reply: str) -> None:
        if self.compile().fullmatch(reply) is None:
            raise GuardError(Cause.FINAL_CHECK, f"the reply breaks a {self.rules} in the regex")

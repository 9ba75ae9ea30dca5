"""Reads llama.cpp's GBNF and xgrammar's EBNF."""

from __future__ import annotations

from grammar_guard.constraints.capped import for_xgrammar
from grammar_guard.constraints.dead_rules import require_a_match
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.gbnf.parser import parse
from grammar_guard.constraints.ir import Capped
from grammar_guard.constraints.walk import postorder
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

__all__ = ["read_gbnf"]


def read_gbnf(text: str, settings: Settings) -> Reading:
    grammar, origins, literals = parse(text.removeprefix("\ufeff"), settings)
    require_a_match(grammar, origins)
    nodes = postorder(*grammar.rules) if "max_chars" in text else ()
    needs_xgrammar = any(isinstance(n, Capped) and n.characters is not None for n in nodes)
    if needs_xgrammar:
        grammar, dropped = for_xgrammar(grammar, settings)
        if dropped:
            raise GuardError(Cause.UNSUPPORTED, f"no mask can enforce {dropped[0]}")
    return Reading(grammar, needs_xgrammar=needs_xgrammar, literals=literals)

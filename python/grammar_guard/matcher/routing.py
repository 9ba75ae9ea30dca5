"""Chooses the engine for a grammar in the normal form, from the grammar alone."""

from __future__ import annotations

from dataclasses import replace

from grammar_guard.constraints.ir import Grammar
from grammar_guard.matcher.ebnf import Ebnf, write_ebnf
from grammar_guard.matcher.graph import TEXT, Graph, outside_lexemes
from grammar_guard.matcher.lark import write_lark
from grammar_guard.matcher.lexing import has_bare_text, mark_lexemes
from grammar_guard.matcher.protocol import Dialect, Plan

QUICK_MS = 80.0
"""xgrammar gets a grammar that it would compile in about this time with nothing cached."""
BEARABLE_MS = 2000.0
"""Or in this time, where llguidance would parse open text one character at a time."""

# xgrammar's time grows with a grammar's size several times as fast as llguidance's, even when all
# its lexemes are cached. These are about an object of six properties.
_MOST_STRUCTURE = 40
_MOST_PARTS = 180


def route(graph: Graph, grammar: Grammar) -> Plan:
    """Uses up `graph`, which is that of `grammar`."""
    if _is_small(graph) and (ebnf := write_ebnf(graph, QUICK_MS)):
        return ebnf_plan(ebnf)
    mark_lexemes(graph)
    if has_bare_text(graph) and (ebnf := write_ebnf(Graph(grammar), BEARABLE_MS)):
        return ebnf_plan(ebnf)
    return llguidance_plan(write_lark(graph))


def _is_small(graph: Graph) -> bool:
    if len(graph.order) > _MOST_PARTS:
        return False
    has_lexemes = any(part.marked for part in graph.order)
    return not has_lexemes or len(outside_lexemes(graph)) <= _MOST_STRUCTURE


def literals(graph: Graph) -> list[str]:
    return [part.value for part in graph.order if part.kind is TEXT]


def ebnf_plan(ebnf: Ebnf) -> Plan:
    return replace(xgrammar_plan("ebnf", ebnf.source, ebnf.cost_ms), has_cycle=ebnf.has_cycle)


def xgrammar_plan(dialect: Dialect, source: str, cost_ms: float) -> Plan:
    size = 65_536 + 100 * len(source) + int(10_000 * min(cost_ms, BEARABLE_MS))
    return Plan("xgrammar", dialect, source, size_bytes=size)


def llguidance_plan(source: str) -> Plan:
    return Plan("llguidance", "lark", source, size_bytes=(1 << 20) + 100 * len(source))

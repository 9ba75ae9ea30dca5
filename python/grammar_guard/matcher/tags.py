"""Plans a structural tag."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.forms import NativeTag
from grammar_guard.constraints.ir import Both, Grammar, Node
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import routing
from grammar_guard.matcher.ebnf import write_ebnf
from grammar_guard.matcher.graph import Graph
from grammar_guard.matcher.lark import write_lark
from grammar_guard.matcher.lexing import has_bare_text, mark_lexemes
from grammar_guard.matcher.native import scan, styled_literals
from grammar_guard.matcher.protocol import Plan
from grammar_guard.matcher.tokens import Spellings

_TEXT_FIELDS = {"value", "begin", "end", "triggers", "separator", "rules"}
_OPEN_TEXT = {"any_text", "triggered_tags", "dispatch", "any_tokens"}
_OPEN_TEXT_MS = 30.0
_QUICK_MS = 3 * routing.QUICK_MS  # In the open text of a tag, xgrammar's masks are far quicker.
_RULE_MS = 0.05


def plan_tag(tag: NativeTag, spellings: Spellings) -> Plan:
    writer = _Writer(spellings)
    written = writer.format(tag.format)
    plan = None
    needs_llguidance = writer.unwritten or writer.has_nested_markers()
    if tag.equivalent is not None and (needs_llguidance or writer.cost_ms > _QUICK_MS):
        graph = Graph(tag.equivalent)
        mark_lexemes(graph)
        if needs_llguidance or writer.cost_ms > routing.BEARABLE_MS or not has_bare_text(graph):
            plan = routing.llguidance_plan(write_lark(graph))
    if plan is None:
        if writer.unwritten:
            writer = _Writer(spellings, expand=True)
            written = writer.format(tag.format)
        source = json.dumps({"type": "structural_tag", "format": written}, ensure_ascii=False)
        plan = routing.xgrammar_plan("structural_tag", source, writer.cost_ms)
        terminals = frozenset(writer.terminals)
        plan = replace(plan, native=True, has_cycle=writer.has_cycle, token_terminals=terminals)
    return replace(plan, spelled_tokens=spellings.named_in(writer.literals))


class _Writer:
    """Copies a format, with its grammars as EBNF and its tokens as ids."""

    def __init__(self, spellings: Spellings, expand: bool = False) -> None:
        self._spellings = spellings
        self._expand = expand
        self._dearest_ms = 0.0
        self.cost_ms = 0.0
        self.unwritten = False
        self.has_cycle = False
        self.literals: list[str] = []
        self.terminals: set[int] = set()
        self._open_texts: list[set[str]] = []
        self._ends: list[str] = []  # Those of the innermost tag, which also stop open text.

    def has_nested_markers(self) -> bool:
        """Whether one marker of open text lies inside another. xgrammar's search for them then
        misses the inner one, or gives up the outer one too soon."""
        for markers in self._open_texts:
            tails = "\0".join([marker[1:] for marker in markers])
            if any(marker in tails for marker in markers if marker):
                return True
        return False

    def format(self, source: dict[str, Any]) -> dict[str, Any]:
        kind = source.get("type")
        if kind == "grammar":
            return {**source, "grammar": self._grammar(source["grammar"], source.get("syntax"))}
        if kind in ("json_schema", "qwen_xml_parameter"):
            self.literals += styled_literals(source)
            return source
        if kind == "regex":
            self.literals.append(source["pattern"].replace("\\", ""))
        outer_ends = self._ends
        if kind in _OPEN_TEXT:
            self.cost_ms += _OPEN_TEXT_MS
            triggers = source.get("triggers") or [rule[0] for rule in source.get("rules", ())]
            self._open_texts.append({*triggers, *source.get("excludes", ()), *outer_ends})
        elif isinstance(ends := source.get("end"), str | list):
            self._ends = [ends] if isinstance(ends, str) else ends
        copy = dict(source)
        if kind == "token":
            copy["token"] = self._token(source["token"])
        elif kind == "token_dispatch":
            copy["rules"] = [[self._token(token), then] for token, then in source["rules"]]
        if "trigger_tokens" in copy:
            copy["trigger_tokens"] = [self._token(token) for token in copy["trigger_tokens"]]
        if "exclude_tokens" in copy:
            copy["exclude_tokens"] = [self._spellings.id_of(t) for t in copy["exclude_tokens"]]
        copy = {field: self._field(field, value) for field, value in copy.items()}
        self._ends = outer_ends
        return copy

    def _field(self, field: str, value: Any) -> Any:
        if isinstance(value, dict):
            return self.format(value)
        if isinstance(value, list | tuple):
            return [self._field(field, item) for item in value]
        if isinstance(value, str) and field in _TEXT_FIELDS:
            self.literals.append(value)
        return value

    def _token(self, name: int | str) -> int:
        token = self._spellings.id_of(name)
        self.terminals.update(self._spellings.not_text([token]))
        return token

    def _grammar(self, grammar: Grammar | str, syntax: str | None) -> str:
        if isinstance(grammar, str):
            source, terminals, literals = scan(grammar, syntax == "lark", self._spellings)
            self.terminals |= terminals
            self.literals += literals
            return source
        graph = Graph(_without_both(grammar) if self._expand else grammar)
        self.literals += routing.literals(graph)
        if (ebnf := write_ebnf(graph, embedded=True)) is None:
            self.unwritten = True
            return ""
        # The schemas of a set of tools share their costly rules, which xgrammar compiles once.
        self.cost_ms += max(ebnf.cost_ms - self._dearest_ms, _RULE_MS * ebnf.source.count("\n"))
        self._dearest_ms = max(self._dearest_ms, min(ebnf.cost_ms, routing.QUICK_MS))
        self.has_cycle |= ebnf.has_cycle
        return ebnf.source


def _without_both(grammar: Grammar) -> Grammar:
    """For xgrammar, which has no intersection."""
    budget = automata.Budget(2_000_000)

    def expand(node: Node) -> Node:
        if not isinstance(node, Both):
            return node
        return automata.to_node(automata.to_dfa(node, budget), budget)

    try:
        return Grammar(tuple(walk.transform(rule, expand) for rule in grammar.rules))
    except automata.TooLarge:
        raise GuardError(
            Cause.UNSUPPORTED,
            "a string has several rules, such as a pattern and a length, that are too costly to "
            "combine inside token-level formats",
        ) from None

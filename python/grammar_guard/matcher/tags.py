"""Plans a structural tag that has no normal form, for xgrammar to read."""

from __future__ import annotations

import json
from typing import Any

from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.forms import NativeTag
from grammar_guard.constraints.ir import Both, Grammar, Node, Text
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.ebnf import plan_ebnf
from grammar_guard.matcher.native import scan, styled_literals
from grammar_guard.matcher.protocol import Plan
from grammar_guard.matcher.tokens import Spellings

_TEXT_FIELDS = {"value", "begin", "end", "triggers", "separator", "rules"}


def plan_tag(tag: NativeTag, spellings: Spellings) -> Plan:
    writer = _Writer(spellings)
    written = {"type": "structural_tag", "format": writer.format(tag.format)}
    return Plan(
        "xgrammar",
        "structural_tag",
        json.dumps(written, ensure_ascii=False),
        spelled_tokens=spellings.named_in(writer.literals),
        token_terminals=frozenset(writer.terminals),
        takes_any_bytes=True,
        has_cycle=True,
    )


class _Writer:
    """Copies a format, with its grammars as EBNF and its tokens as ids."""

    def __init__(self, spellings: Spellings) -> None:
        self._spellings = spellings
        self.literals: list[str] = []
        self.terminals: set[int] = set()

    def format(self, source: dict[str, Any]) -> dict[str, Any]:
        kind = source.get("type")
        if kind == "grammar":
            return {**source, "grammar": self._grammar(source["grammar"], source.get("syntax"))}
        if kind in ("json_schema", "qwen_xml_parameter"):
            self.literals += styled_literals(source)
            return source
        if kind == "regex":
            self.literals.append(source["pattern"].replace("\\", ""))
        copy = dict(source)
        if kind == "token":
            copy["token"] = self._token(source["token"])
        elif kind == "token_dispatch":
            copy["rules"] = [[self._token(token), then] for token, then in source["rules"]]
        if "trigger_tokens" in copy:
            copy["trigger_tokens"] = [self._token(token) for token in copy["trigger_tokens"]]
        if "exclude_tokens" in copy:
            copy["exclude_tokens"] = [self._spellings.id_of(t) for t in copy["exclude_tokens"]]
        return {field: self._field(field, value) for field, value in copy.items()}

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
        nodes = walk.postorder(*grammar.rules)
        self.literals += [node.value for node in nodes if isinstance(node, Text)]
        plan = plan_ebnf(_without_both(grammar), embedded=True)
        if plan is None:
            detail = (
                "keys in a free order, and sets, cannot be matched in a tag that xgrammar reads"
            )
            raise GuardError(Cause.UNSUPPORTED, detail)
        return plan.source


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

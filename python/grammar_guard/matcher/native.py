"""Plans a grammar that an engine reads itself: Lark, or EBNF with xgrammar's extensions."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import xgrammar

from grammar_guard.constraints.forms import NativeGrammar
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.llg import LLGuidance
from grammar_guard.matcher.protocol import Plan
from grammar_guard.matcher.tokens import Spellings
from grammar_guard.matcher.xgr import XGrammar, refusal

# Without it, llguidance allows text that the grammar forces in only one tokenization.
_EXACT_MASKS = '%llguidance {"no_forcing": true}\n'
_STRING = r'"(?:\\.|[^"\\\n])*"'
_CLASS = r"\[(?:\\.|[^\]\\\n])*\]"
_EBNF = re.compile(
    rf"(?P<string>{_STRING})|{_CLASS}|#.*"
    r"|\bToken\s*\((?P<ids>[\d\s,]*)\)|\(\s*(?P<trigger>\d+)\s*,\s*[A-Za-z_]"
)
_LARK = re.compile(
    rf"(?P<string>{_STRING})|(?:#|//).*|(?P<regex>/(?:\\.|[^/\\\n])+/)"
    r"|<\[(?P<ids>[^\]\s]*)\]>|(?P<name><[^<>\s]+>)"
)
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|(.))")
# xgrammar unrolls a counted repeat, and sorts the whole vocabulary at each copy of a wide one.
_COUNTED = re.compile(
    r"\{\s*(\d*)\s*,?\s*(\d*)\s*\}|~\s*(\d+)(?:\s*\.\.\s*(\d+))?|\"m(?:in|ax)Length\"\s*:\s*(\d+)"
)
_MOST_COPIES = 8
_PRINTED = re.compile(rf"{_STRING}|{_CLASS}| \(=.*|[\w.-]+(?:\{{0,|\()?|\|")


def plan_native(
    grammar: NativeGrammar, spellings: Spellings, xgr: XGrammar, llg: LLGuidance
) -> Plan:
    lark = grammar.dialect == "lark"
    source, terminals, literals = scan(grammar.text, lark, spellings)
    # The option goes last, so that messages keep their line numbers.
    for_llguidance = f"{source}\n{_EXACT_MASKS}"
    try:
        parsed = xgr.parse(source, lark)
    except GuardError:
        if not (lark and llg.reads(for_llguidance)):
            raise
        plan = Plan("llguidance", "lark", for_llguidance)
    else:
        if _matches_nothing(parsed):
            raise GuardError(Cause.UNSATISFIABLE, "the grammar can match nothing")
        if lark and _is_costly(source) and llg.reads(for_llguidance):
            plan = Plan("llguidance", "lark", for_llguidance)
        else:
            plan = Plan("xgrammar", grammar.dialect, source)
    return replace(
        plan,
        takes_any_bytes=True,
        token_terminals=terminals,
        spelled_tokens=spellings.named_in(literals),
    )


def scan(source: str, lark: bool, spellings: Spellings) -> tuple[str, frozenset[int], list[str]]:
    """The source with tokens given by id, the control and end ids among them, and its literals."""
    terminals: set[int] = set()
    literals = []

    def visit(found: re.Match[str]) -> str:
        if found.lastgroup in ("string", "regex"):
            literals.append(_unescape(found[0]))
        elif found.lastgroup == "name":
            token = spellings.id_of(found[0])
            terminals.update(spellings.not_text([token]))
            return f"<[{token}]>"
        elif found.lastgroup and not found[found.lastgroup].startswith("^"):
            for low, high in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", found[found.lastgroup]):
                terminals.update(spellings.not_text_between(int(low), int(high or low)))
        return found[0]

    return (_LARK if lark else _EBNF).sub(visit, source), frozenset(terminals), literals


def styled_literals(schema_format: dict[str, Any]) -> list[str]:
    """The text that xgrammar itself writes round the values of a schema, such as XML tags."""
    tag = json.dumps({"type": "structural_tag", "format": schema_format})
    try:
        printed = str(xgrammar.Grammar.from_structural_tag(tag))
    except (RuntimeError, ValueError) as error:
        raise refusal(error) from None
    return [_unescape(found[0]) for found in _EBNF.finditer(printed) if found["string"]]


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: found[4] or chr(int(found[0][2:], 16)), text)


def _is_costly(lark: str) -> bool:
    counts = (count for found in _COUNTED.findall(lark) for count in found if count)
    return any(len(count) > 2 or int(count) > _MOST_COPIES for count in counts)


def _matches_nothing(printed: str) -> bool:
    """Whether every derivation goes on for ever, in EBNF as xgrammar prints it: flat options."""
    waiting: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
    heads = {re.split(r"[\[ ]", line)[0]: line.partition("::=")[2] for line in printed.split("\n")}
    ending = []
    for name, body in heads.items():
        options: list[set[str]] = [set()]
        for word in _PRINTED.findall(body):
            if word.endswith("Dispatch("):  # Open text, which needs none of the rules it lists.
                options.append(set())
                break
            if word == "|":
                options.append(set())
            elif word in heads:
                options[-1].add(word)
        if not all(options):
            ending.append(name)
        for needs in options:
            for needed in needs:
                waiting[needed].append((name, needs))
    for done in ending:
        for name, needs in waiting.pop(done, ()):
            needs.discard(done)
            if not needs:
                ending.append(name)
    return "root" in heads and "root" not in ending

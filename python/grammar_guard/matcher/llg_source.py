"""Plans a Lark grammar that llguidance reads itself."""

from __future__ import annotations

import re

from grammar_guard.constraints.forms import LlguidanceGrammar
from grammar_guard.matcher.plan import Plan
from grammar_guard.matcher.tokens import Spellings

# Without it, llguidance allows text that the grammar forces in only one tokenization.
_EXACT_MASKS = '%llguidance {"no_forcing": true}\n'
_PART = re.compile(
    r'(?P<literal>"(?:\\.|[^"\\\n])*"|/(?:\\.|[^/\\\n])+/)|(?:#|//).*'
    r"|<\[(?P<ids>[^\]\s]*)\]>|(?P<name><[^<>\s]+>)|(?P<options>%grammar_options)"
)
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|(.))")


def plan_llguidance(grammar: LlguidanceGrammar, spellings: Spellings) -> Plan:
    """Gives each token by its id, and finds the control tokens that the grammar names."""
    terminals: set[int] = set()
    literals = []

    def visit(found: re.Match[str]) -> str:
        if found["literal"]:
            literals.append(_ESCAPE.sub(lambda e: e[4] or chr(int(e[0][2:], 16)), found[0]))
        elif found["options"]:
            return "%llguidance"  # xgrammar's name for it.
        elif found["name"]:
            token = spellings.id_of(found[0])
            terminals.update(spellings.not_text([token]))
            return f"<[{token}]>"
        elif found["ids"] and not found["ids"].startswith("^"):
            for low, high in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", found["ids"]):
                terminals.update(spellings.not_text_between(int(low), int(high or low)))
        return found[0]

    # The option goes last, so that messages keep their line numbers.
    source = f"{_PART.sub(visit, grammar.text)}\n{_EXACT_MASKS}"
    return Plan(
        "llguidance",
        source,
        spelled_tokens=spellings.named_in(literals),
        token_terminals=frozenset(terminals),
    )

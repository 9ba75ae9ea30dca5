"""Reads a Lark grammar, with the extensions of xgrammar and llguidance.

`spelling.py` and `leaves.py` rewrite the text for the `lark` package's loader (`loading.py`).
`terminals.py` makes each terminal a regex. `rules.py` joins them, with `%ignore` before each.
"""

from __future__ import annotations

import re

from grammar_guard.constraints.assembly import Assembly
from grammar_guard.constraints.forms import JsonStyle, LlguidanceGrammar, Reading
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.lark.rules import assemble
from grammar_guard.constraints.lark.spelling import HEAD, ForLLGuidance, Spelling
from grammar_guard.constraints.parsing import assembled
from grammar_guard.constraints.places import Malformed
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

__all__ = ["assemble_lark", "is_lark", "read_lark"]

_OPENING = re.compile(rf"(?:[\s\ufeff]|(?:\#|//)[^\r\n]*+)*+(?:%[a-z]|{HEAD.pattern})", re.VERBOSE)


def is_lark(text: str) -> bool:
    """A text with `root` and no `start` is more likely mistyped GBNF, and gets GBNF's error."""
    return bool(_OPENING.match(text)) and ("start" in text or "root" not in text)


def read_lark(text: str, style: JsonStyle, settings: Settings) -> Reading:
    try:
        return assembled(_assemble, text, style, settings)
    except ForLLGuidance:
        return Reading(LlguidanceGrammar(text))


def assemble_lark(text: str, assembly: Assembly) -> Node:
    """For a grammar inside a structural tag."""
    try:
        return _assemble(text, assembly)
    except ForLLGuidance:
        detail = "the grammar needs llguidance, which cannot run a part of a tag"
        raise GuardError(Cause.UNSUPPORTED, detail) from None


def _assemble(text: str, assembly: Assembly) -> Node:
    text = text.removeprefix("\ufeff")
    try:
        return assemble(Spelling(text, assembly.settings), assembly)
    except Malformed as error:
        raise error.refusal(text) from None

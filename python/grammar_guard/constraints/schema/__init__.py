"""Reads a JSON schema, of any draft from 4 to 2020-12, into a grammar and a final check.

The text becomes `Schema`s (document), these become unions of shapes (keywords, expansion, solver),
and those become rules (writer). What no rule can say exactly is deferred to the check.
"""

from __future__ import annotations

from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.schema.check import SchemaCheck
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.source import load
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.settings import Settings

__all__ = ["read_schema"]

_ANY_JSON = "$$ANY$$"


def read_schema(text: str, style: JsonStyle, settings: Settings) -> Reading:
    text = "{}" if text == _ANY_JSON else text
    document = Document(load(text, "schema", settings), "", settings)
    writer = Writer(style, settings, options=document.root.options)
    grammar = writer.grammar(document.root)
    check = SchemaCheck(text, settings) if writer.deferred else None
    return Reading(grammar, check, tuple(writer.deferred), document.stated)

"""Reads a JSON schema, of any draft from 4 to 2020-12, into a grammar and a final check.

The text becomes `Schema`s (document), these become unions of shapes (keywords, expansion, solver),
and those become rules (writer). What no rule can say exactly is deferred to the check.
"""

from __future__ import annotations

from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.prune import prune
from grammar_guard.constraints.schema.check import SchemaCheck
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.model import term_of
from grammar_guard.constraints.schema.source import load
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

__all__ = ["read_schema", "write_document"]

_ANY_JSON = "$$ANY$$"


def read_schema(text: str, style: JsonStyle, settings: Settings) -> Reading:
    text = "{}" if text == _ANY_JSON else text
    document = Document(load(text, "schema", settings), "", settings)
    grammar, deferred = write_document(document, Writer(style, settings))
    return Reading(grammar, SchemaCheck(text, settings) if deferred else None, deferred)


def write_document(
    document: Document, writer: Writer, may_run_on: bool = False
) -> tuple[Grammar, tuple[str, ...]]:
    """The grammar, and the rules that it leaves to a final check."""
    root = document.root
    term = term_of(root)
    grammar = writer.grammar(term, root.pointer, may_run_on)
    try:
        return prune(grammar), tuple(writer.deferred)
    except GuardError:
        raise writer.unsatisfiable(grammar, term, root.pointer) from None

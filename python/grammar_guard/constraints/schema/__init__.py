"""Reads a JSON schema, of any draft from 4 to 2020-12, into a grammar and a final check.

`document.py` turns the text into `Schema`s. `keywords.py`, `expansion.py` and `solver.py` turn
those into unions of shapes (see `shapes.py`), and `writer.py` writes the shapes as grammar rules. A
keyword that no grammar can enforce exactly is *deferred* to the final check.
"""

from __future__ import annotations

import json
from contextlib import suppress

from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.schema.check import Checker, SchemaCheck
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.formats import FORMATS
from grammar_guard.constraints.schema.source import load
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

__all__ = ["ANY_JSON", "read_schema", "warm"]

ANY_JSON = "$$ANY$$"


def read_schema(text: str, style: JsonStyle, settings: Settings) -> Reading:
    text = "{}" if text == ANY_JSON else text
    document = Document(load(text, "schema", settings), "", settings)
    writer = Writer(style, settings, options=document.root.options)
    grammar = writer.grammar(document.root)
    stated = (*document.stated, *writer.patterns.stated)
    if not writer.deferred:
        return Reading(grammar, stated=stated)
    overruled = frozenset(writer.patterns.overruled)
    Checker(document, settings, overruled)  # Refuses now what could not be checked later.
    check = SchemaCheck(text, settings, overruled)
    return Reading(grammar, check, tuple(writer.deferred), stated)


def warm(settings: Settings) -> None:
    """Reads each format and kind of value, so that the workers inherit their nodes."""
    every = [{"type": "string", "format": name, "maxLength": 2000} for name in FORMATS]
    every += [{"type": "integer"}, {"type": "number", "minimum": 0}, {"uniqueItems": True}]
    for schema in every:
        with suppress(GuardError):  # The settings may rule it out.
            read_schema(json.dumps(schema), JsonStyle(), settings)

"""Reads the schemas, regexes and grammars inside a structural tag."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from grammar_guard.constraints import gbnf, regex
from grammar_guard.constraints.build import alt
from grammar_guard.constraints.forms import JsonStyle, NativeGrammar, Reading
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.layout import longest_whitespace
from grammar_guard.constraints.schema.model import term_of
from grammar_guard.constraints.schema.objects import object_node
from grammar_guard.constraints.schema.shapes import Object
from grammar_guard.constraints.schema.source import child, place, shown
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.constraints.tags.formats import Format
from grammar_guard.constraints.tags.parameters import DIALECTS, Parameters
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

PIECES = ("json_schema", "regex", "grammar")


class Piece(NamedTuple):
    form: Grammar | dict[str, Any]
    """A format for xgrammar to read itself, where no grammar can be written."""
    deferred: tuple[str, ...] = ()


def read_piece(format: Format, style: JsonStyle, settings: Settings, textual: bool) -> Piece:
    """`textual`: the whole tag can go to llguidance, which is quick in a parameter's free text."""
    if format.type == "json_schema":
        if "max_whitespace_cnt" in format.fields:
            style = replace(style, max_whitespace=format.fields["max_whitespace_cnt"])
        return _read_schema(format, style, settings, textual)
    reading = read_language(format, settings)
    deferred = tuple(f"{rule} at {shown(format.pointer)}" for rule in reading.deferred)
    if isinstance(reading.form, Grammar):
        return Piece(reading.form, deferred)
    native = {"type": "grammar", "grammar": format.fields["grammar"]}
    is_lark = isinstance(reading.form, NativeGrammar) and reading.form.dialect == "lark"
    return Piece(native | {"syntax": "lark"} if is_lark else native, deferred)


def read_language(format: Format, settings: Settings) -> Reading:
    """Reads a regex or a grammar."""
    field = "pattern" if format.type == "regex" else "grammar"
    with _placed(child(format.pointer, field)):
        if format.type == "regex":
            return regex.read_regex(format.fields[field], settings)
        return gbnf.read_grammar(format.fields[field], settings)


def read_document(format: Format, settings: Settings) -> Document:
    return Document(format.fields["json_schema"], format.schema_pointer, settings)


def _read_schema(format: Format, style: JsonStyle, settings: Settings, textual: bool) -> Piece:
    fields, root = format.fields, read_document(format, settings).root
    name = fields.get("style", "json")
    writer = Writer(style, settings, any_order=fields.get("any_order", False))
    objects = [shape for shape in writer.solver.shapes(term_of(root)) if isinstance(shape, Object)]
    if name == "json" and not fields.get("excludes"):
        return Piece(writer.grammar(root), tuple(writer.deferred))
    if name in DIALECTS and objects and textual and not fields.get("excludes"):
        syntax = Parameters(writer, DIALECTS[name])
        writer.defer(*(rule for shape in objects for rule in shape.loose))
        start = alt(*(object_node(shape, root.pointer, syntax) for shape in objects))
        return Piece(writer.grammar(root, start), tuple(writer.deferred))
    writer.grammar(root)  # Refuses what is malformed or matches nothing.
    native = {
        "type": "json_schema",
        **fields,
        "json_schema": json.loads(json.dumps(fields["json_schema"], default=_plain_number)),
        "max_whitespace_cnt": max(longest_whitespace(style, settings), 1),
    }
    is_checked = name == "json" or (name in DIALECTS and bool(objects))
    return Piece(native, (place(f"the {name} schema", root.pointer),) if is_checked else ())


def _plain_number(value: Decimal) -> float | None:
    return float(value) if value.is_finite() else None


@contextmanager
def _placed(pointer: str) -> Iterator[None]:
    try:
        yield
    except GuardError as error:
        detail = f"in the structural tag at {shown(pointer)}: {error.detail}"
        raise GuardError(error.cause, detail) from None

"""The schemas, regexes and grammars inside a structural tag."""

from __future__ import annotations

from functools import partial
from typing import Any

from grammar_guard.constraints import gbnf, lark, regex
from grammar_guard.constraints.assembly import Assembly, Languages
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.source import child, refuse, shown
from grammar_guard.constraints.styles.embedded import Embedded
from grammar_guard.constraints.tags.formats import Format
from grammar_guard.errors import GuardError

GRAMMAR_KEYWORD = "x-grammar"
"""`{"syntax": "regex" or "lark", "definition": ...}`: what a custom tool's input must follow.

It is read in the schema of a root string, or of a string that is a property of the root.
"""
_FIELDS = {"regex": "pattern", "lark": "grammar"}


def embedded_schema(format: Format, ends: Markers) -> tuple[Embedded, Languages]:
    fields, pointer = format.fields, format.schema_pointer
    schema, style = fields["json_schema"], fields.get("style", "json")
    embedded = Embedded(
        schema,
        pointer,
        style,
        fields.get("any_order", False),
        fields.get("max_whitespace_cnt"),
        tuple(fields.get("excludes", ())),
        () if style == "json" else ends,
    )
    places: dict[str | None, tuple[Any, str]] = {None: (schema, pointer)}
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        inside = child(pointer, "properties")
        places.update((key, (each, child(inside, key))) for key, each in properties.items())
    return embedded, {
        key: _string_language(each, place)
        for key, (each, place) in places.items()
        if isinstance(each, dict) and each.get("type") == "string" and GRAMMAR_KEYWORD in each
    }


def _string_language(schema: dict[str, Any], pointer: str) -> partial[Node]:
    match schema[GRAMMAR_KEYWORD]:
        case {"syntax": "regex" | "lark" as syntax, "definition": str(definition)}:
            return partial(language, _FIELDS[syntax], definition, child(pointer, GRAMMAR_KEYWORD))
    refuse(GRAMMAR_KEYWORD, pointer, "needs a syntax, regex or lark, and a definition")


def language(field: str, source: str, pointer: str, assembly: Assembly) -> Node:
    """`field` is `pattern` for a regex, and `grammar` for Lark or GBNF."""
    settings, place = assembly.settings, shown(pointer)
    try:
        if field == "pattern":
            return assembly.part(regex.read_regex(source, settings), place)
        if lark.is_lark(source):
            return lark.assemble_lark(source, assembly)
        return assembly.part(gbnf.read_gbnf(source, settings), place)
    except GuardError as error:
        detail = f"in the structural tag at {place}: {error.detail}"
        raise GuardError(error.cause, detail) from None

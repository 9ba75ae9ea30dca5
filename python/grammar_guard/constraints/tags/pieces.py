"""The schemas, regexes and grammars inside a structural tag."""

from __future__ import annotations

from grammar_guard.constraints import gbnf, lark, regex
from grammar_guard.constraints.assembly import Assembly
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.source import shown
from grammar_guard.constraints.styles.embedded import Embedded
from grammar_guard.constraints.tags.formats import Format
from grammar_guard.errors import GuardError


def embedded_schema(format: Format, ends: Markers) -> Embedded:
    fields, pointer = format.fields, format.schema_pointer
    schema, style = fields["json_schema"], fields.get("style", "json")
    return Embedded(
        schema,
        pointer,
        style,
        fields.get("any_order", False),
        fields.get("max_whitespace_cnt"),
        tuple(fields.get("excludes", ())),
        () if style == "json" else ends,
    )


def language(field: str, source: str, assembly: Assembly, pointer: str | None = None) -> Node:
    """`field` is `pattern` for a regex, and `grammar` for Lark or GBNF. `pointer` is in a tag."""
    settings, place = assembly.settings, "x-grammar" if pointer is None else shown(pointer)
    try:
        if field == "pattern":
            return assembly.part(regex.read_regex(source, settings), place)
        if lark.is_lark(source):
            return lark.assemble_lark(source, assembly)
        return assembly.part(gbnf.read_gbnf(source, settings), place)
    except GuardError as error:
        if pointer is None:
            raise
        detail = f"in the structural tag at {place}: {error.detail}"
        raise GuardError(error.cause, detail) from None

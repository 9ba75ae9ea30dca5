"""A schema inside a structural tag or a Lark grammar."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.options import stated_options
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.model import term_of
from grammar_guard.constraints.schema.shapes import Array, Numeric, Object, Shape, String, Word
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.constraints.styles.table import STYLES, Style
from grammar_guard.settings import Settings

_KINDS: dict[type[Shape], str] = {
    Numeric: "number",
    String: "string",
    Array: "array",
    Object: "object",
}


@dataclass(frozen=True)
class Embedded:
    schema: Any
    pointer: str
    style_name: str = "json"
    any_order: bool = False
    max_whitespace: int | None = None
    excludes: tuple[str, ...] = ()
    """What no string or key may hold, as it is written."""
    ends: tuple[str, ...] = ()
    """The enclosing tag's `end` strings. They end a string that has no quotes or markers."""

    @cached_property
    def style(self) -> Style | None:
        style, options = STYLES[self.style_name], stated_options(self.schema, self.pointer)
        if style is None or options.call_end is None:
            return style
        return style.in_call(options.call_end, options.framed)

    def open(self, json_style: JsonStyle, settings: Settings) -> tuple[Document, Writer]:
        document = Document(self.schema, self.pointer, settings)
        if self.max_whitespace is not None:
            json_style = replace(json_style, max_whitespace=self.max_whitespace)
        writer = Writer(json_style, settings, self.any_order, document.root.options)
        writer.allows_python = bool(self.style and self.style.call_end)
        return document, writer

    def root_shapes(self, document: Document, writer: Writer) -> list[Shape]:
        """In a style with no brackets, a schema that allows objects gets only objects."""
        shapes = writer.solver.shapes(term_of(document.root))
        if self.style is None or self.style.has_brackets:
            return shapes
        return [shape for shape in shapes if isinstance(shape, Object)] or shapes


def by_kind(shapes: list[Shape]) -> dict[str, list[Any]]:
    """The keys are among `KINDS`."""
    kinds: dict[str, list[Any]] = {}
    for shape in shapes:
        if isinstance(shape, Word):
            for value in shape.values or ():
                kind = "null" if value is None else "boolean"
                kinds.setdefault(kind, []).append(replace(shape, values=(value,)))
        else:
            kinds.setdefault(_KINDS[type(shape)], []).append(shape)
    return kinds

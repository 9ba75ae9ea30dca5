"""The grammar of a schema's values in a style."""

from __future__ import annotations

import re

from grammar_guard.constraints import walk
from grammar_guard.constraints.build import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    all_of,
    alt,
    chars,
    holds,
    is_nothing,
    optional,
    ranges_of,
    seq,
    subtract,
    text,
)
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Chars, Grammar, Node, Text
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.escapes import QUOTE, content_other_than
from grammar_guard.constraints.schema.model import Term
from grammar_guard.constraints.schema.objects import Syntax, object_node
from grammar_guard.constraints.schema.shapes import Array, Object, Placed, Shape, String
from grammar_guard.constraints.schema.source import place
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.constraints.styles.embedded import Embedded, by_kind
from grammar_guard.constraints.styles.strings import excluding, raw_string
from grammar_guard.constraints.styles.table import PLAIN_KEY, Style


def write(embedded: Embedded, document: Document, writer: Writer) -> Grammar:
    root, style, excludes = document.root, embedded.style, embedded.excludes
    if style is None and not excludes:
        return writer.grammar(root)
    outermost: _Json | _Styled
    outermost = writer.syntax = _Json(writer, excludes)
    if style is not None and style.item is not None:
        writer.syntax = _Styled(writer, excludes, style)
    shapes = embedded.root_shapes(document, writer)
    objects = [shape for shape in shapes if isinstance(shape, Object)]
    if style is not None:
        has_strays = style.holds_end and any(_has_free_text(each, writer) for each in objects)
        outermost = _Styled(writer, excludes, style, has_strays)
    others = [shape for shape in shapes if not isinstance(shape, Object)]
    writer.defer(*(rule for shape in objects for rule in shape.loose))
    start = alt(
        *(object_node(shape, root.pointer, outermost) for shape in objects),
        outermost.bare(others, root.pointer, embedded.ends),
    )
    return writer.grammar(root, start)


def _has_free_text(shape: Object, writer: Writer) -> bool:
    values = (
        each
        for key in shape.keys
        for each in writer.solver.shapes(writer.solver.member(shape, key))
    )
    return any(isinstance(each, String) and each.values is None for each in values)


class _Json(Syntax):
    """JSON in which the markers that a tag excludes do not occur."""

    def __init__(self, writer: Writer, excludes: Markers) -> None:
        super().__init__(writer)
        self._excludes = excludes
        # The matcher's distinct items and keys are JSON's own strings, with nothing excluded.
        self.is_json = not excludes

    def bare(self, shapes: list[Shape], pointer: str, ends: Markers) -> Node:
        """A root that is not an object."""
        return self.content(shapes, pointer)

    def content(self, shapes: list[Shape], pointer: str) -> Node:
        if not self._excludes:
            return super().content(shapes, pointer)
        strings = self.writer.in_scope([shape for shape in shapes if isinstance(shape, String)])
        others = [shape for shape in shapes if not isinstance(shape, String)]
        self.writer.defer(*(rule for shape in strings for rule in shape.loose))
        quoted = (self._string(shape, pointer) for shape in strings)
        return alt(*quoted, self.writer.union(others, pointer))

    def declared(self, key: str, term: Term) -> Node:
        if any(marker in key for marker in self._excludes):
            return NOTHING
        return super().declared(key, term)

    def undeclared(self, keys: String, term: Term, pointer: str) -> Node:
        if not self._excludes:
            return super().undeclared(keys, term, pointer)
        return seq(self._string(keys, pointer), self.writer.layout.colon, self.writer.value(term))

    def _string(self, shape: String, pointer: str) -> Node:
        if self.writer.strings.grammar(shape, pointer):
            return self.writer.scalar(shape, pointer)
        content = excluding(self.writer.strings.content(shape, pointer), self._excludes)
        return seq(QUOTE, content, QUOTE)


class _Styled(Syntax):
    is_json = False

    def __init__(
        self,
        writer: Writer,
        excludes: Markers,
        style: Style,
        has_strays: bool = False,
    ) -> None:
        """`Style.holds_end` says what strays are."""
        super().__init__(writer)
        self._excludes = excludes
        self._style = style
        self._has_strays = has_strays
        self._closed = style if style.holds_end else None
        self._stops = excludes if style.holds_end else (style.string_end, *excludes)
        self._values: dict[Term, Node] = {}
        self._strings: dict[tuple[String, Markers, bool], Node] = {}

    @property
    def separator(self) -> Node:
        return self._spelt(self._style.separator)

    def enclosed(self, content: Node, may_be_empty: bool) -> Node:
        if self._has_strays:
            content = seq(content, optional(self._spelt("\t" + self._style.member_start)))
        return self._bracketed(*self._style.object, content, may_be_empty)

    def required(self, member: Node) -> Node:
        stray = self._spelt(self._style.call_end + "\t")
        return seq(optional(stray), member) if self._has_strays else member

    def listed(self, items: Node, may_be_empty: bool) -> Node:
        return self._bracketed(*self._style.array, items, may_be_empty)

    def item(self, term: Term) -> Node:
        assert self._style.item is not None
        return self._element(*self._style.item, EMPTY, self._value(term))

    def declared(self, key: str, term: Term) -> Node:
        if any(stop in key for stop in (self._style.string_end, *self._stops)):
            return NOTHING
        return self._element(*self._style.member, text(self._style.escaped(key)), self._value(term))

    def undeclared(self, keys: String, term: Term, pointer: str) -> Node:
        has_rule = keys.patterns or keys.formats or keys.values is not None
        spelling = Placed(f"^{PLAIN_KEY if has_rule else self._style.keys}$", pointer)
        if (named := keys.meet(String(patterns=(spelling,)))) is None:
            return NOTHING
        key, banned = self.writer.strings.decoded(named, pointer)
        if banned:
            # These keys hold nothing that JSON escapes, so its spelling of them is their own.
            key = all_of(key, content_other_than(banned))
        key = self.writer.rules.add(walk.transform(excluding(key, self._excludes), self._escaped))
        if "{key}" in self._style.member[1] and not is_nothing(key):
            self.writer.defer(place("the closing tags of undeclared keys", pointer))
        return self._element(*self._style.member, key, self._value(term))

    def bare(self, shapes: list[Shape], pointer: str, ends: Markers) -> Node:
        """A root that is not an object. It has no `{type}` and no line breaks around it."""
        stops = self._stops if self._style.quote else (*self._stops, *ends)
        return self._choice(shapes, pointer, stops, is_bare=True)

    def content(self, shapes: list[Shape], pointer: str) -> Node:
        """All from `{type}` on, if the style has that, to the value's end."""
        groups: dict[str, tuple[str, list[Shape]]] = {}
        for kind, some in by_kind(shapes).items():
            groups.setdefault(self._style.types.get(kind, ""), (kind, []))[1].extend(some)
        return alt(
            *(
                seq(self._type(kind), self._choice(some, pointer, self._stops, is_bare=False))
                for kind, some in groups.values()
            )
        )

    def _value(self, term: Term) -> Node:
        if self._style.item is not None:
            return self.writer.value(term)
        if term not in self._values:
            shapes, pointer = self.writer.solver.shapes(term), term[0].pointer if term else ""
            self._values[term] = self.writer.rules.add(self.content(shapes, pointer))
        return self._values[term]

    def _choice(self, shapes: list[Shape], pointer: str, stops: Markers, is_bare: bool) -> Node:
        style, writer = self._style, self.writer
        strings = writer.in_scope([shape for shape in shapes if isinstance(shape, String)])
        nested = [s for s in shapes if style.item is not None and isinstance(s, Array | Object)]
        json = [s for s in shapes if not (isinstance(s, String) or any(s is n for n in nested))]
        if not style.quote and any(self._is_open(shape, pointer) for shape in strings):
            json = []  # Their texts are strings too.
        writer.defer(*(rule for shape in strings for rule in shape.loose))
        framed = style.framed and not is_bare
        raw = alt(*(self._string(shape, pointer, stops, framed) for shape in strings))
        gap = writer.layout.space if style.padded and not is_bare else EMPTY
        return alt(
            seq(text(style.quote), raw, text(style.quote)),
            seq(gap, writer.union(json, pointer), gap),
            writer.union(nested, pointer),
        )

    def _is_open(self, shape: String, pointer: str) -> bool:
        is_unlisted = shape.values is None and not shape.languages
        return is_unlisted and self.writer.strings.decoded(shape, pointer) == (ANY_TEXT, [])

    def _string(self, shape: String, pointer: str, stops: Markers, framed: bool) -> Node:
        if (key := (shape, stops, framed)) not in self._strings:
            node = raw_string(shape, pointer, self.writer, stops, framed, self._closed)
            self._strings[key] = self.writer.rules.add(node)
        return self._strings[key]

    def _type(self, kind: str) -> Node:
        after = self._style.member[0].partition("{type}")[2]
        return self._spelt(self._style.types.get(kind, "") + after)

    def _element(self, before: str, after: str, key: Node, value: Node) -> Node:
        return seq(self._spelt(before.partition("{type}")[0], key), value, self._spelt(after, key))

    def _bracketed(self, before: str, after: str, content: Node, may_be_empty: bool) -> Node:
        inside = seq(content, self.writer.layout.space)
        inside = optional(inside) if may_be_empty else inside
        return seq(self._spelt(before), inside, text(after.strip()))

    def _spelt(self, template: str, key: Node = EMPTY) -> Node:
        parts = {"{key}": key, "\t": self.writer.layout.space}
        return seq(*(parts.get(p) or text(p) for p in re.split(r"(\{key\}|\t)", template)))

    def _escaped(self, node: Node) -> Node:
        escapes = self._style.escapes
        if isinstance(node, Text):
            return text(self._style.escaped(node.value))
        if isinstance(node, Chars) and escapes:
            entities = (text(escapes[each]) for each in escapes if holds(node.ranges, ord(each)))
            return alt(chars(subtract(node.ranges, ranges_of(escapes))), *entities)
        return node

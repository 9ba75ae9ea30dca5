"""The grammar of an object that has a given shape."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from grammar_guard import limits
from grammar_guard.constraints.build import NOTHING, is_nothing, members, seq, text, unique
from grammar_guard.constraints.ir import Node, Role, Seq
from grammar_guard.constraints.schema.counting import few_values
from grammar_guard.constraints.schema.model import NO_VALUE, Term, joined
from grammar_guard.constraints.schema.shapes import Object, Placed, Shape, String
from grammar_guard.constraints.schema.source import place
from grammar_guard.settings import KeyOrder

if TYPE_CHECKING:
    from grammar_guard.constraints.schema.writer import Writer

_ROLES: dict[KeyOrder, tuple[Role, Role, Role]] = {
    "declared": ("ordered", "skippable", "trailing"),
    "loose": ("ordered", "optional", "repeated"),
    "any": ("required", "optional", "repeated"),
}
"""The roles of required, optional and undeclared keys."""
_QUOTED = json.JSONEncoder(ensure_ascii=False).encode


class Syntax:
    """How JSON writes objects and arrays. Some models' tool calls have another way."""

    is_json = True

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    @property
    def separator(self) -> Node:
        return self.writer.layout.comma

    def content(self, shapes: list[Shape], pointer: str) -> Node:
        """A value that has one of the shapes."""
        return self.writer.union(shapes, pointer)

    def item(self, term: Term) -> Node:
        return self.writer.value(term)

    def listed(self, items: Node, may_be_empty: bool) -> Node:
        return self.writer.layout.enclosed("[]", items, may_be_empty)

    def declared(self, key: str, term: Term) -> Node:
        name, value = text(_QUOTED(key)), self.writer.value(term)
        if is_nothing(name) or is_nothing(value):
            return NOTHING
        return Seq((name, self.writer.layout.colon, value))

    def required(self, member: Node) -> Node:
        return member

    def undeclared(self, keys: String, term: Term, pointer: str) -> Node:
        if is_nothing(name := self.writer.scalar(keys, pointer)):
            return NOTHING
        return unique(name, seq(self.writer.layout.colon, self.writer.value(term)))

    def enclosed(self, content: Node, may_be_empty: bool) -> Node:
        return self.writer.layout.enclosed("{}", content, may_be_empty)


def object_node(shape: Object, pointer: str, syntax: Syntax) -> Node:
    writer, required, keys = syntax.writer, set(shape.required), shape.keys
    needed_role, spare_role, undeclared_role = _ROLES[writer.key_order]
    if shape.names:
        writer.defer(
            *(rule for each in writer.solver.key_shapes(shape.names) for rule in each.loose)
        )
    items: list[tuple[Node, Role]] = []
    for key in keys:
        term = writer.solver.member(shape, key)
        node = NOTHING if NO_VALUE[0] in term else syntax.declared(key, term)
        if not is_nothing(node):
            items.append(
                (syntax.required(node), needed_role) if key in required else (node, spare_role)
            )
        elif key in required:
            return NOTHING
    has_room = shape.high is None or shape.high > len(required)
    others = _undeclared(shape, shape.low - len(items), pointer, syntax) if has_room else []
    if others and not syntax.is_json and shape.high != len(required) + 1:
        writer.defer(place("duplicate keys", pointer))
    items += [(node, undeclared_role) for node in others]
    taken = keys if others and syntax.is_json else ()
    content = members(items, syntax.separator, shape.low, shape.high, taken)
    return syntax.enclosed(content, may_be_empty=not (shape.low or required))


def _undeclared(shape: Object, wanted: int, pointer: str, syntax: Syntax) -> list[Node]:
    """A member for each class of undeclared keys, or none if there are not `wanted` such keys."""
    if any(NO_VALUE[0] in r.term and not (r.pattern or r.spared_patterns) for r in shape.others):
        return []
    writer, declared = syntax.writer, String(not_values=shape.keys)
    nodes, classes = [], []
    for names in writer.solver.key_shapes(shape.names):
        for keys, term in _key_classes(shape, names, pointer, writer):
            free = keys.meet(declared)
            if free is None or few_values([free], 1, pointer, writer.strings) == []:
                continue
            # In JSON the matcher leaves the declared keys out, which is far cheaper than a grammar.
            node = syntax.undeclared(keys if syntax.is_json else free, term, pointer)
            if not is_nothing(node):
                nodes.append(node)
                classes.append(free)
    values = few_values(classes, wanted, pointer, writer.strings)
    return nodes if values is None or len(values) >= wanted else []


def _key_classes(
    shape: Object, keys: String, pointer: str, writer: Writer
) -> Iterator[tuple[String, Term]]:
    """Splits the undeclared keys by which patterns they match, as far as that decides the value."""

    def sure_term(matched: dict[Placed, bool]) -> Term:
        return joined(
            *(
                rule.term
                for rule in shape.others
                if (rule.pattern is None or matched.get(rule.pattern))
                and not any(matched.get(each, True) for each in rule.spared_patterns)
            )
        )

    def undecided(matched: dict[Placed, bool]) -> Placed | None:
        for rule in shape.others:
            spared = [matched.get(each) for each in rule.spared_patterns]
            if any(spared) or (rule.pattern and matched.get(rule.pattern) is False):
                continue
            for each in (rule.pattern, *rule.spared_patterns):
                if each is not None and each not in matched:
                    return each
        return None

    pending: list[dict[Placed, bool]] = [{}]
    found = 0
    while pending:
        matched = pending.pop()
        term = sure_term(matched)
        narrowed = keys.meet(
            String(
                patterns=tuple(each for each, hit in matched.items() if hit),
                not_patterns=tuple(each for each, hit in matched.items() if not hit),
            )
        )
        if narrowed is None or writer.solver.is_empty(term):
            continue
        pattern = undecided(matched)
        if pattern is not None and len(narrowed.patterns) > 1 and writer.strings.is_empty(narrowed):
            continue
        found += pattern is None
        if pattern is not None and found + len(pending) < limits.KEY_CLASSES:
            pending += [matched | {pattern: False}, matched | {pattern: True}]
            continue
        if pattern is not None:
            writer.defer(place("patternProperties", pointer))
        yield narrowed, term

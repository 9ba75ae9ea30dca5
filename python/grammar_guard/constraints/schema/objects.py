"""The grammar of an object that has a given shape."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from grammar_guard.constraints.build import NOTHING, alt, is_nothing, lexeme, seq, text
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.layout import series
from grammar_guard.constraints.schema.members import Member, can_count, chain, members_node
from grammar_guard.constraints.schema.model import NO_VALUE, Term, joined
from grammar_guard.constraints.schema.shapes import Object, Placed, Shape, String
from grammar_guard.constraints.schema.source import place

if TYPE_CHECKING:
    from grammar_guard.constraints.schema.writer import Writer

_MOST_KEY_CLASSES = 48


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
        name = lexeme(text(json.dumps(key, ensure_ascii=False)))
        return chain(name, self.writer.layout.colon, self.writer.value(term))

    def undeclared(self, keys: String, term: Term, pointer: str) -> Node:
        if is_nothing(name := self.writer.scalar(keys, pointer)):
            return NOTHING
        return seq(name, self.writer.layout.colon, self.writer.value(term))

    def enclosed(self, content: Node, may_be_empty: bool) -> Node:
        return self.writer.layout.enclosed("{}", content, may_be_empty)


def object_node(shape: Object, pointer: str, syntax: Syntax) -> Node:
    members = _members(shape, pointer, syntax)
    if members is None:
        return NOTHING
    writer, low, high = syntax.writer, shape.low, shape.high
    needed = len(shape.required)
    if writer.any_order and len(members) > 1:
        writer.defer(place("required and duplicate keys in any order", pointer))
        member = writer.rules.add(alt(*(each.node for each in members)))
        most = high if members[-1].repeats else min(len(members), high or len(members))
        content = NOTHING if high == 0 else series(member, syntax.separator, max(low, needed), most)
    else:
        if not (members and members[-1].repeats) and high is not None and high >= len(members):
            high = None
        if low <= needed:
            low = 0
        if not can_count(members, low, high):
            writer.defer(*shape.size_places)
            low, high = 0, None
        content = members_node(members, low, high, syntax.separator, writer.rules)
    return syntax.enclosed(content, may_be_empty=not (shape.low or needed))


def _members(shape: Object, pointer: str, syntax: Syntax) -> list[Member] | None:
    """None if a required key can have no value."""
    writer, required, members = syntax.writer, set(shape.required), []
    if shape.names:
        writer.defer(
            *(rule for each in writer.solver.key_shapes(shape.names) for rule in each.loose)
        )
    for key in shape.keys:
        term = writer.solver.member(shape, key)
        node = NOTHING if NO_VALUE[0] in term else syntax.declared(key, term)
        if not is_nothing(node):
            members.append(Member(node, key in required))
        elif key in required:
            return None
    has_room = shape.high is None or shape.high > len(required)
    if has_room and not is_nothing(extra := _undeclared(shape, pointer, syntax)):
        if shape.high is None or shape.high > len(required) + 1:
            writer.defer(place("duplicate keys", pointer))
        members.append(Member(extra, required=False, repeats=True))
    return members


def _undeclared(shape: Object, pointer: str, syntax: Syntax) -> Node:
    if any(NO_VALUE[0] in r.term and not (r.pattern or r.spared_patterns) for r in shape.others):
        return NOTHING
    writer, options = syntax.writer, []
    for names in writer.solver.key_shapes(shape.names):
        if (free := names.meet(String(not_values=shape.keys))) is None:
            continue
        for keys, term in _key_classes(shape, free, pointer, writer):
            options.append(syntax.undeclared(keys, term, pointer))
    return alt(*options)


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
        if pattern is not None and found + len(pending) < _MOST_KEY_CLASSES:
            pending += [matched | {pattern: False}, matched | {pattern: True}]
            continue
        if pattern is not None:
            writer.defer(place("patternProperties", pointer))
        yield narrowed, term

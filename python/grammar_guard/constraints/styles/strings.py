"""Raw strings: they have no escapes, and end at a marker."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache

from grammar_guard import limits
from grammar_guard.constraints import automata, free_text, walk
from grammar_guard.constraints.build import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    NOTHING,
    all_of,
    alt,
    chars,
    complement,
    holds,
    optional,
    ranges_of,
    repeat,
    seq,
    text,
)
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Chars, Grammar, Node, Ref, Repeat, Scanned, Text
from grammar_guard.constraints.schema.shapes import String
from grammar_guard.constraints.schema.source import place
from grammar_guard.constraints.schema.writer import Writer
from grammar_guard.constraints.styles.table import Style

_BREAK = text("\n")
_NO_BREAK = chars(complement(ranges_of("\n")))
_NO_BREAK_AT_EITHER_END = optional(seq(_NO_BREAK, optional(seq(ANY_TEXT, _NO_BREAK))))
FRAME = optional(_BREAK)


def raw_string(
    shape: String, pointer: str, writer: Writer, stops: Markers, framed: bool, closed: Style | None
) -> Node:
    """The shape's strings that hold none of the `stops`, nor the closer of the style `closed`."""
    if shape.values is not None:
        passing = writer.patterns.passing(shape, shape.values)
        values = [value for value in passing if not any(stop in value for stop in stops)]
        if closed is not None:
            values = [value for value in values if not re.search(closed.closer, value)]
        if not framed:
            return alt(*map(text, values))
        inside = alt(*(text(value) for value in values if value == value.strip("\n")))
        edged = alt(*(text(value) for value in values if value != value.strip("\n")))
        return alt(seq(FRAME, inside, FRAME), seq(_BREAK, edged, _BREAK))
    scanned_stops = (*stops, closed.string_end) if closed else stops

    def without_stops(rule: Node) -> Node:
        """Only a rule with no `Ref` and no quote, such as a terminal, can be intersected."""
        if not any(isinstance(part, Ref) or _is_quote(part) for part in walk.postorder(rule)):
            return unclosed(excluding(rule, stops), closed)
        return walk.transform(rule, lambda n: excluding(n, scanned_stops) if _is_quote(n) else n)

    if grammar := writer.strings.grammar(shape, pointer):
        rules = map(without_stops, grammar.rules)
        edge = FRAME if framed else EMPTY
        return seq(edge, writer.rules.include(Grammar(tuple(rules))), edge)
    node, banned = writer.strings.decoded(shape, pointer)
    if isinstance(node, Scanned) and not banned:  # It costs far less outside an intersection.
        edge = _edge_of(node) if framed else EMPTY
        return seq(edge, excluding(node, scanned_stops), edge)
    if banned:
        node = all_of(node, _other_than(banned, pointer, writer))
    content = unclosed(excluding(node, stops), closed)
    if not framed or node == ANY_TEXT:
        return content
    if not _may_hold(node, "\n"):
        return seq(FRAME, content, FRAME)
    # A string that starts or ends with a line break needs the extra one on both sides.
    inside = all_of(content, _NO_BREAK_AT_EITHER_END) if _has_inner(node) else NOTHING
    return alt(seq(FRAME, inside, FRAME), seq(_BREAK, content, _BREAK))


def _edge_of(node: Scanned) -> Node:
    """What frames it. Text with no rule on its length or its line breaks holds its own frame."""
    if node.low or node.high is not None:
        return _BREAK
    return FRAME if any("\n" in phrase for phrase in node.excluded) else EMPTY


def _is_quote(node: Node) -> bool:
    return isinstance(node, Scanned) and node.quotes


def excluding(node: Node, markers: Markers) -> Node:
    """The matches of a node with no `Ref` that hold none of the markers."""
    if isinstance(node, Scanned) and not node.chunks:
        return replace(node, excluded=node.excluded.union(markers)) if markers else node
    possible = [marker for marker in markers if _may_hold(node, marker)]
    if not possible:
        return node
    clean = free_text.without(possible)
    return all_of(node, clean) if _is_any(node) or automata.may_share(node, clean) else NOTHING


def unclosed(node: Node, style: Style | None) -> Node:
    """The matches of a node with no `Ref` in which the style's string does not close."""
    if style is None or not _may_hold(node, style.string_end):
        return node
    clean = _without_closer(style.string_end, style.member_start, style.call_end)
    return all_of(node, clean) if _is_any(node) or automata.may_share(node, clean) else NOTHING


@lru_cache(maxsize=64)
def _without_closer(end: str, *following: str) -> Node:
    space, budget = repeat(chars(ranges_of(" \t\n\r"))), automata.Budget(limits.MARKER_STEPS)
    closed = seq(ANY_TEXT, text(end), space, alt(*map(text, following)), ANY_TEXT)
    return automata.to_node(automata.complement(automata.to_dfa(closed, budget), budget), budget)


def _other_than(values: list[str], pointer: str, writer: Writer) -> Node:
    budget = automata.Budget()
    try:
        listed = automata.to_dfa(alt(*map(text, values)), budget)
        return automata.to_node(automata.complement(listed, budget), budget)
    except automata.TooLarge:
        writer.defer(place("not", pointer))
        return ANY_TEXT


def _may_hold(node: Node, marker: str) -> bool:
    """False only if the node lacks one of the marker's characters."""
    missing = set(marker)
    for part in walk.postorder(node):
        if isinstance(part, Scanned):
            return True
        if isinstance(part, Text):
            missing.difference_update(part.value)
        elif isinstance(part, Chars):
            missing = {each for each in missing if not holds(part.ranges, ord(each))}
    return not missing


def _is_any(node: Node) -> bool:
    return isinstance(node, Repeat) and node.item == ANY_CHAR


def _has_inner(node: Node) -> bool:
    return _is_any(node) or automata.may_share(node, _NO_BREAK_AT_EITHER_END)

"""The grammar of an array that has a given shape."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

from grammar_guard import limits
from grammar_guard.constraints.build import (
    EMPTY,
    NOTHING,
    alt,
    members,
    optional,
    repeat,
    seq,
    unique,
)
from grammar_guard.constraints.ir import Node, Role
from grammar_guard.constraints.schema.counting import few_values
from grammar_guard.constraints.schema.layout import series
from grammar_guard.constraints.schema.model import Schema, Term, joined
from grammar_guard.constraints.schema.shapes import Array, Scalar, Shape, String
from grammar_guard.constraints.schema.source import place

if TYPE_CHECKING:
    from grammar_guard.constraints.schema.writer import Writer


Moves = Callable[[Any], list[tuple[Term, Hashable]]]


def array_node(shape: Array, pointer: str, writer: Writer) -> Node:
    high = shape.high
    if high is not None and high > limits.LONGEST_COUNT:
        writer.defer(place("maxItems", pointer))
        high = None
    low, content = shape.low, None
    if shape.unique and (high is None or high > 1):
        shapes = [s for term in (*shape.prefix, shape.rest) for s in writer.solver.shapes(term)]
        values = few_values(shapes, low, pointer, writer.strings)
        if values is not None and len(values) < low:
            return NOTHING
        if not (shape.prefix or shape.contains):
            content = _distinct(shape, values, high, pointer, writer)
        if content is None and values is not None:
            high = len(values) if high is None else min(high, len(values))
        if content is None and (high is None or high > 1):
            writer.defer(shape.unique)
    if high is not None and high < max(low, 1):
        content = NOTHING
    elif shape.contains:
        content = _counting(shape, high, writer)
    if content is None:
        writer.defer(*(rule.place for rule in shape.contains))
        content = _in_order(shape, high, writer)
    needs_item = bool(low) or any(rule.low for rule in shape.contains)
    return writer.syntax.listed(content, may_be_empty=not needs_item)


def _in_order(shape: Array, high: int | None, writer: Writer) -> Node:
    comma, count = writer.syntax.separator, len(shape.prefix)
    items = [writer.syntax.item(term) for term in shape.prefix[:high]]
    if high is None or high > count:
        rest = writer.syntax.item(shape.rest)
        items.append(series(rest, comma, shape.low - count, None if high is None else high - count))
    needed = max(shape.low, 1)
    items[1:] = [seq(comma, item) for item in items[1:]]
    return seq(*items[:needed], _any_prefix(items[needed:], writer))


def _any_prefix(items: list[Node], writer: Writer) -> Node:
    if len(items) > limits.NESTED_ITEMS:
        half = len(items) // 2
        whole = seq(*items[: half + 1], _any_prefix(items[half + 1 :], writer))
        return writer.rules.add(alt(_any_prefix(items[:half], writer), whole))
    node = EMPTY
    for item in reversed(items):
        node = optional(seq(item, node))
    return node


def _distinct(
    shape: Array, values: list[Any] | None, high: int | None, pointer: str, writer: Writer
) -> Node | None:
    """Items of one term, whose scalars the masks keep distinct. None where they cannot."""
    syntax, shapes = writer.syntax, writer.in_scope(writer.solver.shapes(shape.rest))
    scalars: list[Shape] = [each for each in shapes if isinstance(each, Scalar)]
    items: list[tuple[Node, Role]]
    if syntax.is_json and scalars and all(map(_can_be_compared, scalars)):
        value = writer.rules.shared(writer.union(scalars, writer.pointer_of(shape.rest)))
        items = [(unique(value), "repeated")]
        if len(scalars) < len(shapes):
            writer.defer(shape.unique)
            items.append((writer.containers(shape.rest), "repeated"))
    elif values is not None:
        constants = (Schema(pointer, {"const": value}, flat=True) for value in values)
        items = [(syntax.item(joined(shape.rest, (each,))), "optional") for each in constants]
    else:
        return None
    return members(items, syntax.separator, shape.low, high)


def _can_be_compared(shape: Shape) -> bool:
    """The automaton compares values in an automaton of their own, which all requests share."""
    if not isinstance(shape, String) or shape.values is not None:
        return True
    has_grammar = any(each.text.startswith("lark:") for each in shape.languages)
    return not (shape.quote or has_grammar or len(shape.excludes) > limits.PHRASES_BESIDE_RULES)


def _counting(shape: Array, high: int | None, writer: Writer) -> Node | None:
    """A state is the items so far and the matches of each `contains`, as far as they matter."""
    rules, solver = shape.contains, writer.solver
    last = max(len(shape.prefix), shape.low, *(r.start for r in rules), 1) if high is None else high
    states = (last + 1) * prod(1 + max(rule.low, rule.high or 0) for rule in rules)
    if states > limits.CONTAINS_STATES or len(rules) > limits.CONTAINS_RULES:
        return None

    def moves(state: tuple[int, tuple[int, ...]]) -> list[tuple[Term, Hashable]]:
        index, counts = state
        if index == high:
            return []
        choices: list[list[tuple[Term, int]]] = []
        for rule, count in zip(rules, counts, strict=True):
            if index < rule.start or (rule.high is None and count >= rule.low):
                choices.append([((), count)])
            else:
                hit = [] if count == rule.high else [(rule.term, count + 1)]
                choices.append([(solver.negation(rule.term, rule.place), count), *hit])
        return [
            (
                joined(shape.item(index), *(term for term, _ in choice)),
                (min(index + 1, last), tuple(count for _, count in choice)),
            )
            for choice in product(*choices)
        ]

    def is_final(state: tuple[int, tuple[int, ...]]) -> bool:
        index, counts = state
        return index >= shape.low and all(c >= r.low for c, r in zip(counts, rules, strict=True))

    return _machine((0, (0,) * len(rules)), moves, is_final, writer)


def _machine(
    start: Hashable, moves: Moves, is_final: Callable[[Any], bool], writer: Writer
) -> Node:
    """One or more items along a path from `start`. The only cycles are loops on one state."""
    comma = writer.syntax.separator

    def steps(options: list[tuple[Term, Hashable]]) -> Node:
        return alt(*(seq(writer.syntax.item(term), after(target)) for term, target in options))

    @cache
    def after(state: Hashable) -> Node:
        options = moves(state)
        staying = alt(*(writer.syntax.item(term) for term, target in options if target == state))
        onward = seq(comma, steps([option for option in options if option[1] != state]))
        rest = optional(onward) if is_final(state) else onward
        return writer.rules.add(seq(repeat(seq(comma, staying)), rest))

    return steps(moves(start))

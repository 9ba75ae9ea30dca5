"""The members of an object in their declared order, as a grammar of linear size.

The list is halved again and again. That keeps the chain of rules short, and gives each text one
parse, however many of the members are optional.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from grammar_guard.constraints.build import NOTHING, alt, is_nothing, optional, repeat, seq
from grammar_guard.constraints.ir import Node, Seq
from grammar_guard.constraints.schema.rules import Rules

_MOST_COUNTING = 8000


class Member(NamedTuple):
    node: Node
    required: bool
    repeats: bool = False
    """It stands for any number of undeclared members. Only the last may."""


def can_count(members: Sequence[Member], low: int, high: int | None) -> bool:
    """Whether the grammar stays small when it also bounds the number of members."""
    choices = sum(not member.required for member in members)
    counts = max(low, high or 0) - (len(members) - choices)
    return choices * min(counts, choices) * counts <= _MOST_COUNTING


def members_node(
    members: Sequence[Member], low: int, high: int | None, comma: Node, rules: Rules
) -> Node:
    """From `low`, and at least one, to `high` members."""
    needed = [0, *accumulate(member.required for member in members)]
    known: dict[tuple[int, int, int, int | None], Node] = {}

    def some(start: int, stop: int, least: int, most: int | None) -> Node:
        least = max(least, needed[stop] - needed[start], 1)
        if not members[stop - 1].repeats:
            most = stop - start if most is None else min(most, stop - start)
        if most is not None and least > most:
            return NOTHING
        if (key := (start, stop, least, most)) not in known:
            body = one(members[start], least, most) if stop - start == 1 else halved(*key)
            # A run with a required member and no count is used once, so it needs no name.
            is_shared = low or high is not None or needed[stop] == needed[start]
            known[key] = rules.add(body) if is_shared else body
        return known[key]

    def one(member: Member, least: int, most: int | None) -> Node:
        if not member.repeats:
            return member.node
        node = rules.add(member.node)
        return seq(node, repeat(seq(comma, node), least - 1, None if most is None else most - 1))

    def halved(start: int, stop: int, least: int, most: int | None) -> Node:
        middle = (start + stop) // 2
        on_left, on_right = needed[middle] - needed[start], needed[stop] - needed[middle]
        is_capped = most is not None and (most < stop - start or members[stop - 1].repeats)

        def then_right(left: Node, fewest: int, room: int | None) -> Node:
            rest = chain(comma, some(middle, stop, fewest, room))
            return chain(left, rest if on_right or fewest > 0 else optional(rest))

        if not (is_capped or on_left or least > on_right):
            left = optional(chain(some(start, middle, 1, None), comma))
            return chain(left, some(middle, stop, 1, None))
        options = [NOTHING if on_left else some(middle, stop, least, most)]
        for count in range(max(on_left, 1), middle - start + 1):
            if not is_capped and count + on_right >= least:
                options.append(then_right(some(start, middle, count, None), 0, None))
                break
            room = most - count if is_capped and most is not None else None
            if room is not None and room < 0:
                break
            options.append(then_right(some(start, middle, count, count), least - count, room))
        return alt(*options)

    return some(0, len(members), low, high) if members else NOTHING


def chain(*items: Node) -> Node:
    """`seq` without its flattening, which would copy each member at every halving."""
    return NOTHING if any(map(is_nothing, items)) else Seq(items)

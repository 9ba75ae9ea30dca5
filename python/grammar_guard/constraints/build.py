"""Constructors for the normal form that simplify as they build, and sets of characters.

A node built only with these matches nothing just when it is `NOTHING`, as far as can be told
without following a `Ref` or solving a `Both`. None of them looks more than one level down, so a
node may be shared freely.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable
from itertools import chain

from grammar_guard.constraints.ir import (
    Alt,
    Both,
    Capped,
    Chars,
    Members,
    Node,
    Ref,
    Repeat,
    Role,
    Seq,
    Text,
    Unique,
)

Ranges = tuple[tuple[int, int], ...]
"""Inclusive ranges of code points: sorted, neither touching nor holding a surrogate."""

ALL: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))

NOTHING: Node = Alt(())
EMPTY: Node = Text("")
ANY_CHAR: Node = Chars(ALL)
ANY_TEXT: Node = Repeat(ANY_CHAR, 0, None)

MAX_COUNT = 2**31 - 1
"""The engines count in 32 bits. No reply is this long, so a higher maximum is no bound."""

NEEDED_ROLES = frozenset({"ordered", "required"})
REPEATING_ROLES = frozenset({"repeated", "trailing"})

UNCLOSED_JSON_STRING = r'"(?:[^"\\]++|\\.?)*+'
JSON_STRING = f'{UNCLOSED_JSON_STRING}"?'
"""A regex for a JSON string, which may be unfinished."""
SURROGATE = re.compile("[\ud800-\udfff]")


def union(*sets: Iterable[tuple[int, int]]) -> Ranges:
    """Takes ranges in any order, overlapping or not, and drops surrogates."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(pair for ranges in sets for pair in ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        elif low <= high:
            merged.append((low, high))
    return intersect(tuple(merged), ALL)


def intersect(left: Ranges, right: Ranges) -> Ranges:
    shared = []
    i = j = 0
    while i < len(left) and j < len(right):
        low, high = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if low <= high:
            shared.append((low, high))
        if left[i][1] < right[j][1]:
            i += 1
        else:
            j += 1
    return tuple(shared)


def complement(ranges: Ranges) -> Ranges:
    lows = [0, *(high + 1 for _, high in ranges)]
    highs = [*(low - 1 for low, _ in ranges), ALL[-1][1]]
    return union(zip(lows, highs, strict=True))


def subtract(left: Ranges, right: Ranges) -> Ranges:
    return intersect(left, complement(right))


def holds(ranges: Ranges, code: int) -> bool:
    index = bisect_left(ranges, code, key=lambda pair: pair[1])
    return index < len(ranges) and ranges[index][0] <= code


def ranges_of(characters: Iterable[str]) -> Ranges:
    return union((ord(c), ord(c)) for c in characters)


def as_ranges(node: Node) -> Ranges | None:
    """The characters that a node matches, if it always matches exactly one."""
    if isinstance(node, Chars):
        return node.ranges
    if isinstance(node, Text) and len(node.value) == 1:
        return ((ord(node.value), ord(node.value)),)
    return None


def is_nothing(node: Node) -> bool:
    return isinstance(node, Alt) and not node.options


def is_empty(node: Node) -> bool:
    return isinstance(node, Text) and not node.value


def text(value: str) -> Node:
    """A string with a surrogate has no UTF-8 form, so no reply matches it."""
    return NOTHING if SURROGATE.search(value) else Text(value)


def chars(ranges: Iterable[tuple[int, int]]) -> Node:
    """One character from ranges in any order. A set of one is a `Text`."""
    normal = union(ranges)
    if not normal:
        return NOTHING
    if len(normal) == 1 and normal[0][0] == normal[0][1]:
        return Text(chr(normal[0][0]))
    return Chars(normal)


def one_of(characters: str) -> Node:
    return chars(ranges_of(characters))


def seq(*items: Node) -> Node:
    joined: list[Node] = []
    run: list[Text] = []
    for outer in (*items, None):
        for item in outer.items if type(outer) is Seq else (outer,):
            if type(item) is Text:
                if item.value:
                    run.append(item)
                continue
            if type(item) is Alt and not item.options:
                return NOTHING
            if run:
                joined.append(run[0] if len(run) == 1 else Text("".join([t.value for t in run])))
                run = []
            if item is not None:
                joined.append(item)
    if len(joined) < 2:
        return joined[0] if joined else EMPTY
    return Seq(tuple(joined))


def alt(*options: Node) -> Node:
    """Single characters merge into one set, and an empty option makes the rest optional."""
    if len(options) == 1 and not isinstance(options[0], Alt):
        return options[0]
    kept: dict[Hashable, Node] = {}
    singles: dict[int, Ranges] = {}
    nullable = False
    for outer in options:
        for option in outer.options if isinstance(outer, Alt) else (outer,):
            if is_empty(option):
                nullable = True
            elif (ranges := as_ranges(option)) is not None:
                singles[id(option)] = ranges
                kept.setdefault(None, option)
            elif not isinstance(option, (Text, Ref)):
                # Hashing a compound node would walk all of it, once for each use of a shared part.
                kept.setdefault(id(option), option)
            else:
                kept.setdefault(option, option)
    if len(singles) > 1:
        kept[None] = chars(chain(*singles.values()))
    rest = tuple(kept.values())
    node = rest[0] if len(rest) == 1 else Alt(rest)
    return optional(node) if nullable else node


def repeat(item: Node, low: int = 0, high: int | None = None) -> Node:
    """From `low` to `high` times; `None` is no bound."""
    if high is not None and high < low:
        return NOTHING
    if high == 0 or is_empty(item):
        return EMPTY
    if is_nothing(item):
        return NOTHING if low else EMPTY
    if low == high == 1:
        return item
    if isinstance(item, Repeat) and _leaves_no_gap(item, low, high):
        high = None if high is None or item.high is None else high * item.high
        low, item = low * item.low, item.item
    return Repeat(item, min(low, MAX_COUNT + 1), None if (high or 0) > MAX_COUNT else high)


def _leaves_no_gap(inner: Repeat, low: int, high: int | None) -> bool:
    """Whether the counts that a repeat of a repeat allows are one unbroken run."""
    if low == high:
        return True
    if inner.high is None:
        return low > 0 or inner.low <= 1
    # The widest gap is the first: between `low` rounds and one more.
    return (low + 1) * inner.low <= low * inner.high + 1


def optional(item: Node) -> Node:
    return repeat(item, 0, 1)


def both(*items: Node) -> Node:
    """The caller must make sure that the items share a string: `prune` does not check it."""
    if any(map(is_nothing, items)):
        return NOTHING
    return items[0] if len(items) == 1 else Both(items)


def all_of(*nodes: Node) -> Node:
    """`both`, with no `Both` or `ANY_TEXT` among its items."""
    items = (item for node in nodes for item in (node.items if isinstance(node, Both) else (node,)))
    return both(*[item for item in items if item != ANY_TEXT] or [ANY_TEXT])


def capped(item: Node, tokens: int | None, characters: int | None = None) -> Node:
    if is_nothing(item) or (tokens is None and characters is None):
        return item
    return Capped(item, tokens, characters)


def members(
    items: Iterable[tuple[Node, Role]],
    separator: Node,
    low: int = 1,
    high: int | None = None,
    taken: tuple[str, ...] = (),
) -> Node:
    """`low` is raised to count the needed items, and a `high` that is no bound is dropped."""
    nodes: list[Node] = []
    roles: list[Role] = []
    for node, role in items:
        if not is_nothing(node):
            nodes.append(node)
            roles.append(role)
        elif role in NEEDED_ROLES:
            return NOTHING
    low = max(low, 1, sum(role in NEEDED_ROLES for role in roles))
    if high is not None and high < low:
        return NOTHING
    if REPEATING_ROLES.isdisjoint(roles):
        if len(nodes) < low:
            return NOTHING
        if high is not None and high >= len(nodes):
            high = None
    high = None if (high or 0) > MAX_COUNT else high
    return Members(tuple(nodes), tuple(roles), separator, low, high, taken)


def unique(value: Node, rest: Node = EMPTY) -> Node:
    return NOTHING if is_nothing(value) or is_nothing(rest) else Unique(value, rest)

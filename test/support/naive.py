"""A slow matcher for the normal form that is plainly right, to test everything else against."""

import json
from decimal import Decimal

from grammar_guard.constraints.ir import (
    Alt,
    Both,
    Chars,
    Grammar,
    Members,
    Ref,
    Repeat,
    Scanned,
    Seq,
    Text,
    Unique,
)

_NEEDED = ("ordered", "required")
_IN_ORDER = ("ordered", "skippable")
_REPEATING = ("repeated", "trailing")


def matches(grammar, text):
    """Whether the text is a sentence of a `Grammar`, or of a single node."""
    return len(text) in _ends(grammar, text, open_ended=False)


def viable(grammar, text):
    """Whether some sentence starts with the text. A `Both` is asked item by item.

    A `Unique` value that is still open is taken to be new.
    """
    return len(text) in _ends(grammar, text, open_ended=True)


def _ends(grammar, text, open_ended):
    """Where a match of the root may end. If `open_ended`, anything may follow the text."""
    rules = grammar.rules if isinstance(grammar, Grammar) else (grammar,)
    known = {}

    def after(node, starts):
        match node:
            case Text(value):
                for character in value:
                    starts = step(((ord(character), ord(character)),), starts)
                return starts
            case Chars(ranges):
                return step(ranges, starts)
            case Seq(items):
                for item in items:
                    starts = starts and after(item, starts)
                return starts
            case Alt(options):
                return set().union(*(after(option, starts) for option in options))
            case Repeat(item, low, high):
                # Past the text's length, more rounds can only be empty ones.
                for _ in range(min(low, len(text) + 2)):
                    starts = after(item, starts)
                ends, rounds = set(starts), low
                while starts and rounds != high:
                    starts = after(item, starts) - ends
                    ends |= starts
                    rounds += 1
                return ends
            case Members():
                return members(node, starts, (), {_value(json.dumps(t)) for t in node.taken})
            case Both(items):
                each = (set.intersection(*(after(i, {start}) for i in items)) for start in starts)
                return set().union(*each)
            case Scanned(excluded):
                spans = ((start, end) for start in starts for end in range(start, len(text) + 1))
                return {end for at, end in spans if not any(w in text[at:end] for w in excluded)}
            case Ref(rule):
                return set().union(*(call(rule, start) for start in starts))

    def members(node, starts, used, taken):
        """`used` are the indexes of the items so far."""
        missing = [i for i, r in enumerate(node.roles) if r in _NEEDED and i not in used]
        ends = set(starts) if len(used) >= node.low and not missing else set()
        if len(used) > len(text) + node.low + len(node.items):
            return ends
        if len(used) == node.high or (open_ended and len(text) in ends):
            return ends
        starts = after(node.separator, starts) if used else starts
        # Missing items are tried first, so that an open end is completed quickly.
        for index in (*missing, *(i for i in range(len(node.items)) if i not in missing)):
            if _may_follow(node.roles, used, index):
                for reached, values in readings(node.items[index], starts, taken):
                    ends |= members(node, reached, (*used, index), values) if reached else set()
            if open_ended and len(text) in ends:
                break
        return ends

    def readings(item, starts, taken):
        """Where an item of `Members` may end, and the values that are taken by then."""
        if not isinstance(item, Unique):
            yield after(item, starts), taken
            return
        for start in starts:
            for end in after(item.value, {start}):
                if open_ended and end == len(text):
                    yield after(item.rest, {end}), taken
                elif (value := _value(text[start:end])) not in taken:
                    yield after(item.rest, {end}), taken | {value}

    def step(ranges, starts):
        ends = {len(text)} if open_ended and ranges and len(text) in starts else set()
        for start in starts - {len(text)}:
            if any(low <= ord(text[start]) <= high for low, high in ranges):
                ends.add(start + 1)
        return ends

    def call(rule, start):
        ends = known.setdefault((rule, start), set())
        if (rule, start) not in visited:
            visited.add((rule, start))
            ends |= after(rules[rule], {start})
        return ends

    # Left recursion sees only the ends found so far, so go round until no more are found.
    found = -1
    while found != (found := sum(map(len, known.values()))) or not known:
        visited = set()
        call(0, 0)
    return known[0, 0]


def _may_follow(roles, used, index):
    role = roles[index]
    if index in used and role not in _REPEATING:
        return False
    if role == "trailing":
        return all(i in used for i, each in enumerate(roles) if each in _NEEDED)
    if any(roles[i] == "trailing" for i in used):
        return False
    return role not in _IN_ORDER or (
        all(i < index for i in used if roles[i] in _IN_ORDER)
        and all(i in used for i in range(index) if roles[i] == "ordered")
    )


def _value(scalar):
    value = json.loads(scalar, parse_float=Decimal)
    return isinstance(value, bool), value

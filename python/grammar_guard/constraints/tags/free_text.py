"""Text in which certain markers do not occur."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

from grammar_guard.constraints import automata
from grammar_guard.constraints.build import (
    ALL,
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    alt,
    chars,
    ranges_of,
    repeat,
    seq,
    subtract,
    text,
)
from grammar_guard.constraints.ir import Node

_LONGEST_MARKER = 200
_STEPS = 400_000


def without(markers: Iterable[str]) -> Node:
    """Raises `TooLarge` for markers that overlap in too many ways."""
    return _without(tuple(sorted(set(markers))))


def until(trigger: str, markers: Iterable[str]) -> Node:
    """Text that ends with the trigger, and before its last character has none of the markers."""
    every = tuple(sorted({trigger, *markers}))
    if not any(_may_end_within(marker, trigger) for marker in every):
        return seq(_without(every), text(trigger))
    budget = automata.Budget(_STEPS)
    early = automata.to_dfa(seq(_containing(every), ANY_CHAR), budget)
    ending = automata.to_dfa(seq(ANY_TEXT, text(trigger)), budget)
    return automata.to_node(automata.difference(ending, early, budget), budget)


def first_end(markers: Iterable[str], reply: str, at: int) -> int:
    """Where the first marker to be completed ends; with none, one past the reply's end."""
    end = len(reply) + 1
    for marker in markers:
        if (start := reply.find(marker, at, end)) >= 0:
            end = start + len(marker)
    return end


def _may_end_within(marker: str, trigger: str) -> bool:
    return marker in trigger[:-1] or any(
        marker.endswith(trigger[:size]) for size in range(1, min(len(marker), len(trigger)))
    )


@lru_cache(maxsize=64)
def _without(markers: tuple[str, ...]) -> Node:
    if not markers:
        return ANY_TEXT
    if max(map(len, markers)) > _LONGEST_MARKER:
        raise automata.TooLarge
    starts = {marker[0] for marker in markers}
    if all(starts.isdisjoint(marker[1:]) for marker in markers):
        return _never_overlapping(markers, "".join(starts))
    budget = automata.Budget(_STEPS)
    clean = automata.complement(automata.to_dfa(_containing(markers), budget), budget)
    return automata.to_node(clean, budget)


def _containing(markers: tuple[str, ...]) -> Node:
    return seq(ANY_TEXT, alt(*map(text, markers)), ANY_TEXT)


def _never_overlapping(markers: tuple[str, ...], starts: str) -> Node:
    """No marker can begin inside another, so each attempt at one is a walk down their trie."""

    def other_than(characters: str) -> Node:
        return chars(subtract(ALL, ranges_of(starts + characters)))

    def attempt(group: list[str], depth: int) -> Node:
        """It ends by turning away from every marker, or where another attempt or the text does."""
        options, letters = [], ""
        for letter, run in groupby(group, key=lambda marker: marker[depth]):
            letters, longer = letters + letter, list(run)
            if len(longer[0]) > depth + 1:
                options.append(seq(text(letter), attempt(longer, depth + 1)))
        return alt(*options, EMPTY, seq(other_than(letters), plain)) if depth else alt(*options)

    plain = repeat(other_than(""))
    return seq(plain, repeat(attempt(list(markers), 0)))

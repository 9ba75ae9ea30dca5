"""Free text: any text in which certain strings, its *markers*, do not occur."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import groupby

from grammar_guard import limits
from grammar_guard.constraints import automata
from grammar_guard.constraints.automata.dfa import explore
from grammar_guard.constraints.build import (
    ALL,
    ANY_TEXT,
    EMPTY,
    NOTHING,
    alt,
    chars,
    complement,
    ranges_of,
    repeat,
    seq,
    subtract,
    text,
)
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.errors import Cause, GuardError

Markers = tuple[str, ...]


def without(markers: Iterable[str]) -> Node:
    """Free text as a node with no `Ref`, which can be intersected with another."""
    try:
        return _without(_sorted(markers))
    except automata.TooLarge:
        raise _too_intricate() from None


def any_text(markers: Iterable[str], rules: Rules) -> Node:
    """Free text, with a rule for each state of its automaton where it has no small node."""
    markers = _sorted(markers)
    with suppress(automata.TooLarge):
        return rules.add(_without(markers))
    return _as_rules(markers, None, rules)


def until(trigger: str, markers: Markers, rules: Rules, free: Callable[[Markers], Node]) -> Node:
    """Text that ends with the trigger, and before its last character has none of the markers.

    The trigger is one of them. `free` gives free text.
    """
    if any(_may_end_within(marker, trigger) for marker in markers):
        return _as_rules(_sorted(markers), trigger, rules)
    return seq(free(markers), text(trigger))


def dispatch(
    following: Mapping[str, Node],
    excluded: Markers,
    loops: bool,
    free: Callable[[Markers], Node],
    until: Callable[[str, Markers], Node],
) -> Node:
    """Free text in which each trigger, a key of `following`, is followed by its node."""
    markers = (*following, *excluded)
    call = alt(*(seq(until(t, markers), n) for t, n in following.items() if t not in excluded))
    return seq(repeat(call), free(markers)) if loops else alt(call, free(markers))


def _sorted(markers: Iterable[str]) -> Markers:
    return tuple(sorted(set(markers)))


def _may_end_within(marker: str, trigger: str) -> bool:
    return marker in trigger[:-1] or any(
        marker.endswith(trigger[:size]) for size in range(1, min(len(marker), len(trigger)))
    )


@lru_cache(maxsize=64)
def _without(markers: Markers) -> Node:
    if not markers:
        return ANY_TEXT
    starts = {marker[0] for marker in markers}
    if all(len(m) <= limits.NESTED_MARKER and starts.isdisjoint(m[1:]) for m in markers):
        return _never_overlapping(markers, "".join(starts))
    return automata.to_node(_automaton(markers, None), automata.Budget(limits.MARKER_STEPS))


def _never_overlapping(markers: Markers, starts: str) -> Node:
    """No marker can begin inside another, so each attempt at one is a walk down their trie."""

    def other_than(characters: str) -> Node:
        return chars(subtract(ALL, ranges_of(starts + characters)))

    def attempt(group: list[str], depth: int) -> Node:
        """A proper prefix of a marker, then a character that no marker has there, or nothing."""
        options, letters = [], ""
        for letter, run in groupby(group, key=lambda marker: marker[depth]):
            letters, longer = letters + letter, list(run)
            if len(longer[0]) > depth + 1:
                options.append(seq(text(letter), attempt(longer, depth + 1)))
        return alt(*options, EMPTY, seq(other_than(letters), plain)) if depth else alt(*options)

    plain = repeat(other_than(""))
    return seq(plain, repeat(attempt(list(markers), 0)))


@lru_cache(maxsize=64)
def _automaton(markers: Markers, trigger: str | None) -> automata.Dfa:
    """Of free text or, given one of the markers as the trigger, of the text up to its end.

    A state is the longest end of the text with which a marker begins, as in Aho-Corasick.
    """
    budget = automata.Budget(limits.MARKER_STEPS)
    budget.spend(sum(len(marker) ** 2 for marker in markers) // 8)
    characters = sorted(set().union(*markers))
    letters = (*map(ranges_of, characters), complement(ranges_of(characters)))
    prefixes = {marker[:size] for marker in markers for size in range(len(marker))}

    def step(state: str | None) -> dict[int, str | None]:
        if state is None:
            return {}
        budget.spend(len(characters))
        row: dict[int, str | None] = {len(characters): ""}
        ends = [state[start:] for start in range(len(state) + 1) if state[start:] in prefixes]
        for letter, character in enumerate(characters):
            if trigger is not None and (state + character).endswith(trigger):
                row[letter] = None
            elif not (state + character).endswith(markers):
                row[letter] = next((e + character for e in ends if e + character in prefixes), "")
        return row

    start: str | None = ""
    return explore(letters, start, step, lambda state: (state is None) != (trigger is None), budget)


def _as_rules(markers: Markers, trigger: str | None, rules: Rules) -> Node:
    try:
        dfa = _automaton(markers, trigger)
    except automata.TooLarge:
        raise _too_intricate() from None
    states = [rules.reserve() for _ in dfa.moves]
    for number, row in enumerate(dfa.moves):
        ranges: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for letter, target in row.items():
            ranges[target] += dfa.letters[letter]
        steps = (seq(chars(on), states[target]) for target, on in ranges.items())
        end = EMPTY if number in dfa.accepting else NOTHING
        rules.bodies[states[number].rule] = alt(*steps, end)
    return states[0]


def _too_intricate() -> GuardError:
    return GuardError(Cause.LIMIT, "the triggers and excluded strings overlap in too many ways")

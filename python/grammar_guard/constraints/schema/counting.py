"""Lists the values of shapes that have few, to tell if `uniqueItems` can reach `minItems`."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints import automata, walk
from grammar_guard.constraints.automata import Budget, Dfa, TooLarge
from grammar_guard.constraints.schema.numbers import real_range
from grammar_guard.constraints.schema.shapes import Numeric, Scalar, Shape, String
from grammar_guard.constraints.schema.strings import Strings, has_both


def few_values(
    shapes: Iterable[Shape], enough: int, pointer: str, strings: Strings
) -> list[Any] | None:
    """All the values, if the shapes list them or they are fewer than `enough`. Otherwise None.

    Arrays and objects always count as enough.
    """
    found: dict[tuple[bool, Any], None] = {}
    for shape in shapes:
        values: Iterable[Any] | None = None
        if isinstance(shape, String) and shape.values is not None:
            values = strings.listed(shape)
        elif isinstance(shape, Scalar) and shape.values is not None:
            values = shape.values
        elif isinstance(shape, Numeric) and enough > 0:
            values = _numbers(shape, enough)
        elif isinstance(shape, String) and enough > 0:
            values = _strings(shape, enough, pointer, strings)
        if values is None:
            return None
        found.update(((isinstance(value, bool), value), None) for value in values)
    return [value for _, value in found]


def _numbers(shape: Numeric, enough: int) -> list[Decimal] | None:
    if not (shape.low and shape.high and (step := shape.whole_step)):
        return None
    low, high = real_range(shape)
    counts = range(math.ceil(low / step), math.floor(high / step) + 1)
    if not shape.not_steps and counts.stop - counts.start >= enough:
        return None
    multiples: Iterator[Fraction] = (count * step for count in counts)
    kept = (value for value in multiples if all(value % each for each in shape.not_steps))
    values = [Decimal(value.numerator) / value.denominator for value in islice(kept, enough)]
    return values if len(values) < enough else None


def _strings(shape: String, enough: int, pointer: str, strings: Strings) -> list[str] | None:
    if not (shape.patterns or shape.not_patterns or shape.languages or shape.high == 0):
        return None
    node, _ = strings.decoded(shape.but(not_values=()), pointer)
    banned = shape.not_values
    if walk.length_bounds(node)[1] is None and not has_both(node):
        return None
    try:
        dfa = automata.to_dfa(node, Budget(limits.COUNTING_STEPS))
    except TooLarge:
        return None
    values = _sentences(dfa, enough + len(banned))
    return values and sorted(set(values).difference(banned))


def _sentences(dfa: Dfa, enough: int) -> list[str] | None:
    """Each prefix in the queue leads to a string of its own, so it counts as one."""
    found, queue = [], deque([] if dfa.is_empty else [(0, "")])
    while queue:
        state, prefix = queue.popleft()
        if state in dfa.accepting:
            found.append(prefix)
        for letter, target in dfa.moves[state].items():
            codes = (code for low, high in dfa.letters[letter] for code in range(low, high + 1))
            queue += ((target, prefix + chr(code)) for code in islice(codes, enough))
        if len(found) + len(queue) >= enough:
            return None
    return found

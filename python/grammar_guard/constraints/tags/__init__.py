"""Reads a structural tag. Its schemas, regexes and grammars are read as they are on their own."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.parsing import assembled, with_vocabulary
from grammar_guard.constraints.styles.read import ValueReader
from grammar_guard.constraints.tags.formats import read_format
from grammar_guard.constraints.tags.pieces import embedded_schema
from grammar_guard.constraints.tags.structure import assemble_tag
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

__all__ = ["read_tag", "read_value", "with_vocabulary"]


def read_tag(text: str, style: JsonStyle, settings: Settings) -> Reading:
    return assembled(assemble_tag, text, style, settings)


def read_value(
    format: dict[str, Any],
    reply: str,
    at: int,
    settings: Settings,
    is_loose: bool = False,
    is_partial: bool = False,
) -> Iterator[tuple[str, int]]:
    """The values of a `json_schema` format that start at `at`: each as JSON text, with its end.

    The likeliest comes first. If there are readings and none is valid, it raises the `GuardError`
    that names the broken rule. With `is_loose`, readings that break the schema follow instead.
    With `is_partial` too, those are all that it looks for.
    """
    faults, is_valid = [], False
    reader = _reader(json.dumps({"format": format}), settings)
    for value, end in () if is_partial else reader.find(reply, at):
        if isinstance(value, GuardError):
            faults.append(value)
        else:
            is_valid = True
            yield value, end
    if is_loose:
        yield from reader.find_loosely(reply, at)
    elif faults and not is_valid:
        raise faults[0]


@lru_cache(maxsize=64)
def _reader(tag: str, settings: Settings) -> ValueReader:
    return ValueReader(embedded_schema(read_format(tag, settings), ()), settings)

"""Reads a constraint into the normal form (`ir.py`), within the limits of `Settings`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from grammar_guard.constraints.build import SURROGATE
from grammar_guard.constraints.forms import Constraint, JsonStyle, Reading
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.limits import max_node_depth, too_deep
from grammar_guard.constraints.options import UNSTATED
from grammar_guard.constraints.places import line_and_column
from grammar_guard.constraints.prune import prune
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.limits import SHOWN_RULES
from grammar_guard.settings import Settings

__all__ = ["read", "room_to_recurse"]

_FRAMES_PER_LEVEL = 12


def read(constraint: Constraint, style: JsonStyle, settings: Settings) -> Reading:
    """Raises `GuardError` for a constraint that is malformed, matches nothing or passes a limit.

    A `Grammar` in the result is free of dead ends and of unused rules.
    """
    text, options = _checked_text(constraint.text, settings), constraint.options
    if options != UNSTATED:
        settings = options.as_defaults(settings)
        if options.max_whitespace is not None:
            style = replace(style, max_whitespace=options.max_whitespace)
    try:
        with room_to_recurse(settings):
            reading = _dispatch(replace(constraint, text=text), style, settings)
            if isinstance(reading.form, Grammar):
                reading = replace(reading, form=prune(reading.form, settings))
    except RecursionError:
        raise too_deep(settings) from None
    is_mask_only = any(each.mask_only for each in (options, *reading.stated))
    if reading.deferred and (settings.mask_only or is_mask_only):
        rules = "; ".join(reading.deferred[:SHOWN_RULES])
        if len(reading.deferred) > SHOWN_RULES:
            rules += f"; and {len(reading.deferred) - SHOWN_RULES} more"
        switch = "GRAMMAR_GUARD_MASK_ONLY" if settings.mask_only else "mask_only"
        raise GuardError(Cause.UNSUPPORTED, f"{switch} is on, and no mask can enforce: {rules}")

    def is_on(name: str) -> bool:
        stated = {getattr(each, name) for each in reading.stated} - {None}
        return any(stated) if stated else getattr(settings, name)

    return replace(reading, close_in_budget=is_on("close_in_budget"), report=is_on("report"))


def _checked_text(text: str, settings: Settings) -> str:
    most = settings.max_constraint_bytes
    if len(text) > most or len(text.encode("utf-8", "surrogatepass")) > most:
        raise over_limit("the constraint is too long", "max_constraint_bytes", most)
    text = text.removeprefix("\ufeff")
    if found := SURROGATE.search(text):
        place = line_and_column(text, found.start())
        raise GuardError(
            Cause.INVALID_CONSTRAINT, f"the constraint has a lone surrogate at {place}"
        )
    return text


def _dispatch(constraint: Constraint, style: JsonStyle, settings: Settings) -> Reading:
    # The scheduler imports this package for its types alone, and has no use for the readers.
    from grammar_guard.constraints import gbnf, lark, regex, schema, tags

    if constraint.kind == "regex":
        return regex.read_regex(constraint.text, settings)
    if constraint.kind == "json_schema":
        return schema.read_schema(constraint.text, style, settings)
    if constraint.kind == "structural_tag":
        return tags.read_tag(constraint.text, style, settings)
    if lark.is_lark(constraint.text):
        return lark.read_lark(constraint.text, style, settings)
    return gbnf.read_gbnf(constraint.text, settings)


@contextmanager
def room_to_recurse(settings: Settings) -> Iterator[None]:
    """The readers recurse, and the settings' limits should be met before the interpreter's."""
    before = sys.getrecursionlimit()
    levels = max_node_depth(settings) // 2 + settings.max_ref_depth
    sys.setrecursionlimit(before + _FRAMES_PER_LEVEL * levels)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)

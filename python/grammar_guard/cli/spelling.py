"""Warns of a schema's keywords that look misspelt. An unknown keyword has no effect."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from grammar_guard.constraints.forms import Constraint
from grammar_guard.constraints.options import KEYWORD, MARK
from grammar_guard.constraints.places import excerpt
from grammar_guard.constraints.schema.model import BY_NAME, HOLDS_SCHEMAS, KEYWORDS
from grammar_guard.constraints.schema.source import child, shown

_EFFECTIVE = KEYWORDS | HOLDS_SCHEMAS | {"nullable", KEYWORD}
_ANNOTATIONS = {"title", "description", "default", "examples", "example", "deprecated", "id", MARK}
_ANNOTATIONS |= {"readOnly", "writeOnly", "discriminator", "$schema", "$id", "$comment", "$anchor"}
_ANNOTATIONS |= {"$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "contentSchema"}
_ABBREVIATIONS = {"min": "minimum", "max": "maximum", "regex": "pattern", "unique": "uniqueItems"}
_LIKENESS = 0.8


def schema_warnings(constraint: Constraint) -> Iterator[str]:
    if constraint.kind not in ("json_schema", "structural_tag"):
        return
    try:
        root = json.loads(constraint.text, strict=False)
    except (ValueError, RecursionError):
        return  # The reader says what is wrong, and where.
    is_schema = constraint.kind == "json_schema"
    for pointer, schema in _schemas(root, is_schema):
        for name in schema:
            if name not in _ANNOTATIONS and (likely := likely_name(name, _EFFECTIVE)):
                where = f'"{excerpt(name)}" at {shown(pointer)}'
                yield f'{where} is not a keyword, and has no effect; did you mean "{likely}"?'
    is_object = is_schema and isinstance(root, dict)
    if is_object and root.keys() - _ANNOTATIONS and KEYWORDS.isdisjoint(root):
        yield "the schema has no keyword at its root, so it allows any JSON"


def likely_name(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that `name` may be a misspelling of."""
    if name in names or name.startswith("_"):  # People switch a keyword off that way.
        return None
    by_letters = {_letters(each): each for each in sorted(names)}
    letters = _letters(name)
    if name.startswith("x-"):  # An extension's own keyword.
        by_letters = {key: each for key, each in by_letters.items() if each.startswith("x-")}
    by_letters |= {
        short: each for short, each in _ABBREVIATIONS.items() if short == letters and each in names
    }
    close = difflib.get_close_matches(letters, by_letters, 1, _LIKENESS)
    # Two letters that change places make a short word look less alike than it is.
    close = close or [key for key in by_letters if len(key) > 3 and sorted(key) == sorted(letters)]
    return by_letters[close[0]] if close else None


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name[:64].lower())


def _schemas(root: Any, is_schema: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each schema object in a schema or a structural tag, with its pointer."""
    pending = [("", root, is_schema)]
    for pointer, value, is_schema in pending:
        if isinstance(value, list):
            pending += [(child(pointer, i), each, is_schema) for i, each in enumerate(value)]
        if not isinstance(value, dict):
            continue
        if is_schema:
            yield pointer, value
        for name, held in value.items():
            here = child(pointer, name)
            if not is_schema:
                pending.append((here, held, name in ("json_schema", "schema")))
            elif name in BY_NAME and isinstance(held, dict):
                pending += [(child(here, key), each, True) for key, each in held.items()]
            elif name in HOLDS_SCHEMAS:
                pending.append((here, held, True))

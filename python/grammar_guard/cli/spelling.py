"""Warns of near misses in a schema: what has no effect, but looks as if it was meant to."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint
from grammar_guard.constraints.options import KEYWORD, MARK
from grammar_guard.constraints.places import excerpt
from grammar_guard.constraints.schema.formats import FORMATS, is_known_format
from grammar_guard.constraints.schema.keywords import KEYWORDS_BY_KIND
from grammar_guard.constraints.schema.likeness import closest, letters_of
from grammar_guard.constraints.schema.model import BY_NAME, HOLDS_SCHEMAS, KEYWORDS
from grammar_guard.constraints.schema.source import child, shown
from grammar_guard.sandbox.review import schemas_in

_EFFECTIVE = KEYWORDS | HOLDS_SCHEMAS | {"nullable", KEYWORD}
_ANNOTATIONS = {"title", "description", "default", "examples", "example", "deprecated", "id", MARK}
_ANNOTATIONS |= {"readOnly", "writeOnly", "discriminator", "$schema", "$id", "$comment", "$anchor"}
_ANNOTATIONS |= {"$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "contentSchema"}
_ABBREVIATIONS = {"min": "minimum", "max": "maximum", "regex": "pattern", "unique": "uniqueItems"}
_ABBREVIATIONS |= {"minlen": "minLength", "maxlen": "maxLength"}
_OTHER_FORMATS = {"url": "uri", "guid": "uuid", "ip": "ipv4", "ipaddress": "ipv4"}
_OTHER_FORMATS |= {"timestamp": "date-time", "iso8601": "date-time", "rfc3339": "date-time"}
_OTHER_FORMATS |= {"emailaddress": "email", "host": "hostname", "domain": "hostname"}
_COUNTERPARTS = (
    {"number": "minimum", "string": "minLength", "array": "minItems", "object": "minProperties"},
    {"number": "maximum", "string": "maxLength", "array": "maxItems", "object": "maxProperties"},
)
_PARTNERS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}


def schema_warnings(constraint: Constraint) -> Iterator[str]:
    if constraint.kind not in ("json_schema", "structural_tag"):
        return
    try:
        root = json.loads(constraint.text, strict=False)
    except (ValueError, RecursionError):
        return  # The reader says what is wrong, and where.
    for pointer, schema in _subschemas([*schemas_in(root, constraint.kind)]):
        for find in (_unknown_keywords, _unknown_format, _idle_keywords, _stray_required):
            for what, problem, likely in find(schema):
                hint = f'; did you mean "{excerpt(likely)}"?' if likely else ""
                yield f"{what} at {shown(pointer)} {problem}{hint}"
    is_object = constraint.kind == "json_schema" and isinstance(root, dict)
    if is_object and root.keys() - _ANNOTATIONS and KEYWORDS.isdisjoint(root):
        yield "the schema has no keyword at its root, so it allows any JSON"


def likely_name(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that `name` may be a misspelling of."""
    if name in names or name.startswith("_"):  # People switch a keyword off that way.
        return None
    if name.startswith("x-"):  # An extension's own keyword.
        names = [each for each in names if each.startswith("x-")]
    whole = _ABBREVIATIONS.get(letters_of(name))
    return whole if whole in names else closest(name, names)


_Finding = tuple[str, str, str | None]
"""What is wrong, how, and what may have been meant."""


def _unknown_keywords(schema: dict[str, Any]) -> Iterator[_Finding]:
    for name in schema:
        if name not in _ANNOTATIONS and (likely := likely_name(name, _EFFECTIVE)):
            yield f'"{excerpt(name)}"', "is not a keyword, and has no effect", likely


def _unknown_format(schema: dict[str, Any]) -> Iterator[_Finding]:
    name, kinds = schema.get("format"), _kinds(schema)
    if isinstance(name, str) and not is_known_format(name) and (not kinds or "string" in kinds):
        likely = _OTHER_FORMATS.get(letters_of(name)) or closest(name, [*FORMATS, "regex"])
        if likely:
            yield f'format "{excerpt(name)}"', "is not known, and has no effect", likely


def _idle_keywords(schema: dict[str, Any]) -> Iterator[_Finding]:
    kinds = _kinds(schema)
    for kind, names in KEYWORDS_BY_KIND.items() if kinds else ():
        # Numbers have formats of their own, such as int32, which are annotations.
        for name in () if kind in kinds else sorted(names.intersection(schema) - {"format"}):
            if schema[name] is not None and schema[name] is not False and name != "required":
                others = next((each for each in _COUNTERPARTS if each[kind] == name), {})
                likely = next((others[each] for each in kinds if each in others), None)
                yield f'"{name}"', f"has no effect, since the value is no {kind}", likely
    for name, partner in _PARTNERS.items():
        if name in schema and partner not in schema:
            yield f'"{name}"', f'has no effect without "{partner}"', None
    if schema.get("required") is True:
        yield '"required": true', 'has no effect: list the key in the object\'s "required"', None


def _stray_required(schema: dict[str, Any]) -> Iterator[_Finding]:
    required, declared = schema.get("required"), schema.get("properties")
    if isinstance(required, list) and isinstance(declared, dict):
        names = [name for name in required if isinstance(name, str)]
        spare = declared.keys() - names
        for name in [name for name in names if name not in declared][: limits.SHOWN_CONFLICT]:
            if likely := closest(name, spare):
                yield f'required "{excerpt(name)}"', "is not among the properties", likely


def _kinds(schema: dict[str, Any]) -> list[str]:
    """Empty if the schema has no `type`, or a bad one."""
    types = schema.get("type")
    names = [str(each).lower() for each in (types if isinstance(types, list) else [types])]
    kinds = ["number" if name == "integer" else name for name in names]
    return kinds if all(kind in KEYWORDS_BY_KIND for kind in kinds) else []


def _subschemas(pending: list[tuple[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each schema object in these, with its pointer."""
    for pointer, value in pending:
        if isinstance(value, list):
            pending += [(child(pointer, index), each) for index, each in enumerate(value)]
        if not isinstance(value, dict):
            continue
        yield pointer, value
        for name, held in value.items():
            here = child(pointer, name)
            if name in BY_NAME and isinstance(held, dict):
                pending += [(child(here, key), each) for key, each in held.items()]
            elif name in HOLDS_SCHEMAS:
                pending.append((here, held))

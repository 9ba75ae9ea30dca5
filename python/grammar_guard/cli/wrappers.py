"""Finds the constraints in what people send to a server: formats, tools and request bodies."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from grammar_guard.constraints.forms import Constraint, Kind
from grammar_guard.constraints.options import marked
from grammar_guard.constraints.schema.model import KEYWORDS

Found = tuple[str, Constraint | str]
"""The name of a field or a tool, which may be empty, and its constraint or why it has none."""

_FORMATS = ("json_schema", "json_object", "structural_tag", "regex", "grammar", "text")
_ARGUMENTS = ("parameters", "input_schema", "inputSchema")
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_FIELDS: dict[str, Kind] = {
    "json_schema": "json_schema",
    "json": "json_schema",
    "regex": "regex",
    "choice": "regex",
    "ebnf": "ebnf",
    "grammar": "ebnf",
    "structural_tag": "structural_tag",
}
"""Each may also have vLLM's prefix `guided_`."""
_HOLDS_FORMAT = ("response_format", "output_format", "format")
_HOLDS_TOOLS = ("tools", "functions")
_HOLDS_FIELDS = (
    "body",
    "extra_body",
    "sampling_params",
    "structured_outputs",
    "output_config",
    "text",
)
_PROMPTS = ("messages", "prompt", "input", "input_ids", "text")


def unwrapped(value: Any) -> list[Found] | None:
    """None for what is not a wrapper, and so may be a schema."""
    if isinstance(value, list):
        found = list(_tools(value)) if any(map(_is_tool, value)) else None
    elif not isinstance(value, dict):
        return None
    elif _is_format(value):
        found = list(_format("", value))
    elif _is_tool(value):
        found = [("", constraint) for _, constraint in _tools([value])]
    elif any(name in KEYWORDS and name not in _HOLDS_FORMAT for name in value):
        return None
    else:
        found = list(_request(value))
        if not found and value.keys().isdisjoint((*_PROMPTS, *_HOLDS_FIELDS, *_HOLDS_TOOLS)):
            return None
    return [("", "it holds no constraint")] if found == [] else found


def is_tag(value: Any) -> bool:
    return isinstance(value, dict) and (
        value.get("type") == "structural_tag" or {"structures", "triggers"} <= value.keys()
    )


def constraint_of(kind: Kind, value: Any, name: str) -> Constraint | str:
    """The value of a field. A schema or a tag may be given as JSON, or as a string of JSON."""
    if isinstance(value, str):
        return Constraint(kind, value)
    if kind in ("regex", "ebnf"):
        return f"{name} must be a string"
    return Constraint(kind, json.dumps(value["schema"] if _is_named_schema(value) else value))


def _is_named_schema(value: Any) -> bool:
    return isinstance(value, dict) and "schema" in value and KEYWORDS.isdisjoint(value)


def _is_format(value: dict[str, Any]) -> bool:
    return value.get("type") in _FORMATS or is_tag(value) or _is_named_schema(value)


def _is_tool(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_named = "name" in value and not value.keys().isdisjoint(_ARGUMENTS)
    return value.get("type") in ("function", "custom") or (
        KEYWORDS.isdisjoint(value) and (is_named or "function" in value)
    )


def _format(name: str, form: dict[str, Any]) -> Iterator[Found]:
    kind = form.get("type")
    if is_tag(form):
        yield name, Constraint("structural_tag", json.dumps(form))
    elif kind == "json_object":
        yield name, Constraint("json_schema", json.dumps({"type": "object"}))
    elif kind in ("grammar", "regex"):  # A custom tool's.
        grammar = _inner(form, "grammar")
        is_regex = "regex" in (kind, grammar.get("syntax"))
        text = grammar.get("definition")
        yield name, constraint_of("regex" if is_regex else "ebnf", text, "definition")
    elif kind != "text":
        schema = _inner(form, "json_schema").get("schema")
        missing = "the format has no schema"
        yield name, missing if schema is None else constraint_of("json_schema", schema, name)


def _tools(tools: list[Any]) -> Iterator[Found]:
    for index, outer in enumerate(tools):
        if not isinstance(outer, dict):
            yield str(index), "a tool must be an object"
            continue
        tool = _inner(_inner(outer, "function"), "custom")
        name = str(tool.get("name", index))
        schema = next((tool[key] for key in _ARGUMENTS if tool.get(key) is not None), None)
        if schema is not None or outer.get("type", "function") == "function":
            arguments = marked(_NO_ARGUMENTS if schema is None else schema, tool=True)
            yield name, Constraint("json_schema", json.dumps(arguments))
        elif isinstance(tool.get("format"), dict):
            yield from _format(name, tool["format"])


def _request(body: dict[str, Any]) -> Iterator[Found]:
    for name, value in body.items():
        field = name.removeprefix("guided_")
        if value is None:
            continue
        if name in _HOLDS_FORMAT and isinstance(value, dict):
            yield from _format(name, value)
        elif name in _HOLDS_TOOLS and isinstance(value, list):
            yield from _tools(value)
        elif name in _HOLDS_FIELDS:
            for each in value if isinstance(value, list) else [value]:
                yield from _request(each) if isinstance(each, dict) else ()
        elif name == "json_object" and value is True:
            yield from _format(name, {"type": name})
        elif field == "choice" and isinstance(value, list):
            choices = "|".join(re.escape(str(each)) for each in value)
            yield name, Constraint("regex", f"(?:{choices})")
        elif field in _FIELDS:
            yield name, constraint_of(_FIELDS[field], value, name)


def _inner(outer: dict[str, Any], name: str) -> dict[str, Any]:
    """Chat completions nest what the Responses API writes flat."""
    return inner if isinstance(inner := outer.get(name), dict) else outer

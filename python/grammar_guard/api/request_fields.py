"""Reads the constraint in a request's body, in any field that some server's clients send."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from grammar_guard.api import turn
from grammar_guard.api.errors import invalid
from grammar_guard.constraints.forms import Kind
from grammar_guard.constraints.options import KEYWORD, check_spelling
from grammar_guard.errors import Cause, GuardError

# Each field's path in the body, and the form of its value.
_VLLM_FORMS = ("json", "regex", "choice", "grammar", "json_object", "structural_tag")
_FIELDS = {
    **{f"guided_{form}": form for form in _VLLM_FORMS[:4]},
    "structural_tag": "structural_tag",
    **{f"structured_outputs.{form}": form for form in _VLLM_FORMS},
    "grammar": "grammar",  # llama.cpp
    "regex": "regex",
    "ebnf": "grammar",
    "json_schema": "json",
    "response_format": "format",
}
# An empty string in one of these means no constraint, to SGLang and to llama.cpp.
_MAY_BE_EMPTY = ("grammar", "regex", "ebnf", "json_schema")
# vLLM's switches, each with the schema option that it turns off.
_SWITCHES = {
    "disable_any_whitespace": "any_whitespace",
    "disable_additional_properties": "undeclared_keys",
}
# These change what a constraint means, so they may not be passed over.
_UNSUPPORTED = {
    "guided_whitespace_pattern": "use disable_any_whitespace",
    "structured_outputs.whitespace_pattern": "use disable_any_whitespace",
    "grammar_lazy": "use a structural tag",
}
_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    value: Any
    """A dict for a schema or a tag, and otherwise a string."""

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else json.dumps(self.value)


async def read(
    raw_request: Any, known: Collection[str] = (), extra: dict[str, str] | None = None
) -> Field | None:
    """The request's constraint, unless SGLang reads it as it is. Raises `GuardError`.

    `known` are the fields that SGLang reads on this route, and `extra` those of this route alone.
    The request's options and vLLM's switches are noted in the turn.
    """
    forms = _FIELDS | (extra or {})
    paths = {path.partition(".")[0] for path in (*forms, *_SWITCHES, *_UNSUPPORTED)}
    if raw_request is None:
        return None
    this, body = turn.current(), await raw_request.json()
    check_spelling(body, "the top of the request")
    this.options, this.bad_words = body.get(KEYWORD), body.get("bad_words")
    if paths.isdisjoint(body):
        return None
    try:
        # Again, since SGLang edits what it has parsed, and reads a long integer as a float.
        body = json.loads(await raw_request.body())
    except (ValueError, RecursionError):
        raise invalid("The request is nested too deeply, or holds too long a number.") from None
    _check_options(body)
    this.schema_defaults |= dict.fromkeys(_options_turned_off(body), False)

    given = {name: value for name in forms if _is_set(name, value := _at(body, name))}
    if len(given) > 1 and not given.keys() <= set(known):
        raise invalid(f"Only one constraint can be set, not {' and '.join(given)}.")
    if len(given) != 1:
        return None
    ((name, value),) = given.items()
    if name in known and (forms[name] != "format" or _schema_in(value) is None):
        return None
    return _field(name, forms[name], value)


def _at(body: Any, path: str) -> Any:
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


def _is_set(name: str, value: Any) -> bool:
    if name.endswith(".json_object"):
        return bool(value)
    if name.endswith("format") and _at(value, "type") == "text":
        return False
    return value is not None and not (value == "" and name in _MAY_BE_EMPTY)


def _check_options(body: dict[str, Any]) -> None:
    outputs = body.get("structured_outputs")
    if outputs is not None and not isinstance(outputs, dict):
        raise invalid("structured_outputs must be an object.")
    for name, advice in _UNSUPPORTED.items():
        if _at(body, name):
            raise GuardError(Cause.UNSUPPORTED, f"{name} is not supported; {advice}.")
    if outputs and outputs.keys().isdisjoint((*_VLLM_FORMS, *_SWITCHES)):
        raise invalid(f"structured_outputs must have one of: {', '.join(_VLLM_FORMS)}.")


def _options_turned_off(body: dict[str, Any]) -> Iterator[str]:
    for switch, option in _SWITCHES.items():
        for name in (switch, f"structured_outputs.{switch}"):
            if not isinstance(value := _at(body, name), bool | None):
                raise invalid(f"{name} must be true or false.")
            if value:
                yield option


def _field(name: str, form: str, value: Any) -> Field:
    if form == "choice":
        if not (isinstance(value, list) and value and all(isinstance(v, str) for v in value)):
            raise invalid(f"{name} must be a list of one or more strings.")
        return Field(name, "regex", f"(?:{'|'.join(map(re.escape, value))})")
    if form in ("regex", "grammar"):
        if not (isinstance(value, str) and value):
            raise invalid(f"{name} must be a string that is not empty.")
        return Field(name, "regex" if form == "regex" else "ebnf", value)
    if form == "json_object" or (form == "ollama" and value == "json"):
        return Field(name, "json_schema", _ANY_OBJECT)
    if form == "structural_tag" or (form == "format" and _at(value, "type") == "structural_tag"):
        return Field(name, "structural_tag", {"type": "structural_tag"} | _object(name, value))
    if form != "format":
        return Field(name, "json_schema", _object(name, value))
    if (schema := _schema_in(value)) is not None:
        return Field(name, "json_schema", _object(f"The schema in {name}", schema))
    if _at(value, "type") == "json_object":
        return Field(name, "json_schema", _ANY_OBJECT)
    raise invalid(f"{name} must be of type json_object, or of type json_schema with a schema.")


def _schema_in(response_format: Any) -> Any:
    """In OpenAI's nested form, the flat form, or llama.cpp's `json_object`. None if it has none."""
    kind, flat = _at(response_format, "type"), _at(response_format, "schema")
    if kind == "json_schema":
        nested = _at(response_format, "json_schema.schema")
        return flat if nested is None else nested
    return flat or None if kind == "json_object" else None


def _object(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise invalid(f"{name} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise invalid(f"{name} must be a JSON object, or a string that holds one.")
    return value

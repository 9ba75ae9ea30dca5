"""Honours, on the OpenAI routes, the constraint fields that vLLM's clients send."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import TypeAdapter
from sglang.srt.entrypoints.openai import protocol

_GUIDED = ("json", "regex", "choice", "grammar")
# Spares every other request a second parse of its body.
_MENTION = re.compile(rb'"(guided_|structured_outputs"|structural_tag"\s*:|json_schema"\s*:)')


async def handle_request(
    original: Callable[..., Awaitable[Any]], serving: Any, request: Any, raw_request: Any
) -> Any:
    takes_constraints = (protocol.ChatCompletionRequest, protocol.CompletionRequest)
    if isinstance(request, takes_constraints) and raw_request is not None:
        try:
            if _MENTION.search(await raw_request.body()):
                honour(request, await raw_request.json())
        except ValueError as error:
            return serving.create_error_response(str(error))
    return await original(serving, request, raw_request)


def honour(request: Any, body: dict[str, Any]) -> None:
    """Moves a constraint that SGLang did not read from `body` into `request`."""
    given = _constraints(request, body)
    if not given:
        return
    form = request.response_format
    native = [name for name in ("regex", "ebnf", "json_schema") if getattr(request, name, None)]
    native += ["response_format"] if form is not None and form.type != "text" else []
    if len(names := [*given, *native]) > 1:
        raise ValueError(f"Only one constraint can be set, not {' and '.join(names)}.")
    ((name, (kind, value)),) = given.items()
    if kind == "choice":
        if not (isinstance(value, list) and value and all(isinstance(v, str) for v in value)):
            raise ValueError(f"{name} must be a list of one or more strings.")
        request.regex = f"(?:{'|'.join(map(re.escape, value))})"
    elif kind in ("regex", "grammar"):
        if not (isinstance(value, str) and value):
            raise ValueError(f"{name} must be a string that is not empty.")
        setattr(request, "regex" if kind == "regex" else "ebnf", value)
    else:
        if kind == "json_object":
            wanted = {"type": "json_object"}
        elif kind == "json":
            schema = {"name": name, "schema": _json_object(name, value), "strict": True}
            wanted = {"type": "json_schema", "json_schema": schema}  # type: ignore[dict-item]
        else:
            wanted = {"type": "structural_tag"} | _json_object(name, value)
        try:
            request.response_format = _response_format().validate_python(wanted)
        except ValueError:
            raise ValueError(f"{name} is not a structural tag.") from None


def _constraints(request: Any, body: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """By field name: its kind and value."""
    fields = {f"guided_{kind}": (kind, body.get(f"guided_{kind}")) for kind in _GUIDED}
    fields["structural_tag"] = ("structural_tag", body.get("structural_tag"))
    if not hasattr(request, "json_schema"):  # SGLang reads it for completions alone.
        fields["json_schema"] = ("json", body.get("json_schema"))
    outputs = body.get("structured_outputs")
    if outputs is not None:
        if not isinstance(outputs, dict):
            raise ValueError("structured_outputs must be an object.")
        kinds = (*_GUIDED, "json_object", "structural_tag")
        if outputs and outputs.keys().isdisjoint(kinds):
            raise ValueError(f"structured_outputs must have one of: {', '.join(kinds)}.")
        fields |= {f"structured_outputs.{kind}": (kind, outputs.get(kind)) for kind in kinds}
    return {
        name: (kind, value)
        for name, (kind, value) in fields.items()
        if value is not None and (value or kind != "json_object")
    }


def _json_object(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{name} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a JSON object, or a string that holds one.")
    return value


@functools.cache
def _response_format() -> TypeAdapter[Any]:
    field = protocol.ChatCompletionRequest.model_fields["response_format"]
    return TypeAdapter(field.annotation)

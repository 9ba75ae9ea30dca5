"""`continue_final_message` where the message is the start of a JSON answer."""

from __future__ import annotations

import json
import re
from typing import Any

from grammar_guard.api import turn
from grammar_guard.constraints.build import JSON_STRING
from grammar_guard.request.opening import CONTINUED_JSON

# A JSON string, with the `{` or `,` before it and the `:` after it that show it to be a key.
_STRING = re.compile(rf"(?:([{{,])\s*+)?({JSON_STRING})\s*+(:?)", re.DOTALL)


def prepare(request: Any, has_reasoning: bool) -> None:
    """Puts the message's text in `custom_params`. The scheduler checks it against the schema."""
    form = request.response_format
    if not request.continue_final_message or form is None or not form.type.startswith("json_"):
        return
    beginning = final_text(request.messages)
    # A forced tool call is read from the new text alone.
    if request.tool_choice not in ("auto", "none") or not beginning.lstrip().startswith(("{", "[")):
        return
    request.custom_params = (request.custom_params or {}) | {CONTINUED_JSON: beginning}
    this = turn.current()
    schema = form.json_schema and form.json_schema.schema_
    this.schema_defaults = _room_for(beginning, schema or {}) | this.schema_defaults
    if has_reasoning:  # The answer has begun, so it is too late to think.
        no_thinking = {"enable_thinking": False, "thinking": False}
        stated = request.chat_template_kwargs or {}
        if stated.keys().isdisjoint(no_thinking):
            request.chat_template_kwargs = stated | no_thinking


def final_text(messages: list[Any]) -> str:
    if not messages or messages[-1].role != "assistant":
        return ""
    content = messages[-1].content or ""
    if isinstance(content, str):
        return content
    return "".join(getattr(part, "text", "") for part in content)


def _room_for(beginning: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The options under which the masks allow the user's keys, in the user's order."""
    keys = [(string, colon) for mark, string, colon in _STRING.findall(beginning) if mark]
    declared = schema.get("properties")
    in_order = [json.dumps(name) for name in declared] if isinstance(declared, dict) else []
    if [string for string, _ in keys] == in_order[: len(keys)]:
        return {}
    strings = {string for _, string, _ in _STRING.findall(json.dumps(schema, ensure_ascii=False))}
    has_others = any(colon and string not in strings for string, colon in keys)
    return {"key_order": "any"} | ({"undeclared_keys": True} if has_others else {})

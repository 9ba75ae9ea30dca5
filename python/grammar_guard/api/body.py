"""Edits a request's parsed body, before SGLang validates it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from grammar_guard.api.tools.request import ALLOWED_TOOLS, MODES, is_allowed_tools, mode_and_tools
from grammar_guard.hooks import hook
from grammar_guard.request.opening import BAD_WORDS


@hook("sglang.srt.entrypoints.http_server.ORJSONRequest.json")
async def read_body(original: Callable[..., Awaitable[Any]], http_request: Any) -> Any:
    """A tool's long integers are rounded, and `allowed_tools` and `bad_words` are refused."""
    if not isinstance(body := await original(http_request), dict):
        return body
    # SGLang has an integer beyond 64 bits as a float, and such a float is written with an exponent.
    with contextlib.suppress(RecursionError):  # Such a schema is refused later.
        if any("e+" in json.dumps(holder["tools"]) for holder in _tool_holders(body)):
            exact = _tool_holders(json.loads(await http_request.body()))
            for holder, exact_holder in zip(_tool_holders(body), exact, strict=False):
                holder["tools"] = exact_holder["tools"]
    if "messages" in body and is_allowed_tools(body.get("tool_choice")):
        mode, tools = mode_and_tools(body["tool_choice"])
        if mode in MODES and _add_custom(body, ALLOWED_TOOLS, tools):
            body["tool_choice"] = mode
    given = body.get("sampling_params")
    for params in given if isinstance(given, list) else [given]:
        if not isinstance(params, dict) or "bad_words" not in params:
            continue
        if _add_custom(params, BAD_WORDS, params["bad_words"]):
            del params["bad_words"]
    return body


def _add_custom(holder: dict[str, Any], name: str, value: Any) -> bool:
    """False if its `custom_params` is not an object, which SGLang will refuse."""
    if isinstance(custom := holder.get("custom_params") or {}, dict):
        holder["custom_params"] = custom | {name: value}
    return isinstance(custom, dict)


def _tool_holders(body: dict[str, Any]) -> list[dict[str, Any]]:
    """A message may have tools as well."""
    items = body.get("messages")
    holders = [body, *(items if isinstance(items, list) else ())]
    return [each for each in holders if isinstance(each, dict) and "tools" in each]

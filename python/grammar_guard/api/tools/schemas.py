"""Lets through every tool schema that would work as a `response_format`.

SGLang checks each against draft 2020-12 with Python's `re`, slowly and on the event loop. We make
the same check natively, and leave the schemas that fail it to our own reader, in the sandbox.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from grammar_guard.api.tools import workers
from grammar_guard.api.turn import Turn, current, failure
from grammar_guard.errors import GuardError
from grammar_guard.hooks import hook
from grammar_guard.host import release


@hook("sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat._validate_request")
def validate_request(
    original: Callable[..., str | None], serving: Any, request: Any, **kwargs: Any
) -> str | None:
    """A tool's schema is refused for what works in `response_format`."""
    functions = [tool.function for tool in serving._effective_tools(request)]
    if (turn := current()).request is not request:
        return original(serving, request, **kwargs)
    schemas = [function.parameters for function in functions]
    try:
        turn.doubtful_tools = [index for index, each in enumerate(schemas) if not _is_usual(each)]
    except (RecursionError, ValueError):  # It is nested too deeply, which SGLang will report.
        return original(serving, request, **kwargs)
    try:
        for function in functions:
            function.parameters = None
        return original(serving, request, **kwargs)
    finally:
        for function, schema in zip(functions, schemas, strict=True):
            function.parameters = schema


async def read_doubtful(turn: Turn) -> None:
    """Raises `ValueError` for the first schema that we cannot read either."""
    for index in turn.doubtful_tools:
        try:
            await workers.read_schema(turn.tools[index].function.parameters)
        except GuardError as error:
            problem = f"Tool {index} function has invalid 'parameters' schema: {error.detail}"
            raise failure(GuardError(error.cause, problem)) from None


def _is_usual(schema: Any) -> bool:
    release.normalize_tool_schema(schema)
    return schema is None or _metaschema().is_valid(schema)


@functools.cache
def _metaschema() -> Any:
    return jsonschema_rs.Draft202012Validator(
        {"$ref": "https://json-schema.org/draft/2020-12/schema"}
    )

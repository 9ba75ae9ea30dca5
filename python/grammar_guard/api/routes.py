"""Puts a request's constraint where SGLang reads it, on the OpenAI and Anthropic routes."""

from __future__ import annotations

import copy
import functools
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from pydantic import TypeAdapter
from sglang.srt.entrypoints.anthropic import protocol as anthropic
from sglang.srt.entrypoints.openai import protocol

from grammar_guard.api import continuation, request_fields, responses, turn
from grammar_guard.api.errors import invalid
from grammar_guard.api.request_fields import Field
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook

Handler = Callable[..., Awaitable[Any]]


@hook("sglang.srt.entrypoints.openai.serving_base.OpenAIServingBase.handle_request")
async def handle_request(original: Handler, serving: Any, request: Any, raw_request: Any) -> Any:
    """Chat and completions ignore other servers' constraint fields, and edit a flat schema."""
    turn.enter()
    is_chat = isinstance(request, protocol.ChatCompletionRequest)
    if is_chat or isinstance(request, protocol.CompletionRequest):
        known = ("regex", "ebnf", "response_format", *(() if is_chat else ("json_schema",)))
        try:
            if (field := await request_fields.read(raw_request, known)) is not None:
                _set_constraint(request, field)
        except GuardError as error:
            return serving.create_error_response(_noted(error))
    if is_chat:
        continuation.prepare(request, has_reasoning=bool(serving.reasoning_parser))
        # SGLang converts the request on another thread, which would not see the turn.
        convert = functools.partial(copy_context().run, serving._convert_to_internal_request)
        serving = copy.copy(serving)
        serving._convert_to_internal_request = convert
    return await original(serving, request, raw_request)


@hook("sglang.srt.entrypoints.openai.serving_responses.OpenAIServingResponses.create_responses")
async def create_responses(
    original: Handler, serving: Any, request: Any, raw_request: Any = None
) -> Any:
    """Namespace tools, and every constraint field but `text.format`, are ignored."""
    turn.enter()
    try:
        field = await request_fields.read(raw_request, ["text.format"], {"text.format": "format"})
        if field is not None and field.name != "text.format" and serving.use_harmony:
            raise GuardError(Cause.UNSUPPORTED, f"{field.name} is not supported with gpt-oss here.")
        responses.flatten_namespaces(serving, request)
    except GuardError as error:
        return serving.create_error_response(_noted(error))
    if field is not None and field.name == "text.format":
        if getattr(request.text.format, "schema_", field.value) == field.value:
            field = None
        else:  # SGLang has rounded a long integer, and could not echo the exact one.
            request.text = None
    if field is not None:
        # The request has no place for it, but the handler's defaults reach the sampling params.
        serving = copy.copy(serving)
        serving.default_sampling_params = serving.default_sampling_params | {field.kind: field.text}
    return await original(serving, request, raw_request)


@hook("sglang.srt.entrypoints.anthropic.serving.AnthropicServing.handle_messages")
async def handle_messages(original: Handler, serving: Any, request: Any, raw_request: Any) -> Any:
    """Anthropic's route ignores `output_format`."""
    turn.enter()
    extra = {"output_format": "format", "output_config.format": "format"}
    try:
        field = await request_fields.read(raw_request, extra=extra)
        if field is not None and field.kind != "json_schema":
            detail = f"{field.name} is not supported on this route, which takes only a JSON schema."
            raise GuardError(Cause.UNSUPPORTED, detail)
    except GuardError as error:
        return serving._error_response(400, "invalid_request_error", _noted(error))
    if field is not None:
        request.output_config = request.output_config or anthropic.AnthropicOutputConfig()
        form = anthropic.AnthropicJSONOutputFormat(type="json_schema", schema=field.value)
        request.output_config.format = form
    return await original(serving, request, raw_request)


def _noted(error: GuardError) -> str:
    turn.current().cause = error.cause
    return error.detail


def _set_constraint(request: Any, field: Field) -> None:
    if field.kind in ("regex", "ebnf"):
        setattr(request, field.kind, field.value)
    elif field.kind == "structural_tag":
        try:
            request.response_format = _response_format().validate_python(field.value)
        except ValueError:
            raise invalid(f"{field.name} is not a structural tag.") from None
    elif field.name == "response_format" and (given := request.response_format.json_schema):
        if given.schema_ != field.value:  # SGLang took a property named `strict` for the switch.
            given.strict = True
        given.schema_ = field.value
    else:
        form = {"name": field.name, "schema": field.value, "strict": True}
        request.response_format = protocol.ResponseFormat(type="json_schema", json_schema=form)


@functools.cache
def _response_format() -> TypeAdapter[Any]:
    field = protocol.ChatCompletionRequest.model_fields["response_format"]
    return TypeAdapter(field.annotation)

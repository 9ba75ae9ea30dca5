"""Honours `format` on Ollama's routes, and tells such a request how it really ended.

SGLang's handler reports every ending as `stop`, drops the text of a stream's last chunk, and
catches no error.
"""

from __future__ import annotations

import copy
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import HTTPException
from fastapi.responses import JSONResponse, StreamingResponse

from grammar_guard.api import request_fields, turn
from grammar_guard.api.request_fields import Field
from grammar_guard.errors import GuardError
from grammar_guard.hooks import hook


class _ConstrainedManager:
    """The tokenizer manager, as the handler of one request sees it."""

    def __init__(self, manager: Any, field: Field | None) -> None:
        self._manager, self._field = manager, field
        self.done_reason = "stop"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    async def generate_request(self, request: Any, raw_request: Any) -> AsyncIterator[Any]:
        if self._field is not None:
            request.sampling_params[self._field.kind] = self._field.text
        are_deltas, text = request.stream and self._manager.incremental_streaming_output, ""
        async for out in self._manager.generate_request(request, raw_request):
            text = text + out["text"] if are_deltas else out["text"]
            if (reason := out["meta_info"]["finish_reason"]) is not None:
                if reason["type"] == "abort":
                    raise ValueError(reason["message"])
                self.done_reason = reason["type"]
                if request.stream:
                    yield {"text": text}
            yield out | {"text": text}


@hook(
    "sglang.srt.entrypoints.ollama.serving.OllamaServing.handle_chat",
    "sglang.srt.entrypoints.ollama.serving.OllamaServing.handle_generate",
)
async def handle(
    original: Callable[..., Awaitable[Any]], serving: Any, request: Any, raw_request: Any
) -> Any:
    """`format` is ignored, and every ending is reported as `stop`."""
    try:
        field = await request_fields.read(raw_request, extra={"format": "ollama"})
    except GuardError as error:
        turn.current().cause = error.cause
        return JSONResponse({"error": error.detail}, 400)
    if field is None and turn.current().options is None and turn.current().bad_words is None:
        return await original(serving, request, raw_request)
    serving = copy.copy(serving)
    manager = serving.tokenizer_manager = _ConstrainedManager(serving.tokenizer_manager, field)
    try:
        response = await original(serving, request, raw_request)
    except ValueError as error:
        return JSONResponse({"error": str(error)}, 400)
    except HTTPException as error:
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(response, StreamingResponse):
        response.body_iterator = _with_real_ending(response.body_iterator, manager)
    else:
        response.done_reason = manager.done_reason
    return response


async def _with_real_ending(lines: Any, manager: _ConstrainedManager) -> AsyncIterator[bytes]:
    try:
        async for line in lines:
            if manager.done_reason != "stop" and (chunk := json.loads(line))["done"]:
                line = _line(chunk | {"done_reason": manager.done_reason})
            yield line
    except ValueError as error:
        cause = turn.current().cause
        yield _line({"error": str(error)} | ({"cause": cause.value} if cause else {}))


def _line(chunk: dict[str, Any]) -> bytes:
    return json.dumps(chunk).encode() + b"\n"

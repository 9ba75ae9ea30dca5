"""Gives every route's errors a `cause` field, and tells the client whether to try again."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from fastapi import HTTPException
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from grammar_guard.api import exchange
from grammar_guard.errors import Cause
from grammar_guard.hooks import hook

# The start of `GuardError.message`. `/v1/responses` may put a status before it.
_CAUSE = rf"(?:\d+: )?\[({'|'.join(cause.value for cause in Cause)})[] ]"
_IN_STREAM = re.compile(rf'("error": ?\{{)(?=[^{{}}]*?"message": ?"{_CAUSE})'.encode())


def cause_in(message: Any) -> Cause | None:
    found = re.match(_CAUSE, message) if isinstance(message, str) else None
    return Cause(found[1]) if found else None


@hook("sglang.srt.entrypoints.http_server.ORJSONRoute.handle")
async def handle(
    original: Callable[..., Awaitable[None]], route: Any, scope: Scope, receive: Receive, send: Send
) -> None:
    """Wraps a route as an ASGI application, so that it sees what the client is sent."""
    this = exchange.begin()
    failing: Message | None = None  # An error's headers, which wait for its body.

    async def send_with_cause(message: Message) -> None:
        nonlocal failing
        if message.get("status", 200) >= 400:
            failing = message
            return
        if failing is not None:
            if not message.get("more_body"):
                message["body"] = _explain(message["body"], MutableHeaders(scope=failing), this)
            await send(failing)
            failing = None
        elif message.get("more_body"):
            message["body"] = _IN_STREAM.sub(rb'\1"cause":"\2",', message["body"])
        await send(message)

    await original(route, scope, receive, send_with_cause)


def _explain(body: bytes, headers: MutableHeaders, this: exchange.Exchange) -> bytes:
    try:
        whole = json.loads(body)
        error = whole["error"] if isinstance(whole.get("error"), dict) else whole
    except (ValueError, AttributeError):
        return body
    if (cause := cause_in(error.get("message")) or this.cause) is None:
        return body
    error["cause"] = cause.value
    body = json.dumps(whole).encode()
    headers["content-length"] = str(len(body))
    headers["x-should-retry"] = "true" if cause.is_worth_retrying(this.same_tokens) else "false"
    return body


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager._handle_abort_finish_reason")
async def note_abort(
    original: Callable[..., Awaitable[Any]], manager: Any, out: Any, *args: Any, **kwargs: Any
) -> Any:
    """Puts the cause in a stream's finish reason, or on the exception that takes its place."""
    reason = out["meta_info"]["finish_reason"]
    if (cause := cause_in(reason.get("message"))) is None:
        return await original(manager, out, *args, **kwargs)
    reason["cause"] = cause.value
    try:
        return await original(manager, out, *args, **kwargs)
    except (ValueError, HTTPException) as error:
        raise with_cause(error, cause) from None


def with_cause(error: Exception, cause: Cause) -> Exception:
    """Adds `cause` to the exception, since `Engine.generate` raises it to its caller."""
    exchange.current().cause = cause
    vars(error)["cause"] = cause.value
    return error


def name_item(error: Exception, index: int) -> None:
    """Says which item of a batch failed, if the error is the guard's."""
    if hasattr(error, "cause"):
        vars(error)["index"] = index
        if isinstance(error, HTTPException):
            error.detail += f" (item {index} of the batch)"
        else:
            error.args = (f"{error} (item {index} of the batch)",)


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager._collect_batch_responses")
async def collect_batch(
    original: Callable[..., Awaitable[Any]], manager: Any, replies: list[AsyncGenerator[Any, None]]
) -> Any:
    """A batch's error does not say which item failed."""

    async def numbered(index: int, reply: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        async with contextlib.aclosing(reply):
            try:
                yield await anext(reply)
            except (ValueError, HTTPException) as error:
                name_item(error, index)
                raise

    return await original(manager, [numbered(*each) for each in enumerate(replies)])

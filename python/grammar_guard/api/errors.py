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

from grammar_guard.api import turn
from grammar_guard.errors import Cause
from grammar_guard.hooks import hook

_CAUSE = re.compile(rf"\[({'|'.join(cause.value for cause in Cause)})[] ]")
_DATA = b"data: "


def cause_in(message: Any) -> Cause | None:
    """An abort comes from the scheduler with nothing but `GuardError.message`."""
    found = _CAUSE.match(message) if isinstance(message, str) else None
    return Cause(found[1]) if found else None


@hook("sglang.srt.entrypoints.http_server.ORJSONRoute.handle")
async def handle(
    original: Callable[..., Awaitable[None]], route: Any, scope: Scope, receive: Receive, send: Send
) -> None:
    """Wraps a route as an ASGI application, so that it sees what the client is sent."""
    this = turn.begin()
    failing: Message | None = None  # An error's headers, which wait for its body.

    async def send_with_cause(message: Message) -> None:
        nonlocal failing
        if this.cause is None:
            pass
        elif message.get("status", 200) >= 400:
            failing = message
            return
        elif failing is not None:
            if not message.get("more_body"):
                message["body"] = _explained(message["body"], this.cause)
                headers = MutableHeaders(scope=failing)
                headers["content-length"] = str(len(message["body"]))
                headers["x-should-retry"] = json.dumps(
                    this.cause.is_worth_retrying(this.same_tokens)
                )
            await send(failing)
            failing = None
        elif message.get("more_body"):
            message["body"] = b"\n".join(
                _DATA + _explained(line[len(_DATA) :], this.cause)
                if line.startswith(_DATA)
                else line
                for line in message["body"].split(b"\n")
            )
        await send(message)

    await original(route, scope, receive, send_with_cause)


def _explained(body: bytes, cause: Cause) -> bytes:
    """Adds the cause to an error response, or to a stream's event if that is an error."""
    try:
        whole = json.loads(body)
        places = whole.get("error"), whole.get("response", {}).get("error"), whole
    except (ValueError, AttributeError):
        return body
    for error in places:
        if isinstance(error, dict) and (
            isinstance(error.get("message"), str) or isinstance(error.get("error"), str)
        ):
            error["cause"] = cause.value
            return json.dumps(whole).encode()
    return body


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager._handle_abort_finish_reason")
async def note_abort(
    original: Callable[..., Awaitable[Any]], manager: Any, out: Any, *args: Any, **kwargs: Any
) -> Any:
    """Puts the cause in a stream's finish reason, or on the exception that takes its place."""
    reason = out["meta_info"]["finish_reason"]
    if (cause := cause_in(reason.get("message"))) is None:
        return await original(manager, out, *args, **kwargs)
    reason["cause"], turn.current().cause = cause.value, cause
    try:
        return await original(manager, out, *args, **kwargs)
    except (ValueError, HTTPException) as error:
        raise with_cause(error, cause) from None


def with_cause(error: Exception, cause: Cause) -> Exception:
    """Adds `cause` to the exception, since `Engine.generate` raises it to its caller."""
    turn.current().cause = cause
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

"""Adds to what any route sends: an error's `cause` and whether to try again, and the reports."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from grammar_guard.api import turn
from grammar_guard.api.report import FIELD
from grammar_guard.api.turn import Turn
from grammar_guard.hooks import hook

_DATA = b"data: "


@hook("sglang.srt.entrypoints.http_server.ORJSONRoute.handle")
async def handle(
    original: Callable[..., Awaitable[None]], route: Any, scope: Scope, receive: Receive, send: Send
) -> None:
    """The routes' replies have no place for these. This wraps a route as an ASGI application."""
    this = turn.begin()
    start: Message | None = None  # A whole reply's headers, which wait for its body.

    async def send_with_additions(message: Message) -> None:
        nonlocal start
        if this.cause is None and not this.reports:
            pass
        elif "headers" in message:
            if "content-length" in MutableHeaders(scope=message):
                start = message
                return
        elif start is not None:
            headers = MutableHeaders(scope=start)
            if not message.get("more_body"):
                message["body"] = _edited(message["body"], this)
                headers["content-length"] = str(len(message["body"]))
            if this.cause is not None and start["status"] >= 400:
                is_worth_it = this.cause.is_worth_retrying(this.same_tokens)
                headers["x-should-retry"] = json.dumps(is_worth_it)
            await send(start)
            start = None
        elif message.get("more_body"):
            message["body"] = b"\n".join(
                _DATA * line.startswith(_DATA) + _edited(line.removeprefix(_DATA), this)
                for line in message["body"].split(b"\n")
            )
        await send(message)

    await original(route, scope, receive, send_with_additions)


def _edited(body: bytes, this: Turn) -> bytes:
    """`body` is a whole reply, or one line of a stream."""
    try:
        whole = json.loads(body)
    except ValueError:
        return body
    is_changed = isinstance(whole, dict) and (_add_cause(whole, this) or _add_reports(whole, this))
    return json.dumps(whole).encode() if is_changed else body


def _add_cause(whole: dict[str, Any], this: Turn) -> bool:
    inner = whole["response"] if isinstance(whole.get("response"), dict) else {}
    for error in (whole.get("error"), inner.get("error"), whole):
        if not isinstance(error, dict) or this.cause is None:
            continue
        if isinstance(error.get("message"), str) or isinstance(error.get("error"), str):
            error["cause"] = this.cause.value
            return True
    return False


def _add_reports(whole: dict[str, Any], this: Turn) -> bool:
    """To each choice that has its finish reason, or on the routes with none, to the reply's end."""
    ends = {each["index"]: each for each in whole.get("choices") or () if each.get("finish_reason")}
    kind = whole.get("type") or whole.get("object")
    if kind in ("response.completed", "response.incomplete"):
        ends[0] = whole["response"]
    elif kind in ("response", "message", "message_delta") or whole.get("done") is True:
        ends[0] = whole
    for index in ends.keys() & this.reports.keys():
        ends[index][FIELD] = this.reports[index]
    return bool(ends)

"""Finds the cause of a request's error, for `outgoing.py` and for the caller of an `Engine`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from fastapi import HTTPException
from sglang.srt.runtime_context import get_observability

from grammar_guard.api import turn
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook
from grammar_guard.metrics import Metrics

_CAUSE = re.compile(rf"\[({'|'.join(cause.value for cause in Cause)})[] ]")


def invalid(detail: str) -> GuardError:
    return GuardError(Cause.INVALID_CONSTRAINT, detail)


def cause_in(message: Any) -> Cause | None:
    """An abort comes from the scheduler with nothing but `GuardError.message`."""
    found = _CAUSE.match(message) if isinstance(message, str) else None
    return Cause(found[1]) if found else None


@functools.cache
def http_metrics() -> Metrics:
    return Metrics(enabled=get_observability().enable_metrics)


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

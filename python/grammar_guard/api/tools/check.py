"""The check after the parsers: parses each reply as its route will, and checks its contract."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sglang.srt.runtime_context import get_observability

from grammar_guard.api.blank import Messages, may_have_blank, without_blank
from grammar_guard.api.tools import schemas, workers
from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.reading import Reading, new_reading
from grammar_guard.api.turn import SamplingParams, Turn
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook
from grammar_guard.metrics import Metrics

logger = logging.getLogger("grammar_guard")


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager.generate_request")
def generate_request(
    original: Callable[..., Messages], manager: Any, obj: Any, *args: Any, **kwargs: Any
) -> Messages:
    """Nothing checks what the parsers make of a reply."""
    params = getattr(obj, "sampling_params", None)
    if not isinstance(params, SamplingParams):
        return original(manager, obj, *args, **kwargs)
    obj.sampling_params, turn = dict(params), params.turn
    obj.require_reasoning = turn.decide_thinking(obj.require_reasoning)
    messages = original(manager, obj, *args, **kwargs)
    if may_have_blank(turn):
        messages = without_blank(turn, messages, obj.stream)
    if turn.contract is None and not turn.doubtful_tools:
        return messages
    return _checked(turn, messages, obj.stream)


async def _checked(turn: Turn, messages: Messages, is_stream: bool) -> Messages:
    """Raises `ValueError` in place of the last message of a reply that breaks the contract."""
    workers.start()
    readings: dict[int, Reading] = defaultdict(lambda: new_reading(turn, is_stream))
    async with contextlib.aclosing(messages):
        await schemas.read_doubtful(turn)
        async for message in messages:
            for index, choice in enumerate(message if isinstance(message, list) else [message]):
                if turn.contract is not None:
                    await _take(turn.contract, readings[choice.get("index", index)], choice)
            yield message


async def _take(contract: Contract, reading: Reading, choice: dict[str, Any]) -> None:
    reason = choice["meta_info"].get("finish_reason")
    await reading.add(choice, reason)
    try:
        if reason and reason["type"] in ("stop", "length"):
            await _check(contract, reading, is_complete=reason["type"] == "stop")
    except GuardError as error:
        rid, cause = choice["meta_info"]["id"], error.cause.value
        _metrics().failures.labels(cause).inc()
        logger.warning("Grammar Guard: request %r failed: %s tools", rid, cause)
        raise ValueError(error.message("tools")) from None


async def _check(contract: Contract, reading: Reading, is_complete: bool) -> None:
    calls, answer = reading.calls, contract.answer
    for call in calls:
        if call.name not in contract.parameters:
            raise _broken(f'the reply calls "{excerpt(call.name)}", which is not allowed')
        try:
            if is_complete and not call.is_whole:
                raise reading.last_fault or _broken("the reply ends inside it")
            if call.is_whole and call.name in contract.strict and not call.is_decoded:
                await workers.decode(contract.schema(call.name), "json", "".join(call.pieces))
        except GuardError as error:
            detail = f'in the call of "{excerpt(call.name)}": {error.detail}'
            raise GuardError(error.cause, detail) from None
    if contract.single and len(calls) > 1:
        raise _broken("the reply has more than one call")
    if is_complete and not calls:
        if contract.forced:
            raise _broken("the reply has no call")
        if reading.content is not None and answer and answer["type"] == "json_schema":
            await workers.decode(answer["json_schema"], "json", reading.content)


def _broken(detail: str) -> GuardError:
    return GuardError(Cause.FINAL_CHECK, detail)


@functools.cache
def _metrics() -> Metrics:
    return Metrics(enabled=get_observability().enable_metrics)

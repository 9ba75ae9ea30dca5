"""Has each reply read before its route gets it, and checks its calls against the contract."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from grammar_guard.api.blank import Messages, may_have_blank, without_blank
from grammar_guard.api.errors import http_metrics
from grammar_guard.api.reply import Reply
from grammar_guard.api.split import decide_thinking, splits_here
from grammar_guard.api.tools import schemas, workers
from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.reading import Reading, StockReading, TokenReading
from grammar_guard.api.turn import Turn, current, failure
from grammar_guard.constraints.options import KEYWORD, options_in
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook

logger = logging.getLogger("grammar_guard")


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager.generate_request")
def generate_request(
    original: Callable[..., Messages], manager: Any, obj: Any, *args: Any, **kwargs: Any
) -> Messages:
    """Nothing checks what the parsers make of a reply."""
    if not (turn := current()).is_settled:
        return original(manager, obj, *args, **kwargs)
    params = obj.sampling_params
    decide_thinking(turn, obj.require_reasoning, params)
    obj.require_reasoning = turn.thinks
    if hints := turn.hints.as_params():
        params["custom_params"] = (params.get("custom_params") or {}) | hints
    messages = original(manager, obj, *args, **kwargs)
    if may_have_blank(turn):
        messages = without_blank(turn, messages, obj.stream)
    kind = _kind_of_reading(turn)
    return _read(turn, messages, kind, obj.stream) if kind or turn.doubtful_tools else messages


def _kind_of_reading(turn: Turn) -> type[Reply | Reading] | None:
    if turn.contract is not None:
        if turn.is_read_from_ids:
            return TokenReading
        return Reply if turn.contract.syntaxes else StockReading
    may_split = turn.is_constrained and turn.separates_reasoning
    return Reply if may_split and splits_here(turn, turn.unfed_reasoning_parser) else None


async def _read(
    turn: Turn, messages: Messages, kind: type[Reply | Reading] | None, is_stream: bool
) -> Messages:
    """Raises `ValueError` in place of the last message of a reply that breaks the contract."""
    contract = turn.contract
    if contract and (contract.strict or any(each.style != "json" for each in contract.syntaxes)):
        workers.start()
    readings = turn.replies
    async with contextlib.aclosing(messages):
        await schemas.read_doubtful(turn)
        async for message in messages:
            choices = message if isinstance(message, list) else [message]
            for index, choice in enumerate(choices) if kind else ():
                turn.latest = index = choice.get("index", index)
                if index not in readings:
                    readings[index] = kind(turn, is_stream)  # type: ignore[misc]
                await _take(turn, readings[index], choice)
            yield message


async def _take(turn: Turn, reading: Reply | Reading, choice: dict[str, Any]) -> None:
    reason = choice["meta_info"].get("finish_reason")
    await reading.add(choice, reason)
    try:
        if turn.contract and reason and reason["type"] in ("stop", "length"):
            await _check(turn, turn.contract, reading, is_complete=reason["type"] == "stop")
    except GuardError as error:
        rid, cause = choice["meta_info"]["id"], error.cause.value
        http_metrics().failures.labels(cause).inc()
        logger.warning("Grammar Guard: request %r failed: %s tools", rid, cause)
        raise failure(error) from None


async def _check(
    turn: Turn, contract: Contract, reading: Reply | Reading, is_complete: bool
) -> None:
    calls, answer = reading.calls, contract.answer
    for call in calls:
        if call.name not in contract.parameters and not contract.is_implied:
            raise _broken(f'the reply calls "{excerpt(call.name)}", which is not allowed')
        try:
            if is_complete and not call.is_whole:
                raise call.fault or _broken("the reply ends inside it")
            stating = [contract.parameters.get(call.name), {KEYWORD: turn.options}]
            if call.is_prose and "quote" in options_in(stating):
                raise _broken("it is not in the model's usual syntax, so no mask held its quotes")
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
        is_thinking = isinstance(reading, Reply) and reading.is_thinking
        if is_thinking and not (reading.content.strip() or contract.is_implied):
            raise _broken("the reply ends in its thinking, with no answer")
        is_alone = not turn.continues_message and (turn.separates_reasoning or not turn.thinks)
        if is_alone and answer and answer["type"] == "json_schema":
            await workers.decode(answer["json_schema"], "json", reading.content)


def _broken(detail: str) -> GuardError:
    return GuardError(Cause.FINAL_CHECK, detail)

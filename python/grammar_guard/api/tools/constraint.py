"""Puts the one constraint that covers a request's calls and its answer in its sampling params."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, get_args

from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.response_template import ResponseTemplateToolDetector

from grammar_guard.api.detectors import NoToolParser
from grammar_guard.api.sampling_params import with_preferred
from grammar_guard.api.thinking import frames_answer
from grammar_guard.api.tools import grammar
from grammar_guard.api.tools.contract import Contract, Format, is_strict
from grammar_guard.api.tools.request import contract_of, may_mask_unasked, refusal, syntaxes_of
from grammar_guard.api.turn import Turn, current, settings
from grammar_guard.constraints.forms import Kind
from grammar_guard.constraints.options import KEYWORD, options_in, stated_options
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook
from grammar_guard.request.hints import Hints

Params = dict[str, Any]


@hook(
    "sglang.srt.entrypoints.openai.protocol.ChatCompletionRequest.to_sampling_params",
    "sglang.srt.entrypoints.openai.protocol.ResponsesRequest.to_sampling_params",
)
def to_sampling_params(
    original: Callable[..., Params], request: Any, *args: Any, **kwargs: Any
) -> Params:
    """The tool grammar ignores the choice, and `response_format` replaces it."""
    if (turn := current()).request is not request:
        return original(request, *args, **kwargs)
    stock = kwargs.pop("tool_call_constraint", None)
    params = with_preferred(original(request, *args, **kwargs))
    given = _kinds_in(params)
    contract = turn.contract = contract_of(turn, params)
    turn.is_exact = bool(given - {"structural_tag"})
    if contract is None:
        if stock is not None:
            params = original(request, *args, **kwargs, tool_call_constraint=stock)
        elif turn.tools and request.tool_choice == "none":
            _forbid_calls(turn, params)
    elif contract.forced and given - {"json_schema"}:
        raise refusal("a forced tool call cannot be combined with regex, ebnf or a structural tag")
    elif "structural_tag" in given or (contract.answer and turn.continues_message):
        pass  # The client's own grammar covers the reply. Calls in it are still checked.
    elif contract.syntaxes:
        turn.is_exact = not contract.allows_prose
        _set_tag(params, format := grammar.reply_format(contract))
        turn.hints = Hints(is_optional=contract.is_implied)
        if format is None and turn.tool_detector is not NoToolParser:
            _refuse_if_masks_are_needed(turn, contract)
    else:
        _constrain_as_stock(turn, contract, params, stock)
    turn.is_constrained, turn.is_settled = bool(_kinds_in(params)), True
    return params


def stock_tools(turn: Turn, contract: Contract) -> list[Any]:
    """The tools from which SGLang would write the contract's grammar."""
    functions = {tool.function.name: tool.function for tool in turn.tools}
    nothing = {"type": "object", "properties": {}, "additionalProperties": False}
    strict = {
        name: {"strict": True, "parameters": contract.parameters[name] or nothing}
        for name in contract.strict & contract.parameters.keys()
    }
    return [
        Tool(function=functions[name].model_copy(update=strict.get(name)))
        for name in contract.parameters
    ]


def _forbid_calls(turn: Turn, params: Params) -> None:
    """Under `none` no parser runs, so a call's markup would be the answer."""
    syntaxes = syntaxes_of(turn, allows_prose=True)
    markers = [syntax.opener for syntax in syntaxes if syntax.opener]
    if any(syntax.style == "qwen_xml" for syntax in syntaxes):
        markers.append("<function=")  # These models also call without their opener.
    if markers and may_mask_unasked(turn, params):
        _set_tag(params, grammar.free_text(markers, not params.get("skip_special_tokens", True)))
        turn.hints = Hints(is_optional=True, call_starts=())


def _constrain_as_stock(
    turn: Turn, contract: Contract, params: Params, stock: tuple[str, Any] | None
) -> None:
    """`stock` is SGLang's own constraint on the calls."""
    name = turn.serving.tool_call_parser
    if contract.answer is not None:
        is_template = issubclass(turn.tool_detector, ResponseTemplateToolDetector)
        if is_template or frames_answer(turn.serving._reasoning_detector):
            return  # SGLang's grammar of the whole turn has room for calls.
        parser = FunctionCallParser(stock_tools(turn, contract), name, tokenizer=turn.tokenizer)
        stock = parser.get_structure_constraint("required", not contract.single)
    if stock is None:
        if any(is_strict(tool.function) for tool in turn.tools):
            detail = f"the tool parser {name} has no grammar for its calls, so none can be strict"
            raise refusal(detail, Cause.UNSUPPORTED)
        if contract.forced:
            params["json_schema"] = None
    elif stock[0] == "json_schema" and contract.answer is None:
        params["json_schema"] = json.dumps(stock[1])
    else:
        _set_tag(params, grammar.stock_format(contract, *stock))


def _refuse_if_masks_are_needed(turn: Turn, contract: Contract) -> None:
    """For calls whose schemas no mask enforces, but only `check.py`."""
    try:
        stated = [stated_options(schema, name) for name, schema in contract.parameters.items()]
        stated.append(stated_options({KEYWORD: turn.options}, "the top of the request"))
    except GuardError as error:
        raise refusal(error.detail) from None
    is_mask_only = contract.strict and (settings().mask_only or any(o.mask_only for o in stated))
    if is_mask_only or "quote" in options_in(contract.parameters):
        option, name = "mask_only" if is_mask_only else "quote", turn.serving.tool_call_parser
        detail = f"{option} is on, and the tool parser {name} has no mask for optional calls"
        raise refusal(detail, Cause.UNSUPPORTED)


def _kinds_in(params: Params) -> set[str]:
    return {kind for kind in get_args(Kind) if params.get(kind)}


def _set_tag(params: Params, format: Format | None) -> None:
    if format is not None:
        params |= dict.fromkeys(_kinds_in(params))  # None also overrides a preferred one.
        params["structural_tag"] = json.dumps({"type": "structural_tag", "format": format})

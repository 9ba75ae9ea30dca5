"""Gives the parsers of a constrained reply the detectors that agree with its grammar."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser

from grammar_guard.api.detectors import NO_PARSER, CallDetector, NoToolParser, ThinkingDetector
from grammar_guard.api.split import splits_here
from grammar_guard.api.tools.constraint import stock_tools
from grammar_guard.api.tools.request import contract_of, is_guarded
from grammar_guard.api.turn import current
from grammar_guard.hooks import hook

_CHAT = "sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat"


@hook(f"{_CHAT}.__init__")
def start_serving(original: Callable[..., None], serving: Any, *args: Any, **kwargs: Any) -> None:
    """Without a tool parser, a forced call is returned as content."""
    original(serving, *args, **kwargs)
    if is_guarded(serving) and not serving.tool_call_parser:
        FunctionCallParser.ToolCallParserEnum[NO_PARSER] = NoToolParser
        serving.tool_call_parser = NO_PARSER


@hook(f"{_CHAT}._generate_chat_stream")
def stream_chat(original: Callable[..., Any], serving: Any, *args: Any, **kwargs: Any) -> Any:
    """With any tool parser, a plain stream has extra chunks for logprobs.

    A reply with no contract is streamed as if `start_serving` had set no parser.
    """
    if serving.tool_call_parser == NO_PARSER and current().contract is None:
        serving = copy.copy(serving)
        serving.tool_call_parser = None
    return original(serving, *args, **kwargs)


@hook("sglang.srt.function_call.function_call_parser.FunctionCallParser.__init__")
def make_tool_parser(
    original: Callable[..., None], parser: Any, tools: Any, *args: Any, **kwargs: Any
) -> None:
    """A parser changes values, and finds calls inside strings."""
    turn = current()
    contract = turn.contract
    # The first parser is made with the prompt, and is only asked for SGLang's own grammar.
    if turn.request is not None and not turn.is_settled:
        contract = contract_of(turn, {})
    if not tools or contract is None or (contract.is_implied and not turn.is_settled):
        original(parser, tools, *args, **kwargs)
    elif not contract.syntaxes:
        original(parser, stock_tools(turn, contract), *args, **kwargs)
    else:
        original(parser, tools, *args, **kwargs)
        stock, parser.detector = parser.detector, CallDetector(turn)
        parser.detector.eot_token = stock.eot_token  # Kimi K3's route makes it a stop string.


@hook("sglang.srt.parser.reasoning_parser.ReasoningParser.__init__")
def make_reasoning_parser(
    original: Callable[..., None], parser: Any, *args: Any, **kwargs: Any
) -> None:
    """A parser cuts a constrained answer at a marker inside it."""
    original(parser, *args, **kwargs)
    if splits_here(turn := current(), parser):
        parser.detector = ThinkingDetector(turn, parser.detector)

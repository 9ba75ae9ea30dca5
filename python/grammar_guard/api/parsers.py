"""Gives the parsers of a constrained reply the detectors that agree with its grammar."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from grammar_guard.api.thinking import ThinkingDetector, ThinkingSplitter, frames_answer
from grammar_guard.api.tools.constraint import stock_tools
from grammar_guard.api.tools.detector import CallDetector
from grammar_guard.api.tools.reader import CallReader
from grammar_guard.api.turn import turn_of, turn_of_tools
from grammar_guard.hooks import hook

# These reasoning parsers also remove or add markers around free text, so they have to see it.
_EDIT_PROSE = {
    "apertus2509",
    "cohere_command4",
    "gigachat4",
    "gpt-oss",
    "kimi_k3",
    "minimax-append-think",
}


@hook("sglang.srt.function_call.function_call_parser.FunctionCallParser.__init__")
def make_tool_parser(
    original: Callable[..., None], parser: Any, tools: Any, *args: Any, **kwargs: Any
) -> None:
    """A parser changes values, and finds calls inside strings."""
    turn = turn_of_tools(tools)
    # The first parser is made with the prompt, and is only asked for SGLang's own grammar.
    contract = turn and (turn.contract if turn.is_settled else turn.find_contract({}))
    if turn is None or not contract:
        return original(parser, tools, *args, **kwargs)
    if not contract.syntaxes:
        return original(parser, stock_tools(turn, contract), *args, **kwargs)

    def inline_thinking() -> ThinkingSplitter | None:
        if turn.separates_reasoning or (detector := turn.serving._reasoning_detector) is None:
            return None
        return ThinkingSplitter(detector, turn.opening(detector), keeps_markers=True)

    original(parser, tools, *args, **kwargs)
    stock = copy.copy(parser)
    parser.detector = CallDetector(
        CallReader(contract, turn.decoded),
        stock if contract.allows_prose else None,
        contract.single,
        inline_thinking,
    )
    parser.detector.eot_token = stock.detector.eot_token  # Kimi K3's route makes it a stop string.
    return None


@hook("sglang.srt.parser.reasoning_parser.ReasoningParser.__init__")
def make_reasoning_parser(
    original: Callable[..., None], parser: Any, *args: Any, **kwargs: Any
) -> None:
    """A parser cuts a constrained answer at a marker inside it."""
    original(parser, *args, **kwargs)
    turn, stock = turn_of(kwargs.get("request", args[3] if args[3:] else None)), parser.detector
    if turn is None or not turn.is_constrained:
        return
    if frames_answer(stock) or (turn.contract and not turn.contract.syntaxes):
        return
    is_editor = type(stock) in map(parser.DetectorMap.get, _EDIT_PROSE)
    edits_prose = is_editor or stock._force_nonempty_content
    if turn.is_exact or not edits_prose:
        parser.detector = ThinkingDetector(stock, lambda: turn.opening(stock))

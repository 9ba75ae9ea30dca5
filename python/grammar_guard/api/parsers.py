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

# These reasoning parsers also remove or add markers around free text, so they have to see it.
_EDIT_PROSE = {
    "Apertus2509Detector",
    "CohereCommand4Detector",
    "GigaChat4Detector",
    "GptOssDetector",
    "KimiK3Detector",
    "MiniMaxAppendThinkDetector",
}


def make_tool_parser(
    original: Callable[..., None], parser: Any, tools: Any, *args: Any, **kwargs: Any
) -> None:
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


def make_reasoning_parser(
    original: Callable[..., None], parser: Any, *args: Any, **kwargs: Any
) -> None:
    original(parser, *args, **kwargs)
    turn, stock = turn_of(kwargs.get("request", args[3] if args[3:] else None)), parser.detector
    if turn is None or not turn.is_constrained:
        return
    if frames_answer(stock) or (turn.contract and not turn.contract.syntaxes):
        return
    edits_prose = type(stock).__name__ in _EDIT_PROSE or stock._force_nonempty_content
    if turn.is_exact or not edits_prose:
        parser.detector = ThinkingDetector(stock, lambda: turn.opening(stock))

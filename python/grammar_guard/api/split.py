"""Decides where one turn's thinking may end, for the scheduler and for the HTTP side alike."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, get_args

from grammar_guard.api.continuation import final_text
from grammar_guard.api.thinking import (
    Finder,
    Opening,
    ThinkingSplitter,
    finder_of,
    frames_answer,
    tool_start_of,
)
from grammar_guard.api.tools.reader import find_head
from grammar_guard.api.turn import Turn
from grammar_guard.constraints.forms import Kind
from grammar_guard.host import release

# These reasoning parsers also remove or add markers around free text, so they have to see it.
_EDIT_PROSE = {
    "apertus2509",
    "cohere_command4",
    "gigachat4",
    "gpt-oss",
    "kimi_k3",
    "minimax-append-think",
}


def splits_here(turn: Turn, parser: Any) -> bool:
    """Whether the guard takes the place of this reasoning parser of SGLang's."""
    stock, contract = parser.detector, turn.contract
    if not turn.is_constrained or frames_answer(stock) or turn.is_read_from_ids:
        return False
    is_editor = type(stock) in map(parser.DetectorMap.get, _EDIT_PROSE)
    edits_prose = is_editor or stock._force_nonempty_content
    return (contract is None or bool(contract.syntaxes)) and (turn.is_exact or not edits_prose)


def decide_thinking(turn: Turn, require_reasoning: bool, params: dict[str, Any]) -> None:
    """Sets `thinks` and `hints`. SGLang would wait for thinking even where a message is past it."""
    turn.thinks, detector = require_reasoning, turn.serving._reasoning_detector
    if not turn.is_constrained or detector is None:
        return
    if turn.thinks and turn.continues_message:
        given = final_text(turn.request.messages)
        is_json = given.lstrip().startswith(("{", "[")) and detector.think_start_token not in given
        is_past = is_json or detector.think_end_token in given
        turn.thinks = frames_answer(detector) or not is_past
    contract, is_split_here = turn.contract, splits_here(turn, turn.unfed_reasoning_parser)
    if contract and contract.allows_prose and (is_split_here or contract.is_implied):
        turn.hints = replace(turn.hints, may_end_in_thinking=True)
    if is_split_here and turn.hints.call_starts is None and (marker := tool_start_of(detector)):
        triggers = contract.triggers() if contract and contract.is_read_back else []
        starts = tuple(each for each in triggers if each.startswith(marker))
        given = "".join(str(params.get(kind)) for kind in get_args(Kind))
        if starts or not (marker in given or json.dumps(marker)[1:-1] in given):
            turn.hints = replace(turn.hints, call_starts=starts)


def splitter_of(turn: Turn, detector: Any, keeps_markers: bool = False) -> ThinkingSplitter:
    """`detector` is a reasoning parser's."""
    must_think = turn.thinks and not release.may_skip_thinking(detector, turn.tokenizer)
    opening: Opening = "open" if must_think or detector._in_reasoning else "optional"
    if turn.is_exact and not turn.thinks:
        opening = "closed"
    return ThinkingSplitter(detector, opening, _call_finder(turn, detector), keeps_markers)


def _call_finder(turn: Turn, detector: Any) -> Finder | None:
    """The scheduler ends the thinking at a call's start, and its mask then forces the head."""
    marker, starts, contract = tool_start_of(detector), turn.hints.call_starts, turn.contract
    if not marker or starts is None:
        return finder_of(marker) if marker else None
    if not starts or contract is None:
        return None
    syntaxes = [
        each for each in contract.syntaxes if each.opener and starts[0].startswith(each.opener)
    ]
    return lambda text: (find_head(contract, syntaxes, text) or (None,))[0]

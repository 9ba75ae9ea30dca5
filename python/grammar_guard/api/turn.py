"""One request on a chat route, from its tools and constraint to the parsers that read its reply.

SGLang passes little between those places, so the `Turn` travels with the request, with each of its
tools and with its sampling parameters.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import PrivateAttr
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser

from grammar_guard.api.continuation import final_text
from grammar_guard.api.thinking import Opening, frames_answer
from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.detector import NO_PARSER, NoToolParser
from grammar_guard.api.tools.request import contract_of, take_allowed_tools
from grammar_guard.api.tools.syntax import FRAME_PROSE, SYNTAXES
from grammar_guard.hooks import hook
from grammar_guard.host import release
from grammar_guard.settings import BACKEND

_TURN = "_grammar_guard_turn"


@dataclass(eq=False)
class Turn:
    serving: Any
    weak_request: weakref.ref[Any]
    """A cycle would keep the request's images until a full garbage collection."""
    allowed: frozenset[str] | None
    """The names in a choice of `allowed_tools`."""
    tools: list[Any] = field(default_factory=list)
    doubtful_tools: list[int] = field(default_factory=list)
    """The tools whose schemas are not valid in the draft that SGLang checks them by."""

    is_settled: bool = False
    """Whether its sampling parameters have been made, and with them the next three fields."""
    contract: Contract | None = None
    is_constrained: bool = False
    is_exact: bool = False
    """Whether a grammar covers all of the answer, with no free text."""

    thinks: bool = False
    """Whether the scheduler waits for the thinking to end before it starts the grammar."""
    decoded: dict[int, str | None] = field(default_factory=dict)
    """Filled by `tools/reading.py` before the route's own parser gets to the same text."""

    def __deepcopy__(self, _: Any) -> Turn:
        return self

    @property
    def request(self) -> Any:
        return self.weak_request()

    @property
    def tokenizer(self) -> Any:
        return self.serving.tokenizer_manager.tokenizer

    @property
    def tool_detector(self) -> type:
        return FunctionCallParser.ToolCallParserEnum[self.serving.tool_call_parser]

    @property
    def separates_reasoning(self) -> bool:
        wanted = getattr(self.request, "separate_reasoning", True)
        return wanted and bool(self.serving.reasoning_parser)

    @property
    def continues_message(self) -> bool:
        wanted = getattr(self.request, "continue_final_message", False)
        return wanted and self.request.messages[-1].role == "assistant"

    def find_contract(self, params: dict[str, Any]) -> Contract | None:
        family = family_of(self.tool_detector)
        syntaxes = SYNTAXES.get(family, ())
        if release.route_cuts_thinking(self.request) and not self.separates_reasoning:
            syntaxes = ()  # The route cuts the thinking off itself, and its grammar knows of it.
        functions = [tool.function for tool in self.tools]
        contract = contract_of(self.request, functions, self.allowed, params, syntaxes)
        if contract and contract.allows_prose and family in FRAME_PROSE:
            return replace(contract, syntaxes=())
        return contract

    def decide_thinking(self, require_reasoning: bool) -> bool:
        """SGLang would wait for thinking even where a continued message is past it."""
        self.thinks, detector = require_reasoning, self.serving._reasoning_detector
        if self.thinks and self.is_constrained and self.continues_message:
            given = final_text(self.request.messages)
            is_json = given.lstrip().startswith(("{", "["))
            is_json = is_json and detector.think_start_token not in given
            is_past = is_json or detector.think_end_token in given
            self.thinks = frames_answer(detector) or not is_past
        return self.thinks

    def opening(self, detector: Any) -> Opening:
        """`detector` is the reasoning parser's, made for this request."""
        if self.is_exact and not self.thinks:
            return "closed"
        must_think = self.thinks and not release.may_skip_thinking(detector, self.tokenizer)
        return "open" if must_think or detector._in_reasoning else "optional"


class _ToolOfTurn(Tool):
    _turn: Turn = PrivateAttr()


class SamplingParams(dict[str, Any]):
    """To SGLang, a plain dictionary."""

    turn: Turn


def family_of(detector: type) -> str:
    """Its key in `SYNTAXES`, if any. A parser's name is a flag, and so outlasts its class's."""
    named = FunctionCallParser.ToolCallParserEnum
    return next((name for name in SYNTAXES if named.get(name) is detector), "")


def turn_of(request: Any) -> Turn | None:
    return (getattr(request, "__pydantic_private__", None) or {}).get(_TURN)


def turn_of_tools(tools: Any) -> Turn | None:
    return tools[0]._turn if tools and isinstance(tools[0], _ToolOfTurn) else None


@hook("sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat.__init__")
def start_serving(original: Callable[..., None], serving: Any, *args: Any, **kwargs: Any) -> None:
    """Without a tool parser, a forced call is returned as content."""
    original(serving, *args, **kwargs)
    if _is_guarded(serving) and not serving.tool_call_parser:
        FunctionCallParser.ToolCallParserEnum[NO_PARSER] = NoToolParser
        serving.tool_call_parser = NO_PARSER


@hook("sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat._generate_chat_stream")
def stream_chat(
    original: Callable[..., Any],
    serving: Any,
    adapted: Any,
    request: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """With any tool parser, a plain stream has extra chunks for logprobs.

    A reply with no contract is streamed as if `start_serving` had set no parser.
    """
    turn = turn_of(request)
    if serving.tool_call_parser == NO_PARSER and not (turn and turn.contract):
        serving = copy.copy(serving)
        serving.tool_call_parser = None
    return original(serving, adapted, request, *args, **kwargs)


@hook(
    "sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat._effective_tools",
    "sglang.srt.entrypoints.openai.serving_responses.OpenAIServingResponses._response_tools_to_chat_tools",
)
def list_tools(original: Callable[..., list[Any]], serving: Any, request: Any) -> list[Any]:
    """A tool parser is told of the tools, and not of the request.

    Every route asks for the tools before it renders the prompt, so a turn starts here.
    """
    turn = turn_of(request)
    if turn is not None and turn.request is request and turn.is_settled:
        return list(turn.tools)
    tools = original(serving, request)
    # `/v1/responses` renders its prompt by way of a chat request with the same tools.
    if not _is_guarded(serving) or turn_of_tools(tools):
        return tools
    if turn is None or turn.request is not request:  # A copied request has a stale turn.
        allowed = turn.allowed if turn else take_allowed_tools(request)
        turn = request.__pydantic_private__[_TURN] = Turn(serving, weakref.ref(request), allowed)
    turn.tools = [_ToolOfTurn.model_construct(**vars(tool)) for tool in tools]
    for tool in turn.tools:
        tool._turn = turn
    return list(turn.tools)


def _is_guarded(serving: Any) -> bool:
    return serving.tokenizer_manager.config_value("grammar_backend") == BACKEND

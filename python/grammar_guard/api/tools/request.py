"""Works out a request's contract from its tools, its `tool_choice` and its other constraint."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, get_args

import regex
from sglang.srt.entrypoints.openai.protocol import ResponsesRequest, ToolChoice
from sglang.srt.environ import ToolStrictLevel, envs

from grammar_guard.api.thinking import frames_answer
from grammar_guard.api.tools.contract import Contract, Format, is_strict
from grammar_guard.api.tools.syntax import FRAME_PROSE, NAME_ENDS, SYNTAXES, Syntax
from grammar_guard.api.turn import Turn, current, failure, family_of, settings
from grammar_guard.constraints.forms import Kind
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook
from grammar_guard.host import release
from grammar_guard.settings import BACKEND

MODES = ("auto", "required")
ALLOWED_TOOLS = "grammar_guard_allowed_tools"
"""In `custom_params`, set by `body.py`: the tools that a chat request's choice lists."""


@hook(
    "sglang.srt.entrypoints.openai.serving_responses.OpenAIServingResponses._make_request_with_harmony"
)
def refuse_strict_under_harmony(
    original: Callable[..., Any], serving: Any, request: Any, *args: Any
) -> Any:
    """`strict` is ignored for gpt-oss."""
    if any(map(is_strict, request.tools)) or _custom_grammars(request):
        detail = (
            "gpt-oss has no grammar on /v1/responses, so strict tools need /v1/chat/completions"
        )
        raise refusal(detail, Cause.UNSUPPORTED)
    return original(serving, request, *args)


@hook(
    "sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat._effective_tools",
    "sglang.srt.entrypoints.openai.serving_responses.OpenAIServingResponses._response_tools_to_chat_tools",
)
def list_tools(original: Callable[..., list[Any]], serving: Any, request: Any) -> list[Any]:
    """Every chat route asks for the tools before it renders the prompt, so the turn learns here."""
    turn, tools = current(), original(serving, request)
    # `/v1/responses` renders its prompt by way of a chat request with the same tools.
    is_inner = isinstance(turn.request, ResponsesRequest) and not isinstance(
        request, ResponsesRequest
    )
    if is_guarded(serving) and not (is_inner or turn.is_settled):
        turn.serving, turn.request, turn.tools = serving, request, list(tools)
        if (allowed := _take_allowed_tools(request)) is not None:
            turn.allowed = allowed
    return tools


def _take_allowed_tools(request: Any) -> frozenset[str] | None:
    """The names in a choice of `allowed_tools`. Its mode is left as the request's `tool_choice`."""
    if isinstance(request, ResponsesRequest):
        if not is_allowed_tools(request.tool_choice):
            return None
        request.tool_choice, tools = mode_and_tools(request.tool_choice)
    elif ALLOWED_TOOLS in (request.custom_params or {}):
        tools = request.custom_params.pop(ALLOWED_TOOLS)
        request.custom_params = request.custom_params or None
    else:
        return None
    try:
        # A built-in tool has no name, and is not among the tools that the model can call.
        named = [tool.get("function", tool) for tool in tools]
        names = frozenset(tool["name"] for tool in named if "name" in tool)
    except (TypeError, AttributeError):
        tools = None
    if request.tool_choice not in MODES or not tools:
        raise refusal("allowed_tools needs a list of tools, and a mode of auto or required")
    return names


def contract_of(turn: Turn, params: dict[str, Any]) -> Contract | None:
    """None where SGLang serves the calls alone. `params` are the sampling parameters."""
    request, allowed = turn.request, turn.allowed
    functions = [tool.function for tool in turn.tools]
    choice = request.tool_choice
    if isinstance(request, ResponsesRequest):
        choice = request.effective_tool_choice()
    if not functions or choice == "none":
        return None
    parameters = {each.name: each.parameters for each in reversed(functions)}
    parameters = {each.name: parameters[each.name] for each in functions}
    custom = _custom_grammars(request)
    parameters |= custom
    if not isinstance(choice, str):
        allowed = frozenset(
            {choice.function.name if isinstance(choice, ToolChoice) else choice["name"]}
        )
    forced, level = choice != "auto", envs.SGLANG_TOOL_STRICT_LEVEL.get()
    every = forced or level >= ToolStrictLevel.PARAMETER
    strict = frozenset(each.name for each in functions if every or is_strict(each)).union(custom)
    single = request.parallel_tool_calls is False or not isinstance(choice, str)
    answer = None if forced else _answer(params)
    is_implied = not (
        strict or single or answer or allowed is not None or level >= ToolStrictLevel.FUNCTION
    )
    syntaxes = syntaxes_of(turn, allows_prose=not forced and answer is None)
    unwritable = [name for name in parameters if not regex.fullmatch(f"[^{NAME_ENDS}]+", name)]
    has_triggers = any(syntax.head is not None for syntax in syntaxes)
    if is_implied and (unwritable or not has_triggers or not may_mask_unasked(turn, params)):
        return None
    if allowed is not None:
        for name in allowed - parameters.keys():
            raise refusal(f'tool_choice names "{excerpt(str(name))}", which is not in tools')
        parameters = {name: schema for name, schema in parameters.items() if name in allowed}
    if forced and not parameters:
        raise refusal("tool_choice requires a call, but allows no function or custom tool")
    for name in parameters.keys() & unwritable if syntaxes else ():
        raise refusal(f'the name of the tool "{excerpt(name)}" cannot be written in a call')
    is_read_back = not (turn.is_read_from_ids or params.get("structural_tag"))
    return Contract(parameters, strict, forced, single, answer, syntaxes, is_implied, is_read_back)


def syntaxes_of(turn: Turn, allows_prose: bool) -> tuple[Syntax, ...]:
    """Empty where SGLang writes the calls' grammar and reads them."""
    family = family_of(turn.tool_detector)
    # Where the route cuts the thinking off itself, its grammar knows of it.
    if release.route_cuts_thinking(turn.request) and not turn.separates_reasoning:
        return ()
    return () if allows_prose and family in FRAME_PROSE else SYNTAXES.get(family, ())


def may_mask_unasked(turn: Turn, params: dict[str, Any]) -> bool:
    """Whether a request that asks for no constraint is served as well under one of free text."""
    config = turn.serving.tokenizer_manager.config_value
    has_no_masks = config("dllm_algorithm") or config("speculative_algorithm") == "UNO"
    is_framed = turn.is_read_from_ids or frames_answer(turn.serving._reasoning_detector)
    is_asked = any(params.get(name) for name in (*get_args(Kind), "ignore_eos"))
    return settings().auto_tools and not (has_no_masks or is_framed or is_asked)


def is_guarded(serving: Any) -> bool:
    return serving.tokenizer_manager.config_value("grammar_backend") == BACKEND


def refusal(detail: str, cause: Cause = Cause.INVALID_CONSTRAINT) -> ValueError:
    return failure(GuardError(cause, detail))


def is_allowed_tools(choice: Any) -> bool:
    return isinstance(choice, dict) and choice.get("type") == "allowed_tools"


def mode_and_tools(choice: dict[str, Any]) -> tuple[Any, Any]:
    """Chat nests them, and `/v1/responses` does not."""
    nested = choice.get("allowed_tools")
    fields = nested if isinstance(nested, dict) else choice
    return fields.get("mode", "auto"), fields.get("tools")


def _answer(params: dict[str, Any]) -> Format | None:
    if params.get("json_schema"):
        return {"type": "json_schema", "json_schema": json.loads(params["json_schema"])}
    if params.get("regex"):
        return {"type": "regex", "pattern": params["regex"]}
    return {"type": "grammar", "grammar": params["ebnf"]} if params.get("ebnf") else None


def _custom_grammars(request: Any) -> dict[str, Any]:
    """SGLang presents a custom tool to the model as a function of one string, `input`."""
    schemas = {}
    for tool in request.tools if isinstance(request, ResponsesRequest) else ():
        if tool.type == "custom" and (tool.format or {}).get("type") == "grammar":
            syntax, definition = tool.format.get("syntax") or "lark", tool.format.get("definition")
            text = {"type": "string", "x-grammar": {"syntax": syntax, "definition": definition}}
            schemas[tool.name] = {
                "type": "object",
                "properties": {"input": text},
                "required": ["input"],
                "additionalProperties": False,
            }
    return schemas

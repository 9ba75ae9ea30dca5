"""Works out a request's contract from its tools, its `tool_choice` and its other constraint."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

import regex
from sglang.srt.entrypoints.openai.protocol import ResponsesRequest, ToolChoice
from sglang.srt.environ import ToolStrictLevel, envs

from grammar_guard.api.tools.contract import Contract, Format
from grammar_guard.api.tools.syntax import NAME_ENDS, Syntax
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook

_MODES = ("auto", "required")
_ALLOWED_TOOLS = "grammar_guard_allowed_tools"


@hook("sglang.srt.entrypoints.http_server.ORJSONRequest.json")
async def read_body(original: Callable[..., Awaitable[Any]], http_request: Any) -> Any:
    """Keeps the tools' integers exact, and lets a chat request's `allowed_tools` be validated."""
    body = await original(http_request)
    # SGLang has an integer beyond 64 bits as a float, and such a float is written with an exponent.
    with contextlib.suppress(RecursionError):  # Such a schema is refused later.
        if any("e+" in json.dumps(holder["tools"]) for holder in _tool_holders(body)):
            exact = _tool_holders(json.loads(await http_request.body()))
            for holder, exact_holder in zip(_tool_holders(body), exact, strict=False):
                holder["tools"] = exact_holder["tools"]
    if isinstance(body, dict) and "messages" in body and _is_allowed_tools(body.get("tool_choice")):
        mode, tools = _mode_and_tools(body["tool_choice"])
        if mode in _MODES and isinstance(custom := body.get("custom_params") or {}, dict):
            body |= {"tool_choice": mode, "custom_params": custom | {_ALLOWED_TOOLS: tools}}
    return body


@hook("sglang.srt.entrypoints.openai.protocol.ResponsesResponse.from_request")
def echo_tools(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A reply on `/v1/responses` repeats the tools, in JSON that has no integer beyond 64 bits."""

    def rounded(numeral: str) -> float:
        return int(numeral) if -(2**63) <= int(numeral) < 2**64 else float(numeral)

    def echo(tool: Any) -> Any:
        schemas = json.dumps(tool.model_dump(include={"parameters", "tools"}))
        return tool.model_copy(update=json.loads(schemas, parse_int=rounded))

    response = original(*args, **kwargs)
    response.tools = [echo(tool) for tool in response.tools]
    return response


@hook(
    "sglang.srt.entrypoints.openai.serving_responses.OpenAIServingResponses._make_request_with_harmony"
)
def refuse_strict_under_harmony(
    original: Callable[..., Any], serving: Any, request: Any, *args: Any
) -> Any:
    """`strict` is ignored for gpt-oss."""
    if any(tool.strict for tool in request.tools) or _custom_grammars(request):
        detail = (
            "gpt-oss has no grammar on /v1/responses, so strict tools need /v1/chat/completions"
        )
        raise refusal(detail, Cause.UNSUPPORTED)
    return original(serving, request, *args)


def take_allowed_tools(request: Any) -> frozenset[str] | None:
    """The names in a choice of `allowed_tools`. Its mode is left as the request's `tool_choice`."""
    if isinstance(request, ResponsesRequest):
        if not _is_allowed_tools(request.tool_choice):
            return None
        request.tool_choice, tools = _mode_and_tools(request.tool_choice)
    elif _ALLOWED_TOOLS in (request.custom_params or {}):
        tools = request.custom_params.pop(_ALLOWED_TOOLS)
        request.custom_params = request.custom_params or None
    else:
        return None
    try:
        # A built-in tool has no name, and is not among the tools that the model can call.
        named = [tool.get("function", tool) for tool in tools]
        names = frozenset(tool["name"] for tool in named if "name" in tool)
    except (TypeError, AttributeError):
        tools = None
    if request.tool_choice not in _MODES or not tools:
        raise refusal("allowed_tools needs a list of tools, and a mode of auto or required")
    return names


def contract_of(
    request: Any,
    functions: list[Any],
    allowed: frozenset[str] | None,
    params: dict[str, Any],
    syntaxes: tuple[Syntax, ...],
) -> Contract | None:
    """None where the request promises nothing about calls. `params` are its sampling parameters."""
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
    strict = frozenset(each.name for each in functions if every or each.strict).union(custom)
    single = request.parallel_tool_calls is False or not isinstance(choice, str)
    answer = None if forced else _answer(params)
    if not (strict or single or answer or allowed is not None or level >= ToolStrictLevel.FUNCTION):
        return None
    if allowed is not None:
        for name in allowed - parameters.keys():
            raise refusal(f'tool_choice names "{excerpt(str(name))}", which is not in tools')
        parameters = {name: schema for name, schema in parameters.items() if name in allowed}
    if forced and not parameters:
        raise refusal("tool_choice requires a call, but allows no function or custom tool")
    for name in parameters if syntaxes else ():
        if not regex.fullmatch(f"[^{NAME_ENDS}]+", name):
            raise refusal(f'the name of the tool "{excerpt(name)}" cannot be written in a call')
    return Contract(parameters, strict, forced, single, answer, syntaxes)


def refusal(detail: str, cause: Cause = Cause.INVALID_CONSTRAINT) -> ValueError:
    """Each of SGLang's routes turns a `ValueError` into a 400."""
    return ValueError(GuardError(cause, detail).message("tools"))


def _tool_holders(body: Any) -> list[dict[str, Any]]:
    """A message may have tools as well."""
    items = body.get("messages") if isinstance(body, dict) else None
    holders = [body, *(items if isinstance(items, list) else ())]
    return [each for each in holders if isinstance(each, dict) and "tools" in each]


def _is_allowed_tools(choice: Any) -> bool:
    return isinstance(choice, dict) and choice.get("type") == "allowed_tools"


def _mode_and_tools(choice: dict[str, Any]) -> tuple[Any, Any]:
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

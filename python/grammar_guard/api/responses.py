"""What tools need on `/v1/responses` alone: namespaces, and the status of a call that was cut."""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError
from sglang.srt.entrypoints.openai.protocol import ResponseTool

from grammar_guard.api import turn
from grammar_guard.api.errors import invalid
from grammar_guard.api.tools.request import is_guarded
from grammar_guard.constraints.places import excerpt
from grammar_guard.hooks import hook
from grammar_guard.host import release

_SERVING = "sglang.srt.entrypoints.openai.serving_responses.OpenAIServingResponses"
_CALLS = ("function_call", "custom_tool_call")

Events = AsyncGenerator[str, None]


def flatten_namespaces(serving: Any, request: Any) -> None:
    """Makes each member a tool named `namespace.member`. SGLang gives its calls both names back."""
    spaces = [tool for tool in request.tools if tool.type == "namespace"]
    if not spaces or not _drops_namespaces(serving):
        return
    tools = [tool for tool in request.tools if tool.type != "namespace"]
    taken, names = {tool.name for tool in tools}, {}
    for space in spaces:
        for member in _members(space):
            if (name := f"{space.name}.{member.name}") in taken:
                raise invalid(f'Two tools are named "{excerpt(name)}".')
            taken.add(name)
            names[name] = {"namespace": space.name, "name": member.name}
            tools.append(member.model_copy(update={"name": name}))
    shown, choice = request.effective_tool_choice(), _flat(request.tool_choice)
    if isinstance(choice, dict) and isinstance(listed := choice.get("tools"), list):
        whole = [each.get("name") for each in listed if _field(each, "type") == "namespace"]
        members = [{"name": name} for name in names if names[name]["namespace"] in whole]
        others = [_flat(each) for each in listed if _field(each, "type") != "namespace"]
        shown, choice = None, choice | {"tools": others + members}
    request._tool_state = replace(
        request._tool_state, names=names, public_tools=request.tools, public_choice=shown
    )
    request.tools, request.tool_choice = tools, choice


@hook(f"{_SERVING}._response_input_history")
def name_earlier_calls(original: Callable[..., list[Any]], serving: Any, request: Any) -> list[Any]:
    """The prompt would show an earlier call of a namespace's member under its bare name."""
    items = original(serving, request)
    return list(map(_flat, items)) if _drops_namespaces(serving) else items


def _drops_namespaces(serving: Any) -> bool:
    has_own_way = serving.use_harmony or serving.tool_call_parser == "muse"
    return is_guarded(serving) and not (has_own_way or release.adapts_tools(serving))


def _members(space: Any) -> list[Any]:
    """A function may be nested, as on the chat route."""
    try:
        given = [each.get("function", each) for each in space.tools or ()]
        members = [ResponseTool(**{"type": "function"} | each) for each in given]
    except (ValidationError, TypeError):
        raise invalid(
            f'The namespace "{excerpt(str(space.name))}" holds an invalid tool.'
        ) from None
    members = [member for member in members if member.type in ("function", "custom")]
    if not all(each.name for each in (space, *members)):
        raise invalid("A namespace, and each of its tools, needs a name.")
    return members


def _flat(item: Any) -> Any:
    """For a call, or a choice of a tool."""
    if not _field(item, "namespace"):
        return item
    flat = dict(item) if isinstance(item, dict) else item.model_dump(exclude_none=True)
    return flat | {"name": f"{flat.pop('namespace')}.{flat.get('name')}"}


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


@hook("sglang.srt.entrypoints.openai.protocol.ResponsesResponse.from_request")
def make_response(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A cut call may be `completed`, and the tools are repeated in JSON with no long integers."""

    def rounded(numeral: str) -> float:
        return int(numeral) if -(2**63) <= int(numeral) < 2**64 else float(numeral)

    def echo(tool: Any) -> Any:
        schemas = json.dumps(tool.model_dump(include={"parameters", "tools"}))
        return tool.model_copy(update=json.loads(schemas, parse_int=rounded))

    response = original(*args, **kwargs)
    response.tools = [echo(tool) for tool in response.tools]
    ends_with_call = response.output and response.output[-1].type in _CALLS
    if response.status == "incomplete" and ends_with_call and _may_end_inside_call():
        response.output[-1].status = "incomplete"
    return response


@hook(f"{_SERVING}.responses_stream_generator_non_harmony")
async def stream_events(original: Callable[..., Events], *args: Any, **kwargs: Any) -> Events:
    """A cut call may be `completed` in its own last event. The event after that one tells."""
    done = None
    async with contextlib.aclosing(original(*args, **kwargs)) as events:
        async for event in events:
            if done is not None:
                is_cut = event.startswith("event: response.incomplete") and _may_end_inside_call()
                yield _as_incomplete(done) if is_cut else done
            done = event if _ends_call(event) else None
            if done is None:
                yield event


def _ends_call(event: str) -> bool:
    name, _, data = event.partition("\ndata: ")
    return name == "event: response.output_item.done" and json.loads(data)["item"]["type"] in _CALLS


def _as_incomplete(event: str) -> str:
    name, label, data = event.partition("\ndata: ")
    fields = json.loads(data)
    fields["item"]["status"] = "incomplete"
    return f"{name}{label}{json.dumps(fields)}\n\n"


def _may_end_inside_call() -> bool:
    """SGLang's parsers do not say whether they saw the end of their last call."""
    this = turn.current()
    calls = this.replies[0].calls if this.replies else []
    return this.is_settled and not (calls and calls[-1].is_whole)

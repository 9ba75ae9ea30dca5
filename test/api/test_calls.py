"""How calls are read, whatever pieces the text arrives in."""

import asyncio
import json
import random

import pytest
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai.protocol import ResponsesRequest, ResponsesResponse
from sglang.srt.runtime_context import get_context

from grammar_guard.api.tools.reader import CallReader


def tool(name, strict=True, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "strict": strict, "parameters": parameters}
    return {"type": "function", "function": function}


def xml_call(name, **values):
    inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request, route):
    def ask(parser, writes, tools, **body):
        body = {"tools": tools} | body
        return route(parser).ask(body, random.Random(0), writes, stream=request.param)

    return ask


NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def test_a_tool_that_is_not_strict_takes_any_arguments_typed_by_its_schema(ask):
    tools = [tool("exact", n=NUMBER), tool("loose", False, n=NUMBER, s=TEXT)]
    writes = xml_call("loose", s=7, n=7) + "\n" + xml_call("loose", n="many", other="x")
    calls = ask("qwen3_coder", writes, tools).decoded_calls
    assert calls == [["loose", {"s": "7", "n": 7}], ["loose", {"n": "many", "other": "x"}]]


@pytest.mark.parametrize("parser", ["qwen3_coder", "hermes"])
def test_numerals_and_markers_arrive_as_written(ask, parser):
    numeral, text = "12345678901234567890.10", ' "}\n</function>\n</tool_call> <think>'
    arguments = f'{{"n": {numeral}, "s": {json.dumps(text)}}}'
    writes = f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'
    writes = xml_call("f", n=numeral, s=text) if parser == "qwen3_coder" else writes
    received = ask(parser, f"{writes}done <", [tool("f", n=NUMBER, s=TEXT)])
    assert received.calls == [["f", arguments]] and received.content == "done <"


@pytest.mark.parametrize("name", ["server:get", "get weather", "get.v2", "get"])
@pytest.mark.parametrize("parser", ["qwen", "glm47", "kimi_k2", "gemma4", "mistral"])
def test_a_name_that_starts_like_another_or_holds_punctuation(ask, parser, name):
    tools = [tool(each) for each in ("ge", name, f"{name}_all")]
    choice = {"type": "function", "function": {"name": name}}
    assert ask(parser, "", tools, tool_choice=choice).decoded_calls == [[name, {}]]


def test_json_that_only_looks_like_a_call_is_an_answer(ask):
    answer = '\n\n[{"name": "other", "parameters": {}}]'
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "array"}}}
    received = ask("pythonic", answer, [tool("f")], response_format=form)
    assert (received.calls, received.content) == ([], answer)


def test_calls_that_no_mask_held_keep_to_the_choice(ask):
    tools, writes = [tool("f", False), tool("g", False)], "[f(), g()]"
    assert ask("pythonic", writes, tools, parallel_tool_calls=False).decoded_calls == [["f", {}]]
    only_f = {"grammar_guard_allowed_tools": [{"name": "f"}]}
    assert "which is not allowed" in ask("pythonic", writes, tools, custom_params=only_f).error


def test_mask_only_refuses_a_parser_whose_optional_calls_have_no_mask(ask):
    exact = tool("f")
    exact["function"]["parameters"]["x-grammar-guard"] = {"mask_only": True}
    assert "[unsupported in tools] mask_only" in ask("pythonic", "", [exact]).error
    assert ask("pythonic", "", [exact], tool_choice="required").calls


@pytest.mark.parametrize("zip_", [TEXT, TEXT | {"maxLength": 2}, {"$ref": "#/properties/town"}])
def test_a_loose_value_leaves_the_other_types_as_declared(ask, zip_):
    tools = [tool("f", False, zip=zip_, town=TEXT, on={"type": "boolean"}, n=NUMBER)]
    writes = xml_call("f", zip=12345, town="True", on="True", n="many")
    calls = ask("qwen3_coder", writes, tools, parallel_tool_calls=False).calls
    assert calls == [["f", '{"zip": "12345", "town": "True", "on": true, "n": "many"}']]


OBJECT = {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize("separate", [True, False])
@pytest.mark.parametrize("body", [{"tool_choice": "required"}, OBJECT], ids=["required", "auto"])
@pytest.mark.parametrize("stream", [False, True])
def test_whitespace_after_the_thinking_does_not_hide_a_call(route, stream, body, separate):
    writes = ["hm</think", ">\n\n", "\n", xml_call("f", n=1)]
    body = {"tools": [tool("f", n=NUMBER)], "separate_reasoning": separate} | body
    received = route("qwen3_coder", "qwen3").ask(body, random.Random(0), writes, True, stream)
    assert (received.finish, received.decoded_calls) == ("stop", [["f", {"n": 1}]])


def test_markup_that_is_taken_for_the_answer_fails_the_last_check(ask, monkeypatch):
    monkeypatch.setattr(CallReader, "_find_head", lambda *_: None)
    received = ask("qwen3_coder", xml_call("f", n=1), [tool("f", n=NUMBER)], **OBJECT)
    assert "[final_check in tools]" in received.error


@pytest.mark.parametrize("answer", ["yes", "\nyes", "a</think>\n\nb"])
@pytest.mark.parametrize("end", [">\n\n", ">"])
@pytest.mark.parametrize("way", ["whole", "streamed", "incremental"])
def test_content_after_thinking_is_exactly_what_the_constraint_matched(route, way, end, answer):
    chat, writes = route("qwen3_coder", "qwen3"), ["hm</think", end, answer]
    with get_context().override_server_args(incremental_streaming_output=way == "incremental"):
        received = chat.ask({"regex": answer}, random.Random(0), writes, True, way != "whole")
    assert (received.finish, received.reasoning, received.content) == ("stop", "hm", answer)


def test_a_plain_stream_has_no_chunk_of_logprobs_alone(route):
    chat = route()
    for seed in range(3):  # The first byte of a character has no text.
        assert chat.ask({"logprobs": True}, random.Random(seed), "é" * 9, stream=True).finish
        choices = [choice for event in chat.events for choice in event["choices"]]
        with_logprobs = [each for each in choices if each["logprobs"] and not each["finish_reason"]]
        assert with_logprobs and all(each["delta"]["content"] for each in with_logprobs)


@pytest.mark.parametrize("number", [10**22 + 1, -(2**63) - 1])
def test_a_long_integer_in_a_schema_is_exact(ask, number):
    sent = json.dumps({"tools": [tool("f", n={"const": number})]}).encode()

    async def receive():
        return {"type": "http.request", "body": sent}

    tools = asyncio.run(http_server.ORJSONRequest({"type": "http"}, receive).json())["tools"]
    received = ask("hermes", "", tools, tool_choice="required", parallel_tool_calls=False)
    assert received.decoded_calls == [["f", {"n": number}]]

    request = ResponsesRequest(input="", tools=[{"type": "function"} | tools[0]["function"]])
    response = ResponsesResponse.from_request(request, {}, "default", 0, [], "completed", None)
    assert b'"const"' in http_server.ORJSONResponse(response.model_dump()).body

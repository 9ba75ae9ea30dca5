"""How calls are read, whatever pieces the text arrives in."""

import asyncio
import json
import random

import pytest
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai.protocol import ResponsesRequest, ResponsesResponse
from sglang.srt.runtime_context import get_context

from grammar_guard.api.tools import reader
from grammar_guard.api.tools import request as request_module
from grammar_guard.settings import Settings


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
    monkeypatch.setattr(reader, "find_head", lambda *_: None)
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


def test_pythons_words_are_values_unless_the_schema_wants_text(ask):
    flag, nothing = {"type": "boolean"}, {"type": ["integer", "null"]}
    tools = [tool("f", a=flag, b=nothing, c=TEXT, d={"type": "array"})]
    writes = xml_call("f", a=False, b=None, c=None, d='[True, "True", None]')
    wanted = '{"a": false, "b": null, "c": "None", "d": [true, "True", null]}'
    assert ask("qwen3_coder", writes, tools).calls == [["f", wanted]]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "a</parameter>b",
        "</parameter>",
        "x\n</parameter>\n<p>" * 9,
        "</function>\n" * 9,
        "a\n</function>\n</tool_call> b",
    ],
)
def test_a_value_may_hold_its_closing_marker(ask, text, strict):
    tools = [tool("f", strict, s=TEXT, n=NUMBER)]
    received = ask("qwen3_coder", xml_call("f", s=text, n=1), tools)
    assert received.decoded_calls == [["f", {"s": text, "n": 1}]]


def test_a_call_that_ends_too_soon_is_held_to_its_schema(ask):
    writes = [xml_call("f", s="a").removesuffix("\n</tool_call>"), xml_call("f", n=1)[24:]]
    received = ask("qwen3_coder", "".join(writes), [tool("f", s=TEXT, n=NUMBER)])
    assert received.decoded_calls == [["f", {"s": "a", "n": 1}]]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("parser", ["qwen", "qwen3_coder", "glm47"])
def test_a_mention_of_the_marker_is_text(ask, parser, strict):
    prose = "Use <tool_call> tags, as in `<tool_call>`. Done <tool_call>"
    received = ask(parser, prose, [tool("f", strict, n=NUMBER)])
    assert (received.finish, received.content, received.calls) == ("stop", prose, [])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("strict", [True, False])
def test_only_a_call_ends_the_thinking(route, strict, stream):
    def ask(writes):
        body = {"tools": [tool("f", strict, n=NUMBER)]}
        got = route("qwen3_coder", "qwen3").ask(body, random.Random(0), writes, True, stream)
        return got.reasoning.strip(), got.content.strip(), got.decoded_calls

    assert ask("A <tool_call>? No.</think>Four") == ("A <tool_call>? No.", "Four", [])
    assert ask("Hm " + xml_call("f", n=1)) == ("Hm", "", [["f", {"n": 1}]])
    assert ask("Four")[1] == "Four"


@pytest.mark.parametrize("writes", [xml_call("f", n=1), "As <function=f> shows", "a <tool_call>"])
def test_no_call_is_opened_under_none(ask, writes):
    received = ask("qwen3_coder", writes, [tool("f", n=NUMBER)], tool_choice="none")
    assert received.finish == "stop" and received.content.startswith(writes[:4])
    assert "<tool_call>" not in received.content and "<function=" not in received.content


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("parser", ["qwen3_coder", "glm47", "minimax-m2"])
def test_a_long_string_is_streamed_as_it_is_written(route, parser, strict):
    text = 'print("é\\")\n' * 20
    writes = {
        "qwen3_coder": xml_call("f", n=1, s=text),
        "glm47": "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value>"
        f"<arg_key>s</arg_key><arg_value>{text}</arg_value></tool_call>",
        "minimax-m2": '<minimax:tool_call>\n<invoke name="f">\n<parameter name="n">1</parameter>\n'
        f'<parameter name="s">{text}</parameter>\n</invoke>\n</minimax:tool_call>',
    }
    chat, body = route(parser), {"tools": [tool("f", strict, n=NUMBER, s=TEXT)]}
    received = chat.ask(body, random.Random(0), writes[parser], stream=True)
    assert received.decoded_calls == [["f", {"n": 1, "s": text}]]
    deltas = [each["delta"] for event in chat.events for each in event["choices"]]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls") or ()]
    assert max(len(call["arguments"] or "") for call in calls) < len(text) / 4


def test_plain_auto_masks_the_name_and_leaves_the_arguments_free(ask):
    tools = [tool("fetch", False, n=NUMBER)]
    received = ask("qwen", '<tool_call>\n{"name": "fetch", "arguments": {"m": "x"}}', tools)
    assert received.decoded_calls == [["fetch", {"m": "x"}]]
    received = ask("qwen", '<tool_call>\n{"name": "find", "arguments": {}}\n</tool_call>', tools)
    assert {name for name, _ in received.calls} == {"fetch"}


def test_a_setting_leaves_plain_auto_to_sglang(route, monkeypatch):
    monkeypatch.setattr(request_module, "settings", lambda: Settings(auto_tools=False))
    chat, writes = route("qwen"), '<tool_call>\n{"name": "find", "arguments": {}}\n</tool_call>'
    for choice in ("auto", "none"):
        chat.ask({"tools": [tool("f", False)], "tool_choice": choice}, random.Random(0), writes)
        assert chat.text == writes


@pytest.mark.parametrize("length", [1, 400])
def test_a_call_that_only_sglang_reads_may_escape_its_name(ask, length):
    arguments = {"s": "x" * length}
    writes = json.dumps({"name": "名", "parameters": arguments})
    assert ask("llama3", writes, [tool("名", False, s=TEXT)]).decoded_calls == [["名", arguments]]

"""How calls are read, whatever pieces the text arrives in."""

import json
import random

import pytest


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

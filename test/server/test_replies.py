"""What a client receives, given what the model tries to write."""

import functools
import json

import pytest

from support.client import all_at_once, cases
from support.replies import CHAT, MESSAGES, RESPONSES, ask, ask_case, meets, parsers, script

CASES = cases("replies")
pytestmark = pytest.mark.server("overlap")
both_releases = pytest.mark.server("overlap", "0.5.23")
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@functools.cache
def replies_to_cases(server, parser):
    """By case and way. One batch is much quicker than a request for each test."""
    asks = [
        (case, stream) for case in CASES if case["server"] == parser for stream in (False, True)
    ]
    with parsers(server, parser):
        replies = all_at_once(lambda each: ask_case(server, *each), asks)
    return {
        (case["id"], stream): reply for (case, stream), reply in zip(asks, replies, strict=True)
    }


@both_releases
@both_ways
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_case(server, case, stream):
    received = replies_to_cases(server, case["server"])[case["id"], stream]
    assert any(meets(received, wanted) for wanted in case["expect"]), received


def function(name, strict=True, **properties):
    closed = {"required": list(properties), "additionalProperties": False}
    parameters = {"type": "object", "properties": properties} | closed
    return {"name": name, "strict": strict, "parameters": parameters}


ADD = function("add", n={"type": "integer"})
WEATHER = function("weather", city={"enum": ["Oslo", "Lima"]})
NOTE = function("note", text={"type": "string"})
ANSWER = function("answer", tip={"type": "string"})["parameters"]
every_route = pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])


def json_call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def xml_call(name, **values):
    inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


def request(path, functions, choice="auto", single=False, answer=None):
    """The same request in each route's words. `choice` is a mode or a tool's name."""
    named = choice not in ("auto", "required", "none")
    if path == MESSAGES:
        tools = [each | {"input_schema": each["parameters"]} for each in functions]
        kind = {"type": "tool", "name": choice} if named else {"type": choice}
        kind = {"type": "any"} if choice == "required" else kind
        body = {"tools": tools, "tool_choice": kind | {"disable_parallel_tool_use": single}}
        form = {"output_config": {"format": {"type": "json_schema", "schema": answer}}}
        return body | (form if answer else {})

    def nested(kind, fields):
        return {"type": kind} | ({kind: fields} if path == CHAT else fields)

    body = {
        "tools": [nested("function", each) for each in functions],
        "tool_choice": nested("function", {"name": choice}) if named else choice,
        "parallel_tool_calls": not single,
    }
    form = nested("json_schema", {"name": "answer", "schema": answer})
    form = {"response_format": form} if path == CHAT else {"text": {"format": form}}
    return body | (form if answer else {})


@both_releases
@both_ways
@every_route
def test_the_contract_on_every_route(server, path, stream):
    two = json_call("add", '{"n": 1}') + "\n" + json_call("note", '{"text": "x"}')
    both = [["add", {"n": 1}], ["note", {"text": "x"}]]
    loose = [each | {"strict": False} for each in (ADD, NOTE)]
    tip = json.dumps({"tip": json_call("add", '{"n": 1}')})
    asks = [  # What the model tries, the request, and the calls and content that arrive.
        (f"So:\n{two}", request(path, [ADD, NOTE]), both, "So:"),
        (two, request(path, loose, single=True), both[:1], ""),
        (two, request(path, loose, "add"), both[:1], ""),
        ("No <tool> now", request(path, [ADD, NOTE], "none"), [], "No <tool> now"),
        (f"So:\n{two}", request(path, loose), both, "So:"),
        (two, request(path, [ADD, NOTE], "required", answer=ANSWER), both, ""),
        (two, request(path, loose, answer=ANSWER), both, ""),
        (tip, request(path, loose, answer=ANSWER), [], tip),
    ]
    with parsers(server, "qwen"):
        replies = all_at_once(lambda each: ask(server, *each[:2], path, stream), asks)
    got = [(reply.finish, reply.decoded_calls, reply.content) for reply in replies]
    assert got == [("stop", calls, content) for _, _, calls, content in asks], replies


@both_releases
@both_ways
@every_route
def test_a_call_that_no_mask_held_is_checked(server, path, stream):
    body = request(path, [WEATHER])
    with parsers(server, "pythonic"):
        valid = ask(server, "[weather(city='Oslo')]", body, path, stream)
        invalid = ask(server, "[weather(city='Rome')]", body, path, stream)
    assert (valid.finish, valid.decoded_calls) == ("stop", [["weather", {"city": "Oslo"}]])
    assert "[final_check in tools]" in invalid.error and not invalid.calls, invalid


@both_ways
def test_allowed_tools_on_responses(server, stream):
    choice = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "function", "name": "add"}],
    }
    body = request(RESPONSES, [WEATHER, ADD]) | {"tool_choice": choice}
    with parsers(server, "qwen"):
        received = ask(server, json_call("weather", '{"city": "Oslo"}'), body, RESPONSES, stream)
    assert meets(received, {"one_call_of": {"add": ADD["parameters"]}}), received


@both_releases
@both_ways
def test_namespace_tools(server, stream):
    def space(name, *functions):
        tools = [{"type": "function"} | each for each in functions]
        return {"type": "namespace", "name": name, "description": "Tools.", "tools": tools}

    def called(body):
        writes = json_call("b.add", '{"n": 1}')
        received = ask(server, writes, {"tools": tools} | body, RESPONSES, stream)
        return received.error or [(each.get("namespace"), each["name"]) for each in received.items]

    tools = [space("a", ADD), space("b", ADD, NOTE), {"type": "function"} | ADD]
    only_a = {"type": "allowed_tools", "mode": "auto", "tools": [tools[0] | {"tools": None}]}
    named = {"type": "function", "namespace": "a", "name": "add"}
    earlier = named | {"type": "function_call", "call_id": "c", "arguments": '{"n": 0}'}
    result = {"type": "function_call_output", "call_id": "c", "output": "0"}
    again = {"role": "user", "content": script(json_call("add", '{"n": 1}'))}
    with parsers(server, "qwen"):
        assert called({}) == [("b", "add")]
        assert called({"tool_choice": named}) == called({"tool_choice": only_a}) == [("a", "add")]
        assert called({"input": [again, earlier, result, again]}) == [(None, "add")]
        assert 'Two tools are named \\"a.add' in called({"tools": [tools[0], tools[0]]})


@both_releases
@both_ways
@pytest.mark.parametrize("parser", ["qwen", "qwen3_coder"])
def test_a_call_that_the_token_limit_cuts_is_incomplete(server, parser, stream):
    def statuses(tool, key):
        write = xml_call if parser == "qwen3_coder" else lambda n, **v: json_call(n, json.dumps(v))
        writes = write("note", **{key: "short"}) + "\n" + write("note", **{key: "go " * 200})
        body = {"tools": [tool], "chat_template_kwargs": {"enable_thinking": False}}
        received = ask(server, writes, body | {"max_output_tokens": 70}, RESPONSES, stream)
        return received.finish, [item.get("status") for item in received.items]

    tools = [{"type": "function"} | NOTE | {"strict": strict} for strict in (True, False)]
    asks = [*((tool, "text") for tool in tools), ({"type": "custom", "name": "note"}, "input")]
    with parsers(server, parser):
        for finish, (first, last) in all_at_once(lambda each: statuses(*each), asks):
            assert (finish, last) == ("length", "incomplete") and first != "incomplete"


def test_plain_auto_is_served_where_its_grammar_is_refused(server):
    """In this family no mask ties an undeclared key to its closing tag, so `mask_only` refuses."""
    writes = ']<]minimax[>[<tool_call>\n]<]minimax[>[<invoke name="other">'
    body = request(CHAT, [function("loose", False)]) | {"x-grammar-guard": {"mask_only": True}}
    with parsers(server, "minimax-m3"):
        plain, asked = (
            ask(server, writes, body | more) for more in ({}, {"parallel_tool_calls": False})
        )
    assert asked.status == 400 and "mask_only is on" in asked.error, asked
    assert (plain.finish, plain.content) == ("stop", writes), plain


@both_ways
def test_values_arrive_as_the_model_wrote_them(server, stream):
    number, text = 12345678901234567890123, "  a\n</function>\n</tool_call>\n<think> b "
    loose = function("loose", False, n={"type": "integer"}, s={"type": "string"})
    writes = ["hm</think>\n\n", xml_call("add", n=number), "\n", xml_call("note", text=text)]
    body = request(CHAT, [ADD, NOTE, loose]) | {"max_tokens": 200}
    with parsers(server, "qwen3_coder"):
        received = ask(server, [*writes, "\n", xml_call("loose", s=7, n=7)], body, CHAT, stream)
    calls = [["add", {"n": number}], ["note", {"text": text}], ["loose", {"s": "7", "n": 7}]]
    assert (received.reasoning, received.content, received.decoded_calls) == ("hm", "", calls)


@both_ways
@pytest.mark.parametrize(
    ("writes", "content"),
    [
        (["hm <", "/", "th", "ink", ">", '{"tip": "a"}'], '{"tip": "a"}'),
        (["hm</think", '>{"', 'tip": "a"}'], '{"tip": "a"}'),
        (["hm</think", ">\n\n", '{"tip": "</think>"}'], '{"tip": "</think>"}'),
    ],
    ids=["spelt", "tail", "whitespace"],
)
def test_the_grammar_starts_where_the_parser_sees_the_thinking_end(server, writes, content, stream):
    body = {"response_format": request(CHAT, [], answer=ANSWER)["response_format"]}
    with parsers(server, "qwen3_coder"):
        received = ask(server, writes, body, CHAT, stream)
        turned_aside = ask(server, [*writes[:-1], "perhaps"], body, CHAT, stream)
    assert (received.finish, received.reasoning.strip(), received.content) == (
        "stop",
        "hm",
        content,
    )
    assert meets(turned_aside, {"schema": ANSWER}), turned_aside


@both_ways
def test_thinking_that_is_not_separated_stays_content(server, stream):
    body = request(CHAT, [ADD], "required") | {"separate_reasoning": False}
    with parsers(server, "qwen3_coder"):
        received = ask(server, "hm</think>" + xml_call("add", n=1), body, CHAT, stream)
    assert (received.content, received.decoded_calls) == ("hm</think>", [["add", {"n": 1}]])


def test_a_continued_message_that_is_past_its_thinking(server):
    given = {"role": "assistant", "content": "<think>hm</think>So: "}
    body = {"regex": "yes|no", "continue_final_message": True, "messages": [given]}
    with parsers(server, "qwen3_coder"):
        assert meets(ask(server, "perhaps", body), {"regex": "yes|no"})


@both_ways
def test_each_of_several_choices_is_read(server, stream):
    body = request(CHAT, [ADD], "required") | {"n": 2}
    with parsers(server, "qwen3_coder"):
        received = ask(server, "</think>" + xml_call("add", n=1), body, CHAT, stream)
    assert received.finish == "stop" and [name for name, _ in received.calls] == ["add", "add"]
    assert "".join(text for _, text in received.calls).count('"n": 1') == 2


@both_ways
@pytest.mark.parametrize("parser", ["qwen", "qwen3_coder"])
def test_a_custom_tools_lark_grammar(server, parser, stream):
    lark = 'start: "say " QUOTED ("\\n" start)?\nQUOTED: /"[a-z]+"/'
    form = {"type": "grammar", "syntax": "lark", "definition": lark}
    body = {"tools": [{"type": "custom", "name": "run", "format": form}]}
    body |= {"chat_template_kwargs": {"enable_thinking": False}}

    def write(text):
        writes = json_call("run", json.dumps({"input": text}))
        writes = xml_call("run", input=text) if parser == "qwen3_coder" else writes
        return ask(server, writes, body, RESPONSES, stream)

    with parsers(server, parser):
        valid, invalid = write('say "a"\nsay "b"'), write('say "a" twice')
    assert meets(valid, {"calls": [["run", 'say "a"\nsay "b"']]}), valid
    assert meets(invalid, {"calls": [["run", 'say "a"']]}), invalid


@both_ways
def test_calls_that_were_closed_in_budget_are_delivered(server, stream):
    closing = NOTE | {
        "parameters": NOTE["parameters"] | {"x-grammar-guard": {"close_in_budget": True}}
    }
    body = request(CHAT, [closing], "required") | {"max_tokens": 40}
    with parsers(server, "qwen"):
        received = ask(
            server, json_call("note", json.dumps({"text": "go " * 60})), body, CHAT, stream
        )
    assert meets(received, {"one_call_of": {"note": NOTE["parameters"]}, "length": True}), received


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": {"type": "nothing"}, "strict": False}, "Tool 0 function has invalid"),
        ({"parameters": {"properties": {"a": {"pattern": "("}}}}, "[invalid_constraint"),
        ({"parameters": {"x-grammar-guard": {"order": 1}}}, "x-grammar-guard"),
        ({"name": 'a"b'}, "cannot be written"),
    ],
    ids=["type", "pattern", "option", "name"],
)
def test_a_bad_tool_is_refused(server, change, message):
    received = ask(server, "", request(CHAT, [ADD | change], single=True))
    assert received.status == 400 and message in received.error, received


@pytest.mark.parametrize("tools", [[], "add", [{"type": "function", "function": {"name": "sub"}}]])
def test_bad_allowed_tools_are_refused(server, tools):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}
    received = ask(server, "", request(CHAT, [ADD]) | {"tool_choice": choice})
    assert received.status == 400 and "[invalid_constraint in tools]" in received.error, received

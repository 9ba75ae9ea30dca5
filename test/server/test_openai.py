"""The OpenAI routes: response formats, vLLM's fields, tool calls and reasoning."""

import json
import re

import openai
import pytest

from support.client import all_at_once, assert_valid, fault_id, generate
from support.models import THINK_END

pytestmark = pytest.mark.server("overlap", "0.5.23")

EOT, RESERVED, PYTHON_TAG = 128009, 128255, 128010
ONCE_EACH = {"presence_penalty": 2, "frequency_penalty": 2}
NO_SPACE = {220: -100, 198: -100}


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


FLAG = object_of(on={"type": "boolean"})
TOOL = {"type": "function", "function": {"name": "switch", "parameters": FLAG, "strict": True}}


def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def chat(server, extra_body=None, **options):
    extra_body = {"chat_template_kwargs": {"enable_thinking": False}} | (extra_body or {})
    options = {"temperature": 0, "max_tokens": 400} | options
    messages = [{"role": "user", "content": "Hi"}]
    return client(server).chat.completions.create(
        model="default", messages=messages, extra_body=extra_body, **options
    )


def test_two_schemas_at_once_one_with_an_empty_name(server):
    def ask(named):
        form = {
            "type": "json_schema",
            "json_schema": dict(zip(("name", "schema"), named, strict=True)),
        }
        return json.loads(chat(server, response_format=form).choices[0].message.content)

    flag, digit = all_at_once(ask, [("", FLAG), ("digit", object_of(n={"enum": [1, 2]}))])
    assert flag in ({"on": True}, {"on": False}) and digit in ({"n": 1}, {"n": 2})


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"regex": "[a-c]{3}"}, "[a-c]{3}"),
        ({"ebnf": 'root ::= "x" | "y"'}, "x|y"),
        ({"ebnf": 'start: "x" DIGIT\nDIGIT: /[0-9]/'}, r"x\d"),
        ({"guided_regex": "[a-c]{3}"}, "[a-c]{3}"),
        ({"guided_choice": ["a.*", "(b"]}, r"a\.\*|\(b"),
        ({"guided_grammar": 'root ::= "x" | "y"'}, "x|y"),
        ({"guided_json": {"enum": [7]}}, "7"),
        ({"guided_json": '{"enum": [7]}'}, "7"),
        ({"structured_outputs": {"choice": ["p", "q"]}}, "p|q"),
        ({"structured_outputs": {"json": {"enum": [7]}, "regex": None}}, "7"),
    ],
    ids=str,
)
def test_constraints_in_the_extra_body(server, fields, pattern):
    choice = chat(server, fields).choices[0]
    assert choice.finish_reason == "stop" and re.fullmatch(pattern, choice.message.content)
    completion = client(server).completions.create(model="default", prompt="Hi", extra_body=fields)
    assert re.fullmatch(pattern, completion.choices[0].text)


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_regex": "a", "regex": "b"},
        {"guided_choice": []},
        {"guided_json": "{"},
        {"structured_outputs": {"regexp": "a"}},
    ],
    ids=str,
)
def test_a_bad_field_is_named(server, fields):
    with pytest.raises(openai.BadRequestError, match=next(iter(fields))):
        chat(server, fields)


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "switch"}}]
)
def test_a_forced_tool_call(server, choice):
    reply = chat(server, tools=[TOOL], tool_choice=choice, logit_bias={EOT: 50, 60: 50} | NO_SPACE)
    call = reply.choices[0].message.tool_calls[0].function
    assert call.name == "switch" and json.loads(call.arguments).keys() == {"on"}


def test_a_control_token_fires_a_structural_tag(server):
    begin = "<|python_tag|>"
    structures = [{"begin": begin, "schema": FLAG, "end": ";"}]
    form = {"type": "structural_tag", "structures": structures, "triggers": [begin]}
    bias = {RESERVED: 100, PYTHON_TAG: 51, EOT: 50} | NO_SPACE
    choice = chat(server, response_format=form, logit_bias=bias, **ONCE_EACH).choices[0]
    assert choice.finish_reason == "stop"
    assert re.fullmatch(r'<\|python_tag\|>\{\s*"on"\s*:\s*\w+\s*\};\s*', choice.message.content)


def test_a_stream_that_has_begun_ends_with_its_error(server):
    stream = chat(server, {"regex": "( [a-z]+){40}", "rid": fault_id("nan", 5)}, stream=True)
    chunks = []
    with pytest.raises(openai.APIError, match="bad_logits"):
        chunks.extend(stream)
    assert chunks and all(chunk.choices[0].finish_reason is None for chunk in chunks)


def test_the_constraint_begins_where_thinking_ends(server):
    bias = {EOT: 100, RESERVED: 100}
    params = {"regex": r"(\d)x\1?", "temperature": 0, "logit_bias": bias, "stop": "th"}
    reply = generate(server, params, "Hmm", require_reasoning=True)
    assert_valid(reply, params, r"</think>(\d)x\1?")


@pytest.mark.server("normal")
@pytest.mark.parametrize("constraint", [{"regex": "yes|no"}, {}], ids=["constrained", "plain"])
def test_a_thinking_budget_under_strict_thinking(server, constraint):
    params = {"temperature": 0, "max_new_tokens": 12, "custom_params": {"thinking_budget": 4}}
    reply = generate(server, params | constraint, require_reasoning=True)
    assert reply.ids[4:7] == list(THINK_END)
    assert not constraint or re.search("</think>(yes|no)$", reply.text)


@pytest.mark.server("normal")
def test_the_whitespace_flag(server):
    params = {"json_schema": json.dumps(FLAG), "logit_bias": {220: 60, 198: 60}}
    assert generate(server, params).text in ('{"on": true}', '{"on": false}')

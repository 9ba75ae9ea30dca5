"""Every way to ask for a constraint, and the errors that each route's client receives."""

import json

import anthropic
import openai
import pytest
import requests

from support.client import fault_id, generate
from support.replies import CHAT, MESSAGES, OLLAMA, RESPONSES, ask, parsers, script

pytestmark = pytest.mark.server("overlap", "0.5.23")

LONG = 2**64 + 1
SEVEN = {"enum": [7]}
# "aa" passes the masks, and then fails the final check.
FAILING = r"(\w)(?!\1)\w"


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def flat(schema, kind="json_schema"):
    return {"type": kind, "schema": schema}


@pytest.fixture(autouse=True)
def no_reasoning_parser(server):
    with parsers(server, "qwen"):
        yield


def name_of(value):
    return value if isinstance(value, str) else None


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body", "content"),
    [
        (RESPONSES, {"ebnf": 'root ::= "up"'}, "up"),
        (RESPONSES, {"guided_choice": ["a.*"]}, "a.*"),
        (RESPONSES, {"structured_outputs": {"json": SEVEN}}, "7"),
        (RESPONSES, {"response_format": nested(SEVEN)}, "7"),
        (RESPONSES, {"structural_tag": {"format": {"type": "const_string", "value": "up"}}}, "up"),
        (RESPONSES, {"text": {"format": flat({"const": LONG}) | {"name": "n"}}}, str(LONG)),
        (OLLAMA, {"format": {"const": "one two three"}}, '"one two three"'),
        (MESSAGES, {"output_format": flat(SEVEN)}, "7"),
        (MESSAGES, {"output_config": {"format": flat({"const": LONG})}}, str(LONG)),
        (CHAT, {"response_format": flat(SEVEN, "json_object")}, "7"),
        (CHAT, {"response_format": nested({"const": LONG})}, str(LONG)),
        (CHAT, {"grammar": "", "regex": "up"}, "up"),
    ],
    ids=name_of,
)
def test_a_constraint_in_any_field_is_honoured(server, path, body, content, stream):
    received = ask(server, "perhaps", body, path, stream)
    assert (received.content, received.finish) == (content, "stop"), received


def test_ollamas_json_is_an_object(server):
    assert ask(server, '{"a": 1}!', {"format": "json"}, OLLAMA).content == '{"a": 1}'


def test_completions_and_ollamas_generate(server):
    body = {"model": "default", "prompt": "Hi", "stream": False}
    url, form = f"{server.url}/v1/completions", {"response_format": flat(SEVEN)}
    assert requests.post(url, json=body | form, timeout=60).json()["choices"][0]["text"] == "7"
    url = f"{server.url}/api/generate"
    assert requests.post(url, json=body | {"format": SEVEN}, timeout=60).json()["response"] == "7"


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        (RESPONSES, {"regex": "a", "guided_regex": "b"}, "guided_regex and regex"),
        (RESPONSES, {"regex": "a", "text": {"format": {"type": "json_object"}}}, "text.format"),
        (RESPONSES, {"regex": 5}, "regex"),
        (MESSAGES, {"regex": "a"}, "regex"),
        (MESSAGES, {"output_format": {"type": "json_schema"}}, "output_format"),
        (OLLAMA, {"format": "json", "guided_json": SEVEN}, "format"),
        (CHAT, {"grammar": 'root ::= "a"', "grammar_lazy": True}, "grammar_lazy"),
        (CHAT, {"guided_json": SEVEN, "guided_whitespace_pattern": " ?"}, "whitespace_pattern"),
        (CHAT, {"guided_json": SEVEN, "disable_any_whitespace": "yes"}, "disable_any_whitespace"),
    ],
    ids=name_of,
)
def test_a_field_that_cannot_be_honoured_is_named(server, path, body, named):
    received = ask(server, "a", body, path)
    assert received.status == 400 and named in received.error and '"cause"' in received.error


@pytest.mark.parametrize("stream", [False, True])
def test_ollama_says_when_a_reply_was_cut_short(server, stream):
    body = {"format": {"const": "one two three"}, "options": {"num_predict": 2}}
    assert ask(server, "", body, OLLAMA, stream).finish == "length"


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
def test_vllms_switches(server, path):
    schema = object_of(a=SEVEN)
    assert ask(server, '{ "a":7}', {"guided_json": schema}, path).content == '{ "a":7}'
    for body in (
        {"structured_outputs": {"json": schema, "disable_any_whitespace": True}},
        {"response_format": nested(schema), "structured_outputs": {"disable_any_whitespace": True}},
    ):
        assert ask(server, '{ "a":7}', body, path).content == '{"a": 7}'


def test_additional_properties_stay_disabled_after_a_beginning_that_has_one(server):
    form = {"response_format": nested(object_of(a=SEVEN)), "disable_additional_properties": True}
    assert json.loads(continued(server, '{"z": 1,', '"a": 7}', form).content) == {"a": 7}


def continued(server, beginning, writes, body, stream=False):
    message = {"role": "assistant", "content": beginning}
    body = body | {"continue_final_message": True, "messages": [message]}
    return ask(server, writes, body, stream=stream)


RECORD = object_of(a={"type": "integer"}, b={"type": "string"})


@pytest.mark.parametrize(
    ("schema", "beginning", "writes"),
    [
        (RECORD, '{"a": 1', '2, "b": "x"}'),
        (RECORD, "\n{\n" + " " * 80 + '"a" : 1,\n  "b": "caf', 'é"}'),
        (RECORD, '{"b": "x", ', '"a": 1}'),
        (RECORD, '{"b', '": "x", "a": 1}'),
        (RECORD, '{"note": [], "a": 1,', '"b": ""}'),
        ({"type": "array", "items": RECORD}, '[{"b": "", "a": 1}, {', '"a": 2, "b": ""}]'),
    ],
    ids=name_of,
)
def test_a_json_beginning_is_continued(server, schema, beginning, writes):
    received = continued(server, beginning, writes, {"response_format": nested(schema)})
    assert (received.content, received.finish) == (writes, "stop"), received


@pytest.mark.parametrize("beginning", ["Here it is: ", "[1] says ", '{"a": "x",'])
def test_any_other_beginning_is_followed_by_a_whole_answer(server, beginning):
    writes = '{"a": 1, "b": ""}'
    assert (
        continued(server, beginning, writes, {"response_format": nested(RECORD)}).content == writes
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_beginning_is_continued_beside_tools(server, stream):
    tool = {"type": "function", "function": {"name": "f", "parameters": RECORD, "strict": True}}
    body = {"response_format": nested(RECORD), "tools": [tool]}
    received = continued(server, '{"a": 1,', ' "b": "x"}', body, stream)
    assert (received.content.strip(), received.finish) == ('"b": "x"}', "stop"), received


def test_the_final_check_sees_the_beginning_and_nothing_is_taken_for_thinking(server):
    form = {"response_format": nested({"items": {"type": "string", "format": "regex"}})}
    with parsers(server, "qwen", reasoning=True):
        assert continued(server, '["(', 'a)"]', form).content == 'a)"]'
        assert "final_check" in continued(server, '["(', 'a"]', form).error


def failing(path):
    if path in (CHAT, RESPONSES):
        return "aa", {"regex": FAILING}
    schema = {"type": "string", "format": "regex"}
    return '"("', {"format": schema} if path == OLLAMA else {"output_format": flat(schema)}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, OLLAMA])
def test_every_route_gives_an_errors_cause(server, path, stream):
    received = ask(server, *failing(path), path, stream)
    assert received.finish is None and "[final_check in " in received.error, received
    if not (stream and path == OLLAMA):  # Its `error` is a string, and the cause is beside that.
        assert '"cause": "final_check"' in received.error


@pytest.mark.parametrize(
    ("params", "rid", "cause", "retry"),
    [
        ({"regex": FAILING, "temperature": 0}, None, "final_check", "false"),
        ({"regex": FAILING, "sampling_seed": 1}, None, "final_check", "false"),
        ({"regex": FAILING}, None, "final_check", "true"),
        ({"regex": "("}, None, "invalid_constraint", "false"),
        ({"regex": "a"}, "diffusion", "unsupported", "false"),
        ({"regex": "a+"}, "matcher", "internal", "true"),
    ],
)
def test_a_header_says_whether_another_try_can_help(server, params, rid, cause, retry):
    response = server.generate(text=script("aa"), sampling_params=params, rid=rid and fault_id(rid))
    error = response.json().get("error") or response.json()
    assert (error["cause"], response.headers["x-should-retry"]) == (cause, retry)


def test_an_internal_error_logs_its_traceback_and_no_text(server):
    reply = generate(server, {"regex": "hush_hush"}, rid=fault_id("matcher"))
    assert reply.status == 500 and "in _go_on_opening" in server.log()
    assert "division by zero" not in server.log() and "hush_hush" not in server.log()


def test_the_clients_obey_the_header(server):
    def tries(call):
        before = server.log().count("failed: final_check")
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as raised:
            call(model="default", max_tokens=20, messages=[{"role": "user", "content": writes}])
        assert "'cause': 'final_check'" in str(raised.value.body)
        return server.log().count("failed: final_check") - before

    writes, body = failing(MESSAGES)
    writes = script(writes)
    messages = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=1).messages
    chat = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=1).chat
    greedy = {"temperature": 0, "response_format": body["output_format"]}
    assert tries(lambda **usual: messages.create(**usual, extra_body=body)) == 2
    assert tries(lambda **usual: chat.completions.create(**usual, extra_body=greedy)) == 1


def test_a_batch_names_the_item_that_failed(server):
    params = [{"regex": "a"}, {"regex": FAILING}, {"regex": "b"}]
    response = server.generate(text=[script("aa")] * 3, sampling_params=params)
    assert response.json()["error"]["message"].endswith("(item 1 of the batch)")


def test_an_end_token_that_the_grammar_spells_is_reported_as_the_matched_stop(server):
    body = {"prompt": "Hi", "regex": r"a<\|eot_id\|>", "logit_bias": {128009: 100}}
    reply = requests.post(f"{server.url}/v1/completions", json=body | {"model": "default"}).json()
    assert [reply["choices"][0][key] for key in ("text", "matched_stop")] == ["a<|eot_id|>", 128009]

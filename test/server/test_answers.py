"""The report, quotes and forbidden phrases, as a client sees them."""

import json
import math

import pytest
import requests

from support.client import all_at_once, metric
from support.replies import CHAT, MESSAGES, OLLAMA, RESPONSES, ask, parsers

pytestmark = pytest.mark.server("overlap")
everywhere = pytest.mark.server("overlap", "eagle", "grammar-tp2", "pp2", "0.5.23")
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

REPORT = {"x-grammar-guard": {"report": True}}
PAYMENT = {
    "type": "object",
    "properties": {
        "to": {"type": "array", "items": {"type": "string"}},
        "age": {"type": "integer", "maximum": 120},
    },
    "required": ["to", "age"],
}
WRITES = ['{"to": ["Zoë", "a/b"], "age": ', "25", "0", "}"]


def overruled(report):
    return {pointer: field["overruled"] for pointer, field in report["fields"].items()}


def generate(server, text="Once", **body):
    response = server.generate(text=text, **body)
    assert response.ok, response.text
    return response.json()


@everywhere
def test_the_report_has_the_models_own_probabilities(server):
    """They are compared with those that SGLang gives for the same tokens in a prompt."""
    params = {"regex": "[a-z]{12} (yes|no)", "temperature": 0.7, "custom_params": REPORT}
    prompt = list(range(1000, 1008))
    replies = all_at_once(
        lambda each: generate(
            server, None, input_ids=prompt, sampling_params=each, return_logprob=True
        ),
        [params, params, {"regex": "[a-z]{30}"}, {"max_new_tokens": 8}],
    )
    assert ["grammar_guard" in each["meta_info"] for each in replies] == [True, True, False, False]
    for reply in replies[:2]:
        report, ids = reply["meta_info"]["grammar_guard"], reply["output_ids"]
        scored = generate(
            server,
            None,
            input_ids=[*prompt, *ids],
            sampling_params={"max_new_tokens": 1},
            return_logprob=True,
            logprob_start_len=len(prompt) - 1,
        )
        own = [logprob for logprob, *_ in scored["meta_info"]["input_token_logprobs"][1:]]
        field = report["fields"][""]
        assert math.log(field["probability"]) == pytest.approx(sum(own[:-1]), abs=0.05 * len(ids))
        assert len(report["allowed"]) == len(ids) and field["allowed"] == min(report["allowed"])
        assert all(math.log(a) >= p - 0.05 for a, p in zip(report["allowed"], own, strict=True))
        assert field["overruled"] and not report["closed"]
        assert reply["meta_info"]["finish_reason"].keys() == {"type", "matched"}


@pytest.mark.server("overlap", "0.5.23")
@both_ways
@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, OLLAMA])
def test_every_route_names_the_overruled_field(server, path, stream):
    before = metric(server, "grammar_guard_overruled_replies_total")
    with parsers(server, "qwen"):
        received = ask(server, WRITES, {"guided_json": PAYMENT} | REPORT, path, stream)
    assert json.loads(received.content)["age"] == 25, received
    assert overruled(received.report) == {"/to/0": False, "/to/1": False, "/age": True}
    name, age = (received.report["fields"][key] for key in ("/to/0", "/age"))
    assert min(name["probability"], name["allowed"], age["probability"]) > 0.99 > age["allowed"]
    assert metric(server, "grammar_guard_overruled_replies_total") == before + 1


@both_ways
@pytest.mark.parametrize("parser", ["qwen", "qwen3_coder"])
def test_the_report_on_a_call_after_thinking(server, parser, stream):
    function = {"name": "pay", "strict": True, "parameters": PAYMENT | REPORT}
    writes = ['<tool_call>\n{"name": "pay", "arguments": ', *WRITES]
    if parser == "qwen3_coder":
        start = '<tool_call>\n<function=pay>\n<parameter=to>\n["Zoë", "a"]\n</parameter>\n'
        writes = ["pay 25</think>\n\n", f"{start}<parameter=age>\n", "25", "0"]
    with parsers(server, parser):
        body = {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}
        received = ask(server, writes, body, CHAT, stream)
    wanted = {"to/0": False, "to/1": False, "age": True}
    assert overruled(received.report) == {f"/tool_calls/0/{k}": v for k, v in wanted.items()}


def test_a_closed_reply_says_so_and_is_counted(server):
    options = {"x-grammar-guard": {"report": True, "close_in_budget": True}}
    before = metric(server, "grammar_guard_closed_replies_total")
    with parsers(server, "qwen"):
        closed, cut = (
            ask(server, "aaaa " * 40, {"regex": "(a+ )+END", "max_tokens": 9} | each)
            for each in (options, REPORT)
        )
    assert (closed.finish, cut.finish) == ("length", "length")
    assert closed.report["closed"] and not cut.report["closed"]
    assert metric(server, "grammar_guard_closed_replies_total") == before + 1


@pytest.mark.server("overlap", "eagle", "grammar-tp2", "pp2", "pd", "0.5.23")
def test_each_request_quotes_its_own_prompt_and_avoids_its_own_words(server):
    schema = {"type": "string", "minLength": 9, "maxLength": 30, "x-grammar-guard": {"quote": True}}
    prompts = [f'{word} said "no".\nThen {word} left the café, {word}.' for word in ("Al", "Bo")]
    asks = [(prompt, {"json_schema": json.dumps(schema)}) for prompt in prompts]
    asks += [("Once", {"bad_words": list("aeiou"), "max_new_tokens": 30})]
    options = {"x-grammar-guard": {"excludes": ["cb"]}}
    asks += [("Once", {"bad_words": ["a"], "regex": "[a-c]{40}", "custom_params": options})]
    replies = all_at_once(lambda each: generate(server, each[0], sampling_params=each[1]), asks)
    *quotes, plain, letters = (reply["text"] for reply in replies)
    for quote, prompt in zip(map(json.loads, quotes), prompts, strict=True):
        assert len(quote) >= 9 and quote in prompt
    assert plain and not set(plain) & set("aeiou")
    assert len(letters) == 40 and "a" not in letters and "cb" not in letters


@both_ways
def test_bad_words_leave_the_thinking_alone(server, stream):
    with parsers(server, "qwen3_coder"):
        received = ask(server, "Paris?</think>It is Paris.", {"bad_words": ["Paris"]}, CHAT, stream)
    assert received.reasoning == "Paris?"
    assert received.content.startswith("It is") and "Paris" not in received.content


def test_a_prompt_with_nothing_to_quote_is_told(server):
    schema = {"type": "string", "minLength": 99, "x-grammar-guard": {"quote": True}}
    response = server.generate(text="Hi", sampling_params={"json_schema": json.dumps(schema)})
    assert response.status_code == 400 and "long enough to quote" in response.text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x_grammar_guard": {}}, "has to be spelt x-grammar-guard"),
        ({"x-grammar-guard": {"reprot": True}}, 'no option \\"reprot'),
        ({"x-grammar-guard": {"quote": True}}, "quote needs a JSON schema"),
        ({"bad_words": "Paris"}, "bad_words must be a list"),
        ({"bad_words": [""]}, "bad_words must be a list"),
        ({"guided_whitespace_pattern": " ?"}, "is not supported"),
    ],
)
@both_ways
def test_a_bad_option_is_refused(server, fields, message, stream):
    body = {"model": "default", "prompt": "Hi", "regex": "a", "stream": stream} | fields
    response = requests.post(f"{server.url}/v1/completions", json=body, timeout=60)
    assert response.status_code == 400 and message in response.text, response.text

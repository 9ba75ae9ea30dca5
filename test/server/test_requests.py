"""Requests that stock SGLang gets wrong or dies on, each beside a sampled neighbour."""

import json

import pytest

from support.client import all_at_once, assert_valid, cases, generate, neighbour
from support.configurations import IN_BULK, IN_DETAIL

pytestmark = pytest.mark.server(*IN_DETAIL, "pd", "0.5.23")

EOT, RESERVED, PYTHON_TAG = 128009, 128255, 128010
DOT, SEMICOLON = 13, 26
GREEDY = {"temperature": 0, "max_new_tokens": 64}


CASES = cases("requests") + cases("grammar-requests")


def check_case(server, case):
    reply = generate(server, case["sampling_params"])
    if case["expect"] == "refused":
        assert reply.status == 400, (case["id"], reply)
    else:
        assert_valid(reply, case["sampling_params"], case.get("matches"))


@pytest.mark.server(*IN_DETAIL)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(server, case):
    with neighbour(server):
        check_case(server, case)


@pytest.mark.server(*IN_BULK)
def test_every_case_in_one_batch(server):
    with neighbour(server):
        all_at_once(lambda case: check_case(server, case), CASES)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("params", "text", "matched"),
    [
        ({"regex": "a;b(;c{9})?", "stop": ";"}, "a;b", ";"),
        ({"regex": "a;b;(c{9})?", "stop": ";", "no_stop_trim": True}, "a;b;", ";"),
        ({"regex": "x END y( END zzz)?", "stop_regex": " END"}, "x END y", " END"),
        ({"regex": r"(one line\n)+", "stop": "\n"}, "one line\n", "\n"),
        ({"regex": "1a2(b{9})?", "stop_regex": r"\d"}, None, None),
    ],
)
def test_a_stop_counts_only_where_the_reply_is_complete(server, params, text, matched, stream):
    params = GREEDY | params | {"ignore_eos": True}  # So that the optional tail is begun.
    reply = generate(server, params, stream=stream)
    assert_valid(reply, params)
    if text is None:
        assert reply.text == "1a2"
    else:
        assert reply.text == text
        assert reply.meta["finish_reason"] == {"type": "stop", "matched": matched}


def test_a_stop_id_is_text_until_the_reply_is_complete(server):
    params = GREEDY | {"regex": r"\d\.\d+", "stop_token_ids": [DOT], "logit_bias": {DOT: 100}}
    reply = generate(server, params)
    assert_valid(reply, params)
    assert reply.meta["finish_reason"]["matched"] == DOT


def test_every_end_id_waits_for_the_end(server):
    for end in (128001, 128008, EOT, RESERVED):
        params = GREEDY | {"regex": ".{6,}", "stop_token_ids": [RESERVED], "logit_bias": {end: 100}}
        reply = generate(server, params)
        assert_valid(reply, params)
        assert reply.ids.index(end) == len(reply.ids) - 1


def test_min_new_tokens_holds_while_the_grammar_can_go_on(server):
    params = GREEDY | {"regex": "[a-z]+", "min_new_tokens": 7, "logit_bias": {EOT: 100}}
    reply = generate(server, params)
    assert_valid(reply, params)
    assert len(reply.ids) == 8


def test_ignore_eos_gives_way_only_at_the_very_end(server):
    params = GREEDY | {"regex": "(ab){1,5}", "ignore_eos": True, "logit_bias": {EOT: 100}}
    assert generate(server, params).text == "ab" * 5


def test_an_unfinished_reply_ends_with_length(server):
    reply = generate(server, GREEDY | {"regex": "( [a-z]+){50}", "max_new_tokens": 5})
    assert (reply.finish, len(reply.ids)) == ("length", 5)


def test_a_named_control_token_is_sampled_and_returned(server):
    params = GREEDY | {"regex": r"a<\|python_tag\|>b", "logit_bias": {PYTHON_TAG: 100}}
    for extra in ({}, {"no_stop_trim": True}):
        reply = generate(server, params | extra)
        assert_valid(reply, params)
        assert PYTHON_TAG in reply.ids


def test_an_end_token_that_closes_the_grammar_is_sampled_and_returned(server):
    params = GREEDY | {"ebnf": 'root ::= [a-z]{3} "<|eot_id|>"', "logit_bias": {EOT: 100}}
    reply = generate(server, params)
    assert_valid(reply, params, r"[a-z]{3}<\|eot_id\|>")
    assert reply.ids[-1] == EOT and reply.meta["finish_reason"] == {"type": "stop", "matched": EOT}


@pytest.mark.parametrize("constraint", [{"regex": "a"}, {}], ids=["constrained", "plain"])
def test_a_stop_regex_that_parses_but_does_not_compile_is_refused(server, constraint):
    for pattern in ("(?t)a*", "(?<=a|bc)d"):
        reply = generate(server, constraint | {"stop_regex": pattern})
        assert reply.status == 400 and "stop_regex" in reply.error


@pytest.mark.parametrize("temperature", [1e-45, 1e-6, 1e300])
def test_extreme_temperatures(server, temperature):
    params = {"regex": "[a-z]{5}", "temperature": temperature, "top_p": 0.9}
    assert_valid(generate(server, params), params)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.server(*IN_DETAIL, *IN_BULK)
def test_a_reply_that_fails_its_final_check_is_an_error(server, stream):
    items = {"type": "array", "prefixItems": [{"type": "integer"}] * 2, "minItems": 2}
    schema = {"properties": {"a": items | {"uniqueItems": True}}, "required": ["a"]}
    schema["type"] = "object"
    comma, close, seven, space = 11, 60, 22, 220
    bias = {comma: 90, close: 90, seven: 50, space: 20}
    params = GREEDY | {"json_schema": json.dumps(schema), "max_new_tokens": 400}
    reply = generate(server, params | {"logit_bias": bias}, stream=stream)
    assert reply.status == 400
    assert "uniqueItems" in reply.error and "/a" in reply.error


@pytest.mark.server(*IN_DETAIL, *IN_BULK)
def test_a_reply_that_passes_its_final_check_is_a_stop(server):
    params = GREEDY | {"regex": r"([a-c])x(?!\1)[d-f]"}
    assert_valid(generate(server, params), params)


def test_a_refusal_is_the_first_event_and_quotes_nothing(server):
    reply = generate(server, {"regex": "hush_hush(abc"}, stream=True)
    assert (reply.status, reply.events, reply.text) == (400, 1, "")
    assert "invalid_constraint" in reply.error
    assert "hush_hush" not in reply.error + server.log()

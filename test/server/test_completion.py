"""Sets, key order and closing in budget, as a client sees them."""

import json

import jsonschema
import pytest

from support.client import all_at_once, cases, generate
from support.replies import ask, meets, parsers, script

pytestmark = pytest.mark.server("overlap", "eagle", "pd", "pd-grammar", "0.5.23")

CASES = {case["id"]: case for case in cases("completion")}
LONG = CASES["closed-in-budget"]
SCHEMA = LONG["body"]["response_format"]["json_schema"]["schema"]


def assert_valid(text):
    jsonschema.validate(json.loads(text), SCHEMA)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_cases(server, stream):
    with parsers(server, "qwen"):
        replies = all_at_once(
            lambda case: ask(server, case["writes"], case["body"], stream=stream), CASES.values()
        )
    for case, received in zip(CASES.values(), replies, strict=True):
        assert any(meets(received, wanted) for wanted in case["expect"]), (case["id"], received)


def test_a_reply_is_complete_at_every_budget(server):
    """The stop string is inside the reply, where it cannot end it."""

    def closed(budget):
        params = {"json_schema": json.dumps(SCHEMA), "max_new_tokens": budget, "stop": "}"}
        return generate(server, params | {"temperature": 0}, script(LONG["writes"]))

    budgets = range(12, 40, 3)
    for budget, reply in zip(budgets, all_at_once(closed, budgets), strict=True):
        assert reply.finish == "length" and len(reply.ids) <= budget, reply
        assert_valid(reply.text)


def test_a_budget_too_small_for_any_reply_is_refused(server):
    params = {"json_schema": json.dumps(SCHEMA), "max_new_tokens": 3}
    reply = generate(server, params, stream=True)
    assert (reply.status, reply.text) == (400, "") and "close_in_budget" in reply.error


@pytest.mark.parametrize("words", [3, 100])
def test_thinking_counts_against_the_budget(server, words):
    writes = ["Let me see" + " now" * words, "</think>", LONG["writes"]]
    with parsers(server, "qwen3_coder"):
        received = ask(server, writes, LONG["body"], stream=True)
    assert received.finish == "length" and received.reasoning.startswith("Let me see now now now")
    assert_valid(received.content)


def test_a_regex_beside_a_schema_that_asks_for_it_is_closed_too(server):
    parts = [
        {"type": "regex", "pattern": r"[a-z ]+\. The end\."},
        {"type": "json_schema", "json_schema": SCHEMA},
    ]
    tag = {"type": "structural_tag", "format": {"type": "sequence", "elements": parts}}
    params = {"structural_tag": json.dumps(tag), "max_new_tokens": 30, "temperature": 0}
    reply = generate(server, params, script("on and " * 40))
    assert reply.finish == "length" and reply.text.startswith("on and on and"), reply
    assert_valid(reply.text.partition(". The end.")[2])


def test_a_bad_option_in_a_tool_is_refused(server):
    body = json.loads(json.dumps(CASES["tool-arguments-in-any-order"]["body"]))
    body["tools"][0]["function"]["parameters"]["x-grammar-guard"] = {"key_order": "sorted"}
    received = ask(server, "", body)
    assert received.status == 400 and "key_order must be one of" in received.error

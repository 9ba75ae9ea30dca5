"""`GRAMMAR_GUARD=off` gives stock SGLang, which fails where the hooks make their corrections."""

import pytest
import requests

from support.client import cases, generate, satisfies

pytestmark = pytest.mark.server("stock")

CASES = {case["id"]: case["sampling_params"] for case in cases("requests")}


def test_the_guard_says_nothing(server):
    assert "Grammar Guard" not in server.log()


@pytest.mark.parametrize(
    "params",
    [
        CASES["reserved-token-in-free-text"],
        CASES["stop-string-inside-constraint"],
        CASES["stop-id-is-a-required-token"],
        {"regex": r"\Ayes\Z"},
        {"json_schema": '{"type": "object", "required": ["a"]}', "logit_bias": {6390: 100}},
    ],
)
def test_an_invalid_reply_is_a_stop(server, params):
    reply = generate(server, params)
    assert reply.finish == "stop" and not satisfies(reply.text, params)


def test_vllms_fields_are_ignored(server):
    body = {"model": "default", "prompt": "Hi", "guided_choice": ["a", "b"]}
    reply = requests.post(f"{server.url}/v1/completions", json=body, timeout=60).json()
    assert reply["choices"][0]["text"] not in ("a", "b")


def test_an_empty_row_kills_the_server(server):
    """Last, for that reason."""
    with pytest.raises(requests.RequestException):
        generate(server, CASES["min-tokens-top-p"], timeout=120)
    assert "Scheduler hit an exception" in server.log()

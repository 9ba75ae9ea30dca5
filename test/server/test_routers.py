"""What docs/deployment.md says of SGLang's routers, in front of one server and of a pair."""

import json

import pytest
import requests

from support.client import all_at_once, assert_valid, cases, fault_id, generate
from support.deployments import ROUTERS, Router
from support.replies import CHAT, ask, ask_case, meets, parsers

pytestmark = pytest.mark.server("pd", "dp2")

ANSWER = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": [7]}}}
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "up"}}
BAD = {"regex": "("}
UNROUTABLE = ("allowed-tools", "flat-schema-field-named-strict")  # The router refuses their form.


@pytest.fixture(params=ROUTERS)
def package(request):
    return request.param


def test_which_constraints_get_through(server, package):
    def chat(**body):
        body |= {"max_tokens": 4, "chat_template_kwargs": {"enable_thinking": False}}
        return ask(router, "perhaps", body)

    def complete(**body):
        body |= {"model": "default", "prompt": "Hi"}
        reply = requests.post(f"{router.url}/v1/completions", json=body, timeout=60).json()
        return reply["choices"][0]["text"]

    with Router(package, server) as router:
        for params in ({"regex": "up"}, {"json_schema": json.dumps({"enum": [7]})}):
            assert_valid(generate(router, params), params)
        assert chat(regex="up").content == chat(ebnf='root ::= "up"').content == "up"
        assert chat(response_format=ANSWER).content == "7"
        assert complete(guided_choice=["up"]) == complete(response_format=TAG) == "up"
        assert (chat(guided_choice=["up"]).content == "up") is (package == "smg")
        assert chat(response_format=TAG).status == 400
        dropped = {"structural_tag": json.dumps(TAG), "max_new_tokens": 4, "temperature": 0}
        assert generate(router, dropped).text != "up"


def test_failed_requests_keep_their_cause_and_take_no_worker_out(server, package):
    with Router(package, server) as router:
        for _ in range(12):
            reply = generate(router, BAD)
            assert reply.status == 400 and "[invalid_constraint in regex]" in reply.error, reply
            reply = generate(router, {"regex": "a"}, rid=fault_id("nan"))
            assert reply.status == 500 and "[bad_logits in regex]" in reply.error, reply
        assert generate(router, {"regex": "up"}).text == "up"


@pytest.mark.server("dp2")
def test_without_the_flag_bad_constraints_take_a_worker_out(server):
    with Router("sglang_router", server, flags=()) as router:
        assert [generate(router, BAD).status for _ in range(11)] == [400] * 10 + [503]


@pytest.mark.server("pd", "pd-grammar")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("parser", ["qwen", "qwen3_coder"])
def test_tool_calls_and_thinking_through_a_pair(server, parser, stream):
    chosen = [
        case
        for case in cases("replies")
        if case["server"] == parser
        and case.get("path", CHAT) == CHAT
        and case["id"] not in UNROUTABLE
    ]
    with parsers(server, parser):
        replies = all_at_once(lambda case: ask_case(server, case, stream), chosen)
    failed = {
        case["id"]: received
        for case, received in zip(chosen, replies, strict=True)
        if not any(meets(received, wanted) for wanted in case["expect"])
    }
    assert chosen and not failed

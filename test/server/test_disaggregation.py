"""A prefill server and a decode server, each asked directly, as a router asks them."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.client import abort, assert_valid, fault_id, generate, metric, neighbour
from support.replies import script
from support.soak import leaks_nothing

pytestmark = pytest.mark.server("pd", "pd-grammar")

GOOD = {"regex": "yes|no"}
SOON = 60  # SGLang alone would wait for 300 s.
both_sides = pytest.mark.parametrize("side", ["prefill", "decode"])


def one_side_differs(pair, side, params, **body):
    """The replies of both servers, where one is sent something else than `GOOD`."""

    def send(part, **room):
        if part is getattr(pair, side):
            return generate(part, params, timeout=SOON, **room, **body)
        return generate(part, GOOD, timeout=SOON, stream=body.get("stream", False), **room)

    with neighbour(pair):
        return pair.on_both(send)


@both_sides
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_on_one_side_is_the_error_of_both(server, side, stream):
    for reply in one_side_differs(server, side, {"regex": "("}, stream=stream):
        assert reply.status == 400 and "[invalid_constraint in regex]" in reply.error, reply


def test_a_refusal_that_comes_before_the_other_side_has_the_request(server):
    room = server.room()
    assert generate(server.decode, {"regex": "("}, **room).status == 400
    time.sleep(1)
    assert "[invalid_constraint" in generate(server.prefill, GOOD, timeout=SOON, **room).error


@pytest.mark.parametrize(
    ("kind", "status", "cause"),
    [("nan", 500, "bad_logits"), ("empty", 400, "dead_end"), ("matcher", 500, "internal")],
)
def test_a_fault_in_the_first_token_reaches_decode_with_its_cause(server, kind, status, cause):
    long = {"text": "and " * 150}  # Three chunks.
    replies = server.on_both(
        lambda part, **room: generate(
            part, GOOD, rid=fault_id(kind) if part is server.prefill else None, **long, **room
        )
    )
    for reply in replies:
        assert reply.status == status and f"[{cause} in regex]" in reply.error, reply


@both_sides
def test_an_abort_while_one_side_compiles_ends_both(server, side):
    rid, part = uuid.uuid4().hex, getattr(server, side)
    misses = metric(part, "grammar_guard_cache_misses_total")
    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(
            one_side_differs, server, side, {"regex": f"WORKER_HANG{rid}"}, rid=rid
        )
        while metric(part, "grammar_guard_cache_misses_total") == misses and not replies.done():
            time.sleep(0.05)
        time.sleep(1)
        abort(part, rid)
    assert all("Aborted" in reply.error for reply in replies.result()), replies.result()


def test_the_first_token_is_narrowed_by_the_clients_budget(server):
    schema = {"enum": [7, "one two three"], "x-grammar-guard": {"close_in_budget": True}}
    params, writes = {"json_schema": json.dumps(schema), "temperature": 0}, '"one two three"'
    roomy, tight = (
        generate(server, params | {"max_new_tokens": n}, script(writes)) for n in (9, 2)
    )
    assert (roomy.text, roomy.finish) == (writes, "stop")
    assert (tight.text, tight.finish) == ("7", "length")


def test_a_handoff_is_not_counted_as_a_reply(server):
    def counts():
        return [metric(part, "grammar_guard_replies_total") for part in server.parts]

    before = counts()
    assert_valid(server.on_both(lambda part, **room: generate(part, GOOD, **room))[1], GOOD)
    assert counts() == [before[0], before[1] + 1]


def test_thinking_spans_the_handoff(server):
    params = {"regex": r"\d{3}", "temperature": 0}
    reply = generate(server, params, "Hmm", require_reasoning=True)
    assert_valid(reply, params, r"</think>\d{3}")


def test_neither_side_keeps_anything(server):
    assert leaks_nothing(server)

"""An injected fault ends its own request, and nothing else."""

import pytest

from support.client import all_at_once, assert_valid, fault_id, generate, metric, neighbour
from support.soak import leaks_nothing

pytestmark = pytest.mark.server("overlap", "normal", "eagle", "ngram", "grammar-tp2", "0.5.23")

LONG = {"temperature": 0, "max_new_tokens": 12}
VICTIM = LONG | {"regex": "( [a-z]+){40}", "stop": [" "], "frequency_penalty": 0.1}
BYSTANDERS = [LONG | {"ignore_eos": True}, LONG | {"regex": "( [a-z]+){6}"}]

ROW_FAULTS = {
    "nan": "bad_logits",
    "partial-nan": "bad_logits",
    "inf": "bad_logits",
    "negative-id": "bad_token_id",
    "huge-id": "bad_token_id",
}
MATCHER_FAULTS = {
    "illegal-id": "rejected_token",
    **dict.fromkeys(("fill", "accept", "rollback", "is_complete"), "internal"),
}


def strike(server, params, rid, **body):
    """The victim's reply, having checked that those beside it get what they get without it."""
    if not hasattr(server, "undisturbed"):
        server.undisturbed = [generate(server, bystander).ids for bystander in BYSTANDERS]
    jobs = [(params, {"rid": rid} | body), *((bystander, {}) for bystander in BYSTANDERS)]
    with neighbour(server, regex="[a-z ]*"):
        victim, *others = all_at_once(lambda job: generate(server, job[0], **job[1]), jobs)
    assert [reply.ids for reply in others] == server.undisturbed
    return victim


@pytest.mark.parametrize("after", [0, 3], ids=["prefill", "decode"])
@pytest.mark.parametrize(("kind", "cause"), (ROW_FAULTS | MATCHER_FAULTS).items())
def test_a_constrained_request_fails_alone(server, kind, cause, after):
    reply = strike(server, VICTIM, fault_id(kind, after), stream=after > 0)
    assert reply.status == 500 and cause in reply.error, reply
    assert all(0 < token < 128_000 for token in reply.ids)


@pytest.mark.parametrize(("kind", "cause"), ROW_FAULTS.items())
def test_a_plain_request_fails_alone(server, kind, cause):
    reply = strike(server, LONG | {"ignore_eos": True}, fault_id(kind, 3))
    assert reply.status == 500 and cause in reply.error, reply


def test_a_matcher_that_cannot_be_made(server):
    assert strike(server, VICTIM, fault_id("matcher")).status == 500


def test_a_row_with_nothing_left_is_the_requests_own_fault(server):
    reply = strike(server, VICTIM, fault_id("empty", 2))
    assert reply.status == 400 and "dead_end" in reply.error


@pytest.mark.server("overlap", "normal", "0.5.23")
def test_a_bad_id_in_a_plain_batch(server):
    reply = generate(server, LONG | {"ignore_eos": True}, rid=fault_id("negative-id", 2))
    assert reply.status == 500 and "bad_token_id" in reply.error


@pytest.mark.server("grammar-tp2")
@pytest.mark.parametrize("after", [0, 3], ids=["prefill", "decode"])
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("kind", ["nan", "huge-id", "fill", "accept", "rollback"])
def test_a_fault_on_one_rank_ends_the_request_on_all(server, kind, rank, after):
    assert strike(server, VICTIM, fault_id(kind, after, rank)).status == 500


@pytest.mark.server("overlap", "normal", "0.5.23")
def test_chunked_prefill_and_retraction(server):
    """The pool holds 2,400 tokens, and these want over 3,000."""
    params = {"regex": r"(\d\.){150}", "temperature": 0, "max_new_tokens": 320}
    rids = [fault_id("nan", 280), fault_id("fill", 280), *[None] * 8]
    jobs = list(enumerate(rids))
    replies = all_at_once(lambda j: generate(server, params, f"{j[0]} a" * 50, rid=j[1]), jobs)
    assert [reply.status for reply in replies[:2]] == [500, 500]
    for reply in replies[2:]:
        assert_valid(reply, params)


def test_failures_are_counted_and_logged_once(server):
    before = metric(server, "grammar_guard_failures_total", cause="bad_logits")
    rid = fault_id("nan", 1)
    generate(server, VICTIM, rid=rid)
    assert metric(server, "grammar_guard_failures_total", cause="bad_logits") == before + 1
    (line,) = (line for line in server.log().splitlines() if rid in line)
    assert "bad_logits" in line


def test_no_memory_is_left_behind(server):
    generate(server, VICTIM, rid=fault_id("nan", 3))
    assert leaks_nothing(server)

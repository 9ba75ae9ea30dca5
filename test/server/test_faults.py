"""An injected fault ends its own request, and nothing else."""

import pytest

from grammar_guard.errors import Cause
from support.client import all_at_once, assert_valid, fault_id, generate, metric, neighbour
from support.configurations import IN_BULK, IN_DETAIL
from support.soak import leaks_nothing

pytestmark = pytest.mark.server(*IN_DETAIL)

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
    **dict.fromkeys(("fill", "accept", "answer"), "internal"),
}


def strike_all(server, victims):
    """The victims' replies, having checked that those beside them get what they get alone."""
    if not hasattr(server, "undisturbed"):
        server.undisturbed = [generate(server, bystander).ids for bystander in BYSTANDERS]
    jobs = [*((bystander, {}) for bystander in BYSTANDERS), *victims]
    with neighbour(server, regex="[a-z ]*"):
        replies = all_at_once(lambda job: generate(server, job[0], **job[1]), jobs)
    assert [reply.ids for reply in replies[: len(BYSTANDERS)]] == server.undisturbed
    return replies[len(BYSTANDERS) :]


def strike(server, params, rid, **body):
    return strike_all(server, [(params, {"rid": rid} | body)])[0]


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


@pytest.mark.server(*IN_BULK)
def test_every_fault_in_one_batch(server):
    causes = ROW_FAULTS | MATCHER_FAULTS | {"empty": "dead_end"}
    faults = [(kind, after, cause) for kind, cause in causes.items() for after in (0, 3)]
    faults.append(("matcher", 0, "internal"))
    victims = [(VICTIM, {"rid": fault_id(k, after), "stream": after > 0}) for k, after, _ in faults]
    for (kind, after, cause), reply in zip(faults, strike_all(server, victims), strict=True):
        assert reply.status == Cause(cause).status and cause in reply.error, (kind, after, reply)
        assert all(0 < token < 128_000 for token in reply.ids)


@pytest.mark.server("grammar-tp2", "normal", "ngram", "eagle-tp2", "0.5.23")
def test_every_fault_of_a_plain_request_in_one_batch(server):
    """Its logits are screened only beside a constraint, which the other topologies may part."""
    victims = [(LONG | {"ignore_eos": True}, {"rid": fault_id(kind, 3)}) for kind in ROW_FAULTS]
    for cause, reply in zip(ROW_FAULTS.values(), strike_all(server, victims), strict=True):
        assert reply.status == 500 and cause in reply.error, reply


@pytest.mark.server("overlap", "normal", "0.5.23")
def test_a_bad_id_in_a_plain_batch(server):
    reply = generate(server, LONG | {"ignore_eos": True}, rid=fault_id("negative-id", 2))
    assert reply.status == 500 and "bad_token_id" in reply.error


@pytest.mark.server("grammar-tp2", "eagle-tp2")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_fault_on_one_rank_ends_the_request_on_all(server, rank):
    kinds = ("nan", "huge-id", "fill", "accept", "answer")
    victims = [(VICTIM, {"rid": fault_id(kind, after, rank)}) for kind in kinds for after in (0, 3)]
    assert [reply.status for reply in strike_all(server, victims)] == [500] * len(victims)


@pytest.mark.server("pp2")
@pytest.mark.parametrize("stage", [0, 1])
def test_a_matchers_fault_on_one_stage_ends_the_request_on_all(server, stage):
    params = VICTIM | {"stop": []}
    rids = [fault_id("matcher", 0, stage), fault_id("accept", 3, stage)]
    for reply in strike_all(server, [(params, {"rid": rid}) for rid in rids]):
        assert reply.status == 500 and "internal" in reply.error, reply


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


@pytest.mark.server(*IN_DETAIL, *IN_BULK)
def test_failures_are_counted_and_logged_once(server):
    before = metric(server, "grammar_guard_failures_total", cause="bad_logits")
    rid = fault_id("nan", 1)
    generate(server, VICTIM, rid=rid)
    assert metric(server, "grammar_guard_failures_total", cause="bad_logits") == before + 1
    (line,) = (line for line in server.log().splitlines() if rid in line)
    assert "bad_logits" in line


@pytest.mark.server(*IN_DETAIL, *IN_BULK)
def test_no_memory_is_left_behind(server):
    generate(server, VICTIM, rid=fault_id("nan", 3))
    assert leaks_nothing(server)

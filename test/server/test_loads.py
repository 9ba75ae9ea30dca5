"""Batches of costly requests are served, and one that waits for its masks gets the same reply."""

import contextlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support.client import abort, all_at_once, generate, metric, neighbour, satisfies
from support.loads import LOADS
from support.soak import leaks_nothing

pytestmark = pytest.mark.server("overlap", "eagle", "grammar-tp2", "normal", "dp-attention")


def costly(index, tokens=8):
    return LOADS["own-lookaheads"](index) | {"temperature": 0, "max_new_tokens": tokens}


def flush(server):
    assert requests.post(f"{server.url}/flush_cache?timeout=30", timeout=60).ok


def test_a_request_that_waits_gets_the_same_tokens_and_logprobs(server):
    def one(index):
        options = {"return_logprob": True, "logprob_start_len": 0, "stream": index % 2 == 0}
        return generate(server, costly(index) | {"frequency_penalty": 0.5}, **options)

    def logprobs(reply, of):
        return [entry[0] for entry in reply.meta[f"{of}_token_logprobs"]]

    flush(server)
    waits = metric(server, "grammar_guard_waits_total")
    with neighbour(server):
        together = all_at_once(one, range(4))
    assert metric(server, "grammar_guard_waits_total") > waits
    for reply, alone in zip(together, map(one, range(4)), strict=True):
        assert (reply.finish, reply.ids, reply.text) == ("length", alone.ids, alone.text)
        for of in ("input", "output"):
            assert logprobs(reply, of) == pytest.approx(logprobs(alone, of), abs=1e-3)
    assert leaks_nothing(server)


@contextlib.contextmanager
def waiting_requests(server, tokens):
    """Yields their ids and their future replies, once some of them have had to wait."""
    flush(server)
    rids = [uuid.uuid4().hex for _ in range(6)]
    waits = metric(server, "grammar_guard_waits_total")
    with neighbour(server), ThreadPoolExecutor(6) as pool:
        replies = [
            pool.submit(generate, server, costly(i, tokens), rid=rid) for i, rid in enumerate(rids)
        ]
        while metric(server, "grammar_guard_waits_total") == waits:
            assert not all(reply.done() for reply in replies)
            time.sleep(0.02)
        yield rids, replies
    assert leaks_nothing(server)


def test_a_waiting_request_can_be_aborted(server):
    with waiting_requests(server, 60) as (rids, replies):
        for rid in rids:
            abort(server, rid)
    replies = [reply.result() for reply in replies]
    assert any(reply.finish == "abort" for reply in replies)
    # SGLang answers with a 400 where it aborts a request that has no token yet.
    assert all(reply.status == 200 or "Aborted" in reply.error for reply in replies), replies


@pytest.mark.server("overlap", "eagle", "0.5.23")
def test_sets_and_long_branches_close_in_budget(server):
    names = ("closing-numbers", "closing-integers", "closing-strings", "closing-long-branch")
    jobs = [LOADS[name](0) | {"max_new_tokens": 80} for name in names]
    for params, reply in zip(jobs, all_at_once(lambda p: generate(server, p), jobs), strict=True):
        assert reply.finish in ("stop", "length") and satisfies(reply.text, params), reply


@pytest.mark.server("overlap", "grammar-tp2", "pp2", "pd", "0.5.23")
def test_a_long_beginning_is_continued(server):
    schema = {"type": "array", "items": {"const": "some words"}, "minItems": 5001, "maxItems": 5001}
    custom = {"grammar_guard_beginning": json.dumps(["some words"] * 5000)[:-1] + ","}
    params = {"json_schema": json.dumps(schema), "custom_params": custom, "max_new_tokens": 200}
    with neighbour(server):
        for _ in range(2):  # New, and then cached.
            assert json.loads("[" + generate(server, params).text) == ["some words"]


@pytest.mark.server("overlap", "eagle", "0.5.23")
@pytest.mark.parametrize("index", [0, 1], ids=["plain", "constrained"])
def test_a_stop_regex_on_a_long_line(server, index):
    params = LOADS["stop-regex"](index) | {
        "stop_regex": [".*END", "-{500}-$"],
        "max_new_tokens": 12,
    }
    reply = generate(server, params)
    assert len(reply.ids) == 8 and reply.meta["finish_reason"]["matched"] == "-{500}-$"


@pytest.mark.server("0.5.23")
def test_a_stop_regex_that_backtracks_ends_its_own_request(server):
    with neighbour(server):
        reply = generate(server, LOADS["stop-regex"](0) | {"stop_regex": r"(-|--)+\1x"})
    assert reply.status == 400 and "[match_budget" in reply.error and "stop_regex" in reply.error

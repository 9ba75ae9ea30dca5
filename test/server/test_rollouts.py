"""What a trainer does: resume replies, pause, update weights, and keep sessions."""

import contextlib
import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support.client import fault_id, generate, metric, satisfies, stream_events
from support.configurations import TrainerServer
from support.models import THINK_END, tiny_llama3, tiny_retrained
from support.vocabularies import load

pytestmark = pytest.mark.server("trainer")

PROMPT = [128000, 16533, 25]
A, B, X, EOT = 64, 65, 87, 128009
GREEDY = {"temperature": 0, "max_new_tokens": 64}
# The last character must differ from the first, which only the final check can see.
CHECKED = r"(\w)x(?!\1)\w"


def post(server, path, **body):
    key = {"Authorization": f"Bearer {TrainerServer.ADMIN_KEY}"}
    response = requests.post(f"{server.url}/{path}", json=body, headers=key, timeout=120)
    assert response.ok, response.text
    return response


def resume(server, params, tokens, count=None, **body):
    custom = {"grammar_guard_resumed_tokens": len(tokens) if count is None else count}
    return generate(
        server, params | {"custom_params": custom}, None, input_ids=PROMPT + tokens, **body
    )


@contextlib.contextmanager
def paused(server):
    post(server, "pause_generation", mode="retract")
    try:
        yield
    finally:
        post(server, "continue_generation")


def complete(server, params, **body):
    return generate(server, params, None, input_ids=PROMPT, **body)


def test_constraints_work_on_token_ids_alone(server):
    params = GREEDY | {"regex": CHECKED}
    reply = complete(server, params | {"logit_bias": {EOT: 100}})
    assert (reply.finish, reply.text, reply.ids[-1]) == ("stop", "", EOT)
    assert satisfies(load("llama3").decode(reply.ids[:-1]), params)
    assert "final_check" in complete(server, params | {"logit_bias": {A: 100, X: 50}}).error


def test_logprobs_are_taken_after_the_mask(server):
    reply = complete(server, {"regex": "a|b"}, return_logprob=True, token_ids_logprob=[A, B])
    first = reply.meta["output_token_ids_logprobs"][0]
    assert sum(math.exp(logprob) for logprob, *_ in first) == pytest.approx(1, abs=1e-4)


@pytest.mark.server("grammar-tp2", "0.5.23", "trainer")
def test_a_resumed_rollout_goes_on_as_if_it_had_not_been_cut(server):
    params = GREEDY | {"regex": r"<( [a-z]{2,9}){5}>"}
    whole = complete(server, params)
    assert whole.finish == "stop"
    for cut in (0, 3, len(whole.ids) - 1):
        rest = resume(server, params, whole.ids[:cut])
        assert (rest.finish, rest.ids) == ("stop", whole.ids[cut:])


@pytest.mark.server("overlap", "0.5.23")
@pytest.mark.parametrize("thought", [[], [X, *THINK_END]], ids=["answer", "after thinking"])
def test_the_final_check_sees_the_resumed_tokens(server, thought):
    def finish_with(token):
        params = GREEDY | {"regex": CHECKED, "logit_bias": {token: 100}}
        return resume(server, params, [*thought, A, X], require_reasoning=bool(thought))

    assert finish_with(B).text == "b"
    assert "final_check" in finish_with(A).error


@pytest.mark.parametrize(
    ("tokens", "count", "said"),
    [([A, A], 2, "resumed token 1 "), ([A], 9, "from 0 to"), ([A], "1", "whole number")],
)
def test_tokens_that_cannot_be_resumed_are_refused(server, tokens, count, said):
    reply = resume(server, {"regex": "ab"}, tokens, count)
    assert reply.status == 400 and said in reply.error


def test_a_weight_update_keeps_the_grammars_and_a_flush_drops_them(server):
    def misses():
        before = metric(server, "grammar_guard_cache_misses_total")
        assert complete(server, params).finish == "stop"
        return metric(server, "grammar_guard_cache_misses_total") - before

    params = {"regex": f"a|{uuid.uuid4().hex}"}
    assert misses() == 1
    with paused(server):
        post(server, "update_weights_from_disk", model_path=str(tiny_llama3()))
    assert misses() == 0
    post(server, "flush_cache?timeout=30")
    assert misses() == 1


def test_replies_follow_the_updated_weights(server):
    replies = []
    for model in (tiny_llama3(), tiny_retrained(), tiny_llama3()):
        with paused(server):
            post(server, "update_weights_from_disk", model_path=str(model))
        replies.append(generate(server, GREEDY | {"regex": "[a-z]{9}"}, None, input_ids=PROMPT).ids)
    assert replies[0] == replies[2] != replies[1]


def test_a_flush_in_a_pause_passes_over_the_grammar_queue(server):
    rid, before = uuid.uuid4().hex, metric(server, "grammar_guard_cache_misses_total")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(complete, server, {"regex": f"WORKER_HANG{rid}"}, rid=rid)
        while metric(server, "grammar_guard_cache_misses_total") == before and not waiting.done():
            time.sleep(0.05)
        with paused(server):
            post(server, "flush_cache")
        assert not waiting.done()
        post(server, "abort_request", rid=rid)
    assert "Aborted" in waiting.result().error


def test_a_retraction_that_drops_text_already_sent_is_an_error(server):
    params = {"regex": "( [a-z]+){600}", "max_new_tokens": 600}
    body = {"input_ids": PROMPT, "sampling_params": params, "rid": fault_id("embeds")}
    with server.generate(**body, stream=True) as response:
        events = stream_events(response)
        next(events)
        with paused(server):
            pass
        assert "[busy in regex]" in [*events][-1]["meta_info"]["finish_reason"]["message"]


@pytest.mark.server("grammar-tp2", "0.5.23")
@pytest.mark.parametrize("turns_before", [0, 1])
def test_a_streaming_session_forgets_a_turn_that_failed_its_final_check(server, turns_before):
    def replies(*turns):
        session = post(server, "open_session", capacity_of_str_len=1000, streaming=True).json()
        try:
            return [generate(server, GREEDY | t, session_params={"id": session}) for t in turns]
        finally:
            post(server, "close_session", session_id=session)

    passing = [{"regex": r"(\w)x(?!\1)-"}] * turns_before
    failing, plain = {"regex": CHECKED, "logit_bias": {A: 100, X: 50}}, {"max_new_tokens": 8}
    *_, failed, after = replies(*passing, failing, plain)
    *earlier, wanted = replies(*passing, plain)
    assert "final_check" in failed.error
    assert (after.meta["prompt_tokens"], after.ids) == (wanted.meta["prompt_tokens"], wanted.ids)
    assert all(wanted.meta["prompt_tokens"] > turn.meta["prompt_tokens"] for turn in earlier)

"""`--speculative-algorithm GRAMMAR` saves forward passes, and changes no reply."""

import json
import math

import pytest

from support.client import all_at_once, generate, metric
from support.replies import script

pytestmark = pytest.mark.server("grammar-tp2")

ORDER = {"customer_name": "Wolfgang Kowalczyk", "status": "shipped", "line_items": [3, 12]}
SCHEMA = {
    "type": "object",
    "properties": {
        "customer_name": {"type": "string"},
        "status": {"enum": ["shipped", "pending"]},
        "line_items": {"type": "array", "items": {"type": "integer"}},
    },
    "required": list(ORDER),
}
WORDS = {"regex": "((alpha|beta|gamma), then ){4}done", "temperature": 0}


def passes(reply):
    return 1 + reply.meta["spec_verify_ct"]


def quickest(server, *args, **kwargs):
    """Now and then a step tries a narrower tree, or none."""
    return min((generate(server, *args, **kwargs) for _ in range(3)), key=passes)


def test_a_reply_takes_few_passes_and_is_counted(server):
    names = [f"grammar_guard_draft_tokens{which}_total" for which in ("", "_accepted")]
    before = [metric(server, name) for name in names]
    params = {"json_schema": json.dumps(SCHEMA), "temperature": 0}
    reply = quickest(server, params, script(json.dumps(ORDER)), stream=True)
    assert (reply.text, reply.finish) == (json.dumps(ORDER), "stop")
    assert len(reply.ids) >= 3 * passes(reply)
    drafted, accepted = (
        metric(server, name) - was for name, was in zip(names, before, strict=True)
    )
    assert drafted >= accepted >= len(reply.ids) - passes(reply)


def test_thinking_is_drafted_from_its_own_text(server):
    parts = ["one two three four five six, " * 8, "</think>", '"shipped"']
    params = {"json_schema": json.dumps(SCHEMA["properties"]["status"]), "temperature": 0}
    reply = quickest(server, params, script(parts), require_reasoning=True)
    assert reply.text == "".join(parts) and len(reply.ids) >= 2 * passes(reply)


def test_every_width_gives_the_tokens_and_logprobs_of_plain_decoding(server, servers):
    def replies(server):
        """They end one after another, so the batch passes through every size."""
        params = [WORDS | {"max_new_tokens": 3 + index // 3} for index in range(36)]
        prompts = [f"Story {index}:" for index in range(36)]
        return server.generate(text=prompts, sampling_params=params, return_logprob=True).json()

    for ours, plain in zip(replies(server), replies(servers["overlap"]), strict=True):
        assert ours["output_ids"] == plain["output_ids"]
        found, wanted = (
            [entry[0] for entry in reply["meta_info"]["output_token_logprobs"]]
            for reply in (ours, plain)
        )
        assert found == pytest.approx(wanted, abs=1e-3)


def test_sampling_keeps_its_distribution(server):
    """Drafts favour the first letter. Each choice's own logprob says how often it should come."""
    params = {"regex": "(1[ab]){40}", "temperature": 1, "max_new_tokens": 81}
    a = 64  # Its id.

    def one(index):
        return generate(server, params, f"Run {index}:", return_logprob=True)

    replies, excess, variance = all_at_once(one, range(6)), 0, 0
    for reply in replies:
        for logprob, token, _ in reply.meta["output_token_logprobs"][1:80:2]:
            chance = math.exp(logprob) if token == a else 1 - math.exp(logprob)
            excess, variance = excess + (token == a) - chance, variance + chance * (1 - chance)
    assert abs(excess) < 4.5 * math.sqrt(variance) < 40
    assert sum(map(passes, replies)) < 6 * 50


def test_a_custom_logit_processor_sees_every_token_under_overlap(server):
    pickled = b"cguard_processors\nByLength\n."  # The class, by its name.
    params = {"regex": "[a-e]{20}", "temperature": 0, "custom_params": {}, "max_new_tokens": 20}
    reply = generate(server, params, custom_logit_processor=json.dumps({"callable": pickled.hex()}))
    assert reply.text == "abcde" * 4


def test_min_p_is_served(server):
    params = {"regex": "(1[a-z]){20}", "temperature": 1, "max_new_tokens": 41}
    greedy = generate(server, params | {"temperature": 0})
    assert generate(server, params).ids != greedy.ids
    assert generate(server, params | {"min_p": 1.0}).ids == greedy.ids


def test_steps_that_draft_nothing_give_the_tokens_of_plain_decoding(server, servers):
    """The random model's prose cannot be guessed, so most steps do not even try."""
    params = {"temperature": 0, "max_new_tokens": 120, "ignore_eos": True}
    generate(server, params, "Once:")  # What drafts gained in earlier tests takes a while to fade.
    before = metric(server, "grammar_guard_draft_seconds_count")
    ours, plain = (generate(each, params, "Once:") for each in (server, servers["overlap"]))
    assert ours.ids == plain.ids
    assert metric(server, "grammar_guard_draft_seconds_count") - before < passes(ours) / 2

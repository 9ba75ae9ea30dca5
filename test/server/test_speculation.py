"""SGLang's real speculative workers give the tokens that plain decoding gives."""

import json

import pytest

from support.client import all_at_once, assert_valid, fault_id, generate, metric
from support.configurations import CORRECTED
from support.replies import script

pytestmark = pytest.mark.server("eagle", "ngram", "grammar-tp2", *CORRECTED)

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 40}, "age": {"type": "integer"}},
    "required": ["name", "age"],
}
LOOSE = {"regex": r"( \w+){3},( \w+){3}\.( \w+){3},( \w+){9}"}
SPELT = {"regex": "(1[ab]){12}"}  # So few tokens fit that GRAMMAR drafts right for any model.
MIXED = [
    {"ignore_eos": True},
    LOOSE,
    SPELT,
    {"regex": r"[^\n]{20,90}"},
    {"regex": r"( \w+){4,}", "stop": [" "]},
    {"regex": r".+", "min_new_tokens": 9, "logit_bias": {128009: 100}},
    {"regex": r"( \w+){5,}", "stop_token_ids": [13], "logit_bias": {13: 100}},
    {"json_schema": json.dumps(PERSON)},
    {"ebnf": 'root ::= "(" item ")"\nitem ::= [a-z ]{1,30} | root'},
    {"max_new_tokens": 5},
]


def greedy(server, params, index, **body):
    params = {"temperature": 0, "max_new_tokens": 40} | params
    return generate(server, params, f"Story number {index}:", **body)


@pytest.mark.server("eagle", "ngram", "grammar-tp2", "pd-grammar", *CORRECTED)
def test_greedy_output_is_that_of_plain_decoding(server, servers):
    jobs = list(enumerate(MIXED))
    wanted = all_at_once(lambda job: greedy(servers["overlap"], job[1], job[0]), jobs)
    for _ in range(2):  # NGRAM drafts from what it has seen.
        replies = all_at_once(lambda job: greedy(server, job[1], job[0]), jobs)
        assert [(r.ids, r.text, r.finish) for r in replies] == [
            (r.ids, r.text, r.finish) for r in wanted
        ]
    # GRAMMAR drafts only where that pays for the whole batch.
    alone = [greedy(server, SPELT, MIXED.index(SPELT)) for _ in range(3)]
    assert [reply.ids for reply in alone] == [wanted[MIXED.index(SPELT)].ids] * 3
    constrained = [*replies[1:-1], *alone]
    accepted = sum(len(r.ids) - 1 - r.meta.get("spec_verify_ct", 0) for r in constrained)
    assert accepted >= 10


def test_a_wrong_mask_would_be_noticed(server, servers):
    params = SPELT if server.name == "grammar-tp2" else LOOSE

    def outputs(server, wrong):
        def one(index):
            return greedy(server, params, index, rid=fault_id("root-mask") if wrong else None).ids

        return all_at_once(one, range(6))

    wanted = outputs(servers["overlap"], wrong=False)
    assert outputs(server, wrong=False) == wanted
    assert outputs(server, wrong=True) != wanted


@pytest.mark.server("eagle")
def test_reasoning_that_ends_inside_a_draft(server, servers):
    params = {"regex": r"\d{6}", "temperature": 0}
    wanted, reply = (
        generate(s, params, "Hmm", require_reasoning=True) for s in (servers["overlap"], server)
    )
    assert_valid(reply, params, r"</think>\d{6}")
    assert reply.ids == wanted.ids
    # No draft is all digits, so the tokens that were accepted are the rest of `</think>`.
    assert len(reply.ids) - 1 - reply.meta["spec_verify_ct"] >= 2


@pytest.mark.server("eagle", *CORRECTED)
def test_the_grammar_corrects_a_head_where_that_is_turned_on(server):
    before = metric(server, "grammar_guard_draft_tokens_corrected_total")
    forced = "The quick brown fox jumps over the lazy dog, and then it runs away at once."
    params = {"regex": forced.replace(".", r"\."), "temperature": 0}
    reply = generate(server, params, script(forced))
    corrected = metric(server, "grammar_guard_draft_tokens_corrected_total") - before
    is_on = server.name in CORRECTED
    assert reply.text == forced and (corrected > 0) is is_on
    assert (len(reply.ids) >= 2 * (1 + reply.meta["spec_verify_ct"])) is is_on

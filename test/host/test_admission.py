import itertools
import json
from types import SimpleNamespace

import pytest
from sglang.srt.disaggregation.mode import DisaggregationMode
from sglang.srt.managers.scheduler import Scheduler

from grammar_guard.host import admission, waiting
from grammar_guard.request.hints import Hints
from grammar_guard.request.opening import CONTINUED_JSON

CLOSING = json.dumps({"enum": [7, "a long one"], "x-grammar-guard": {"close_in_budget": True}})


def first_bytes(req):
    mask = req.grammar.allocate_vocab_mask(300, 1, "cpu")
    req.grammar.fill_vocab_mask(mask[:, :9], 0)
    return {chr(byte) for byte in range(256) if int(mask[0, byte >> 5]) >> (byte & 31) & 1}


def test_a_new_constraint_waits_in_the_grammar_queue(host):
    req = host.new_request(regex="never seen")
    assert host.manager.process_req_with_grammar(req)
    assert req in list(host.manager.grammar_queue)


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"regex": "("}, "invalid_constraint"),
        ({"regex": r"[^\s\S]"}, "unsatisfiable"),
        ({"stop_regex": "(?t)a*"}, "stop_regex"),
    ],
)
def test_a_refusal_names_its_cause(host, params, said):
    reason = host.admit(**params).to_finish
    assert reason.status_code == 400 and said in reason.message


def test_a_constraint_that_the_client_did_not_ask_for_is_dropped_if_it_is_refused(host):
    tag = json.dumps({"format": {"type": "regex", "pattern": "("}})
    assert host.admit(structural_tag=tag).to_finish.status_code == 400
    req = host.admit(structural_tag=tag, custom_params=Hints(is_optional=True).as_params())
    assert req.to_finish is req.grammar is req.sampling_params.structural_tag is None


def test_the_mask_takes_over_min_new_tokens_in_a_copy_of_the_parameters(host):
    req = host.new_request(regex="a+", min_new_tokens=3, temperature=1e300)
    shared, params = req.sampling_params, host.admit(req).sampling_params
    assert (shared.min_new_tokens, params.min_new_tokens) == (3, 0) and params.temperature < 1e38
    assert req.grammar.guard.rules.ends.min_tokens == 3


@pytest.mark.parametrize(
    ("asked", "context", "allowed"), [(40, 99, '7"'), (2, 99, "7"), (None, 99, '7"'), (40, 4, "7")]
)
def test_a_prefill_server_closes_in_the_clients_budget(host, asked, context, allowed):
    prefill = SimpleNamespace(
        disaggregation_mode=DisaggregationMode.PREFILL,
        max_req_len=context,
        max_new_tokens_limit=None,
        _lacks_decode_peer=lambda req: False,
    )
    req = host.new_request(json_schema=CLOSING, max_new_tokens=asked)
    admission.note_token_budget(Scheduler.init_req_max_new_tokens, prefill, req)
    assert req.sampling_params.max_new_tokens == 1
    assert first_bytes(host.admit(req)) == set(allowed)


def test_a_long_beginning_is_matched_a_little_in_each_step(host):
    schema, beginning = json.dumps({"type": "array"}), json.dumps(["some words"] * 3000)[:-1]
    host.admit(json_schema=schema)
    req = host.new_request(json_schema=schema, custom_params={CONTINUED_JSON: beginning})
    assert host.manager.process_req_with_grammar(req)
    steps, spent = 1, [0]
    while not waiting.prepare(host.state, [req]):
        steps += 1
        spent.append(req.grammar.guard.waited_work)
    most = max(later - earlier for earlier, later in itertools.pairwise(spent))
    assert steps > 10 and most < 1.2 * host.state.settings.step_work
    assert {",", "]"} <= first_bytes(req) and "[" not in first_bytes(req)


def test_a_beginning_that_no_prompt_holds_is_refused(host):
    custom = {CONTINUED_JSON: "[" * (host.state.settings.max_constraint_bytes + 1)}
    assert "[limit" in host.admit(json_schema="{}", custom_params=custom).to_finish.message

"""A costly or crashing constraint costs only its own request."""

import json
import time
import uuid

import psutil
import pytest

from support.client import all_at_once, assert_valid, generate, metric, neighbour

pytestmark = pytest.mark.server("overlap", "0.5.23")
EIGHT_OS = "61393"  # The id of `oooooooo`.


def fresh(regex):
    return {"regex": f"{regex}|{uuid.uuid4().hex}", "temperature": 0}


def assert_refused_and_remembered(server, params, limit):
    with neighbour(server):
        reply = generate(server, params)
    assert reply.status == 400 and limit in reply.error, reply
    hits = metric(server, "grammar_guard_cache_hits_total")
    assert generate(server, params).error == reply.error
    assert metric(server, "grammar_guard_cache_hits_total") == hits + 1


@pytest.mark.parametrize(
    ("fault", "limit"),
    [("SEGFAULT", "stack limit"), ("MEMORY", "WORKER_MEMORY_MB"), ("SPIN", "COMPILE_SECONDS")],
)
def test_a_worker_that_dies(server, fault, limit):
    restarts = metric(server, "grammar_guard_worker_restarts_total")
    assert_refused_and_remembered(server, fresh(f"WORKER_{fault}"), limit)
    assert metric(server, "grammar_guard_worker_restarts_total") == restarts + 1


@pytest.mark.server("grammar-tp2")
@pytest.mark.parametrize(
    ("fault", "limit"),
    [
        ("SEGFAULT_ON_0", "stack limit"),
        ("SEGFAULT_ON_1", "stack limit"),
        ("MEMORY_ON_1", "WORKER_MEMORY_MB"),
        ("HANG_ON_1", "COMPILE_SECONDS"),
    ],
)
def test_a_worker_that_dies_on_one_rank(server, fault, limit):
    assert_refused_and_remembered(server, fresh(f"WORKER_{fault}"), limit)


def test_a_client_that_leaves_takes_its_compile_with_it(server):
    def workers():
        family = server.descendants()
        return {p.pid for p in family if p.is_running() and "guard::work" in name_of(p)}

    def name_of(process):
        try:
            return " ".join(process.cmdline())
        except psutil.Error:
            return ""

    before, failures = workers(), metric(server, "grammar_guard_failures_total")
    with server.generate(text="Hi", sampling_params=fresh("WORKER_HANG"), stream=True):
        params = fresh("yes")
        assert_valid(generate(server, params), params)  # It does not wait for the other.
    for _ in range(100):
        if not before <= workers():
            break
        time.sleep(0.1)
    assert not before <= workers() and server.alive()
    assert metric(server, "grammar_guard_failures_total") == failures


@pytest.mark.server("overlap", "grammar-tp2", "0.5.23")
def test_identical_constraints_compile_once(server):
    params = fresh("[a-f]{3}")
    compiles = metric(server, "grammar_guard_compile_seconds_count")
    requests = metric(server, "grammar_guard_requests_total", kind="regex")
    for reply in all_at_once(lambda _: generate(server, params), range(6)):
        assert_valid(reply, params)
    assert metric(server, "grammar_guard_compile_seconds_count") == compiles + 1
    assert metric(server, "grammar_guard_requests_total", kind="regex") == requests + 6


def test_one_batch_holds_every_engine(server):
    grammars = {
        "automaton": 'start: /[a-c]{4}/ "!"',
        "xgrammar": 'root ::= word "!"\nword[max_chars=3] ::= [a-c] word?',
        "llguidance": 'start: WORD "!"\nWORD: /[a-c]{4}/ & ~/aaaa/',
    }

    def counts():
        return [metric(server, "grammar_guard_requests_total", engine=name) for name in grammars]

    before, every = counts(), [{"ebnf": text, "temperature": 0} for text in grammars.values()]
    for reply, params in zip(all_at_once(lambda p: generate(server, p), every), every, strict=True):
        assert_valid(reply, params, "[a-c]+!")
    assert counts() == [count + 1 for count in before]
    assert metric(server, "grammar_guard_mask_seconds_count") > 0


def test_a_long_chain_of_references_is_refused(server):
    links = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(60_000)} | {"d60000": {}}
    reply = generate(server, {"json_schema": json.dumps({"$defs": links, "$ref": "#/$defs/d0"})})
    assert reply.status == 400 and "GRAMMAR_GUARD_" in reply.error


@pytest.mark.server("overlap", "grammar-tp2")
def test_masks_that_grow_dearer_end_their_own_request(server):
    grammar = 'root ::= root root root | root root | "o" root "o" | "o"'
    params = {"ebnf": grammar, "max_new_tokens": 600, "logit_bias": {EIGHT_OS: 100}}
    with neighbour(server):
        reply = generate(server, params | {"ignore_eos": True})
    assert reply.status == 400 and "match_budget" in reply.error, reply


@pytest.mark.server("pp2")
def test_a_compile_that_failed_on_a_later_stage_is_tried_again(server):
    params = fresh("WORKER_SEGFAULT_ON_1_ONCE")
    with neighbour(server):
        assert "[limit in regex]" in generate(server, params).error
        for _ in range(2):
            assert_valid(generate(server, params), params)


def test_a_schema_with_no_value_is_refused_with_its_reasons(server):
    schema = {"type": "object", "properties": {"name": {}}, "required": ["nmae"]}
    reply = generate(server, {"json_schema": json.dumps(schema | {"additionalProperties": False})})
    assert reply.status == 400 and "[unsatisfiable" in reply.error
    assert "/required/0 (did you mean" in reply.error and "/additionalProperties" in reply.error

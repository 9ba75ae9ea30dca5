"""The native store: its limits of memory and work, and the tables that it refuses."""

import random
from array import array
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from grammar_guard.errors import Cause
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard_kernel import matcher as kernel
from support.loads import AMBIGUOUS
from support.masks import allowed, guard_of
from support.schemas import BYTES, reading_of

ENGINES = Engines(BYTES, Settings())


def new_store(budget):
    kinds = [kernel.TokenKind.TEXT] * 256 + [kernel.TokenKind.END]
    return kernel.Store(BYTES.pieces, kinds, budget)


def table_of(constraint, kind="json_schema"):
    return ENGINES.plan(reading_of(constraint, kind)).table


def test_eviction_bounds_memory_and_changes_no_mask():
    small, large, rng = new_store(400_000), new_store(1 << 30), random.Random(0)
    tables = [
        table_of({"items": {"pattern": f"^[a-{chr(98 + n)}]{{2,40}}x$"}, "uniqueItems": True})
        for n in range(20)
    ]
    pairs = [[kernel.Grammar(each, table).matcher() for each in (small, large)] for table in tables]
    for _ in range(60):
        for tight, roomy in pairs:
            tokens, complete = allowed(roomy, BYTES)
            assert allowed(tight, BYTES) == (tokens, complete)
            for matcher in (tight, roomy):
                if tokens and matcher.length < 50:
                    assert matcher.accept(max(tokens - set(b"{}]tfn") or tokens))
                else:
                    matcher.rollback(min(matcher.length, 7))
        assert small.size_bytes < 800_000
        rng.shuffle(pairs)
    assert large.size_bytes > 4 * small.size_bytes


def test_a_long_item_of_a_set_takes_linear_memory():
    pieces = [*BYTES.pieces[:256], b'","a', b'","",']
    store = kernel.Store(pieces, [kernel.TokenKind.TEXT] * len(pieces), 1 << 30)
    table = table_of({"type": "array", "items": {"type": "string"}, "uniqueItems": True})
    matcher = kernel.Grammar(store, table).matcher()
    for byte in b'["' + b"a" * 5000:
        assert byte in allowed(matcher, BYTES)[0] and matcher.accept(byte)
    assert store.size_bytes < 10 << 20


def test_clearing_frees_the_states_and_loses_no_position():
    store = new_store(1 << 30)
    matcher = kernel.Grammar(store, table_of('root ::= "(" root? ")"', "ebnf")).matcher()
    assert all(map(matcher.accept, b"(" * 5000 + b")" * 4999))
    held, work = store.size_bytes, store.work_done
    store.clear()
    assert store.size_bytes < held / 20
    assert allowed(matcher, BYTES) == ({ord(")")}, False) and store.work_done - work < 100
    matcher.rollback(6000)  # Past the positions that were kept.
    assert allowed(matcher, BYTES) == (set(b"()"), False)


def test_a_dropped_grammar_gives_its_memory_back():
    store = new_store(1 << 30)
    matcher = kernel.Grammar(store, table_of('root ::= "(" root? ")"', "ebnf")).matcher()
    assert all(map(matcher.accept, b"(" * 5000))
    held = store.size_bytes
    del matcher
    store.flush()
    assert store.size_bytes < held / 100


def test_too_much_work_ends_one_request_and_no_other():
    compiled = ENGINES.compile(ENGINES.plan(reading_of(AMBIGUOUS, "ebnf")))
    patient = Settings(step_seconds=1e6, match_seconds=1e6)
    greedy, modest = (guard_of(compiled.matcher, BYTES, patient) for _ in range(2))
    for byte in random.Random(0).choices(b"ab", k=5000):
        greedy.accept(byte)
    for byte in b"bb":
        modest.accept(byte)
    ENGINES.store.flush()
    assert greedy.error.cause is Cause.MATCH_BUDGET and 10 < greedy.error_at < 5000
    assert "ambiguous" in greedy.error.detail
    assert modest.error is None and modest.answer(2) == b"bb"


def test_the_batch_calls_charge_the_budget_of_time():
    settings = Settings(step_seconds=0, match_seconds=0.001)
    engines = Engines(BYTES, settings)
    compiled = engines.compile(engines.plan(reading_of('root ::= "(" root? ")"', "ebnf")))
    guard = guard_of(compiled.matcher, BYTES, settings)
    for _ in range(100_000):
        guard.accept(ord("("))
    engines.store.flush()
    assert "GRAMMAR_GUARD_MATCH_SECONDS" in guard.error.detail


def test_many_levels_of_operators_take_linear_work():
    rules = [f'e{n} ::= e{n + 1} "{chr(65 + n)}" e{n} | e{n + 1}' for n in range(26)]
    grammar = "\n".join(["root ::= e0", *rules, 'e26 ::= "x" | "(" e0 ")"'])
    matcher = kernel.Grammar(new_store(1 << 30), table_of(grammar, "ebnf")).matcher()
    assert all(map(matcher.accept, b"(((xAx)Zx)Mx)")) and matcher.is_complete()


def test_equal_masks_share_a_row_and_only_new_rows_are_sent():
    store, rows, numbers = new_store(1 << 30), np.ones((4, 9), np.int32), np.zeros(4, np.int32)
    pool = kernel.Pool(store, rows)

    def step(*regexes):
        matchers = [kernel.Grammar(store, table_of(each, "regex")).matcher() for each in regexes]
        pool.mask_batch([matcher.handle for matcher in matchers], (), numbers)
        bits = np.unpackbits(rows[numbers[: len(regexes)]].view(np.uint8), 1, bitorder="little")
        return [bytes(np.flatnonzero(row).tolist()) for row in bits], len(pool.take_changed())

    assert step("ax", "ay", "b") == ([b"a", b"a", b"b"], 2)
    assert step("b+", "a") == ([b"b", b"a"], 0)
    assert step("c", "d", "e", "[fg]") == ([b"c", b"d", b"e", b"fg"], 4)
    assert step("a") == ([b"a"], 1)


def test_a_damaged_table_is_refused_or_harmless():
    store, rng, refused = new_store(1 << 24), random.Random(0), 0
    table = table_of({"properties": {"a": {"enum": ["x", "y", 1]}}, "additionalProperties": {}})
    for _ in range(300):
        damaged, place = bytearray(table), 4 * rng.randrange(len(table) // 4)
        damaged[place : place + 4] = array("i", [rng.choice([-1, 0, 3, 2**31 - 1])]).tobytes()
        try:
            allowed(kernel.Grammar(store, bytes(damaged)).matcher(), BYTES)
        except ValueError:
            refused += 1
    assert refused > 50
    with pytest.raises(ValueError, match="cut short"):
        kernel.Grammar(store, table[:40])


def test_a_rehearsal_builds_a_usual_replys_masks_and_changes_none():
    properties = {"id": {"type": "integer"}, "tags": {"items": {"type": "string"}, "type": "array"}}
    table = table_of({"type": "object", "properties": properties})
    grammars = [kernel.Grammar(new_store(1 << 30), table) for _ in range(2)]
    with ThreadPoolExecutor(1) as loader:
        loader.submit(grammars[0].rehearse).result()
    rehearsed, fresh = (grammar.matcher() for grammar in grammars)
    for byte in b'{"id": 7, "tags": ["x", "y"]}':
        assert allowed(rehearsed, BYTES) == allowed(fresh, BYTES)
        assert rehearsed.accept(byte) and fresh.accept(byte)
    work = [grammar.store.work_done for grammar in grammars]
    assert work[0] < work[1] / 4

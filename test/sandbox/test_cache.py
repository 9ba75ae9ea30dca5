from concurrent.futures import Future
from types import SimpleNamespace

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import Cause, GuardError
from grammar_guard.sandbox.cache import GrammarCache, merge_verdicts
from grammar_guard.sandbox.compiler import Prepared
from grammar_guard.settings import Settings

A, B, C = (Constraint("regex", text) for text in "abc")
TOO_SLOW = GuardError(Cause.LIMIT, "too slow")


def rank(**settings):
    return GrammarCache(lambda _: Future(), Settings(**settings))


def finish(cache, constraint, size=1):
    compiled = SimpleNamespace(size_bytes=size)
    cache.pending[constraint].set_result(Prepared(compiled, "xgrammar"))


def agree(*ranks):
    verdicts = merge_verdicts([cache.local_verdicts() for cache in ranks])
    return [cache.settle(verdicts) for cache in ranks]


def test_identical_constraints_compile_once_and_unwanted_ones_are_cancelled():
    cache = rank()
    assert cache.look_up(A) is cache.look_up(B) is None
    first, second = cache.pending.values()
    assert cache.look_up(A) is None and cache.pending[A] is first
    cache.keep_only({A})
    assert second.cancelled() and list(cache.pending) == [A]


def test_nothing_is_a_hit_until_every_rank_has_it():
    quick, slow = ranks = rank(), rank()
    for cache in ranks:
        cache.look_up(A)
    finish(quick, A)
    assert agree(*ranks) == [{}, {}]
    assert quick.look_up(A) is slow.look_up(A) is None
    finish(slow, A)
    agree(*ranks)
    assert all(cache.look_up(A).prepared for cache in ranks)


def test_one_ranks_failure_is_everyones_for_the_same_number_of_requests():
    ranks = rank(failure_memory=3), rank(failure_memory=3)
    for cache in ranks:
        cache.look_up(A)
    unfinished = ranks[0].pending[A]
    ranks[1].pending[A].set_exception(TOO_SLOW)
    agree(*ranks)
    assert unfinished.cancelled()
    for cache in ranks:
        assert [cache.look_up(A).refusal.detail for _ in range(3)] == ["too slow"] * 3
        assert cache.look_up(A) is None


def test_our_own_fault_is_not_held_against_a_constraint():
    cache = rank()
    cache.look_up(A)
    cache.pending[A].set_exception(RuntimeError())
    assert agree(cache)[0][A].refusal.cause is Cause.INTERNAL
    assert cache.look_up(A) is None


def test_the_least_recently_used_goes_first_and_sizes_are_agreed():
    ranks = rank(cache_mb=1), rank(cache_mb=1)
    for constraint in (A, B, A, C):
        for cache, size in zip(ranks, (400_000, 1), strict=True):
            if cache.look_up(constraint) is None:
                finish(cache, constraint, size)
        agree(*ranks)
    for cache in ranks:
        assert [cache.look_up(c) is not None for c in (A, B, C)] == [True, False, True]
        assert cache.size_bytes <= 1 << 20


def test_waiting_text_is_bounded_in_bytes_and_frees_its_room():
    cache, (first, second) = (
        rank(max_pending_mb=1),
        (Constraint("regex", c * 300_000) for c in "éü"),
    )
    assert cache.look_up(first) is None
    assert "GRAMMAR_GUARD_MAX_PENDING_MB=1" in cache.look_up(second).refusal.detail
    cache.keep_only(())
    assert cache.look_up(second) is cache.look_up(A) is None


def test_a_pinned_schema_outlives_a_flush_and_is_found_in_any_layout():
    cache, prepared = rank(cache_mb=0), object()
    cache.pin(Constraint("json_schema", '{\n  "enum": ["é", 0.1]\n}'), prepared)
    cache.clear()
    assert cache.look_up(Constraint("json_schema", r'{"enum":["\u00e9",0.1]}')).prepared is prepared
    assert cache.look_up(Constraint("json_schema", '{"enum":["é",0.10000000000000001]}')) is None
    assert cache.look_up(Constraint("regex", '{"enum":["é",0.1]}')) is None


def test_limits_refuse_at_once_by_name():
    cache = rank(max_pending=1, max_constraint_bytes=5)
    cache.look_up(A)
    busy = cache.look_up(B).refusal
    assert busy.cause.status == 429 and "GRAMMAR_GUARD_MAX_PENDING=1" in busy.detail
    assert "MAX_CONSTRAINT_BYTES" in cache.look_up(Constraint("regex", "a" * 6)).refusal.detail


def test_a_compile_that_failed_on_this_stage_alone_is_tried_again(monkeypatch):
    monkeypatch.setattr(limits, "RECOMPILE_WAIT_SECONDS", 0)
    submitted = []
    later = GrammarCache(lambda _: submitted.append(Future()) or submitted[-1], Settings())
    later.look_up(A)
    submitted[0].set_exception(TOO_SLOW)
    later.settle({1: 100})  # The first stage's verdict.
    assert later.look_up(A).failed_here and later.look_up(A).failed_here and len(submitted) == 2
    submitted[1].set_result("compiled")
    assert later.look_up(A).prepared == "compiled" and not later.pending

import numpy as np
import pytest

from grammar_guard.errors import Cause, GuardError
from grammar_guard.request.cpu_budget import MatchBudget
from grammar_guard.settings import Settings
from support.masks import guard_of


def after(world, guard, *pieces):
    for token in world.ids(*pieces):
        guard.accept(token)
    mask = np.zeros((1, 1), np.int32)
    guard.fill(mask, 0)
    return world.names(mask[0])


def test_the_end_is_offered_only_where_the_text_is_complete(world):
    guard = world.guard("abc?")
    assert after(world, guard) == {"a", "ab"}
    assert after(world, guard, "ab") == {"c", "<e>"}
    guard.accept(world.end)
    assert (guard.end, guard.error) == (1, None)


@pytest.mark.parametrize("rules", [{"min_tokens": 9}, {"ignore_eos": True}])
def test_a_postponed_end_comes_when_nothing_else_can(world, rules):
    guard = world.guard("ac?", **rules)
    assert after(world, guard, "a") == {"c"}
    assert after(world, guard, "c") == {"<e>"}


def test_a_stop_id_is_text_until_the_text_is_complete(world):
    guard = world.guard("a,b+", stop_ids=world.ids(","))
    assert after(world, guard, "a", ",", "b") == {"b", ",", "<e>"}
    guard.accept(*world.ids(","))
    assert (guard.end, guard.end_is_text) == (3, False)


def test_a_kept_stop_id_has_to_belong_to_the_text(world):
    guard = world.guard("a(b,)?", stop_ids=world.ids(","), keep_stop=True)
    assert after(world, guard, "a") == {"b", "<e>"}
    for token in world.ids("b", ","):
        guard.accept(token)
    assert (guard.end, guard.end_is_text) == (2, True)


def test_an_end_token_may_close_a_grammar_that_spells_it(world):
    guard = world.guard('root ::= "a<e>" | "b<e>c"', spelled=frozenset([world.end]))
    assert after(world, guard, "b") == {"<"}
    guard.rollback(1)
    assert after(world, guard, "a") == {"<", "<e>"}
    guard.accept(world.end)
    assert guard.end_is_text
    guard.rollback(2)
    assert after(world, guard) == {"a", "b"}


@pytest.mark.parametrize("token", [2, 12, 13, -1, 10**9])
def test_an_illegal_token_is_recorded_and_not_raised(world, token):
    guard = world.guard("ab")
    guard.accept(0)
    guard.accept(token)
    world.engines.store.flush()
    assert (guard.error.cause, guard.error_at, guard.end) == (Cause.REJECTED_TOKEN, 1, None)


def test_looking_for_an_answer_moves_nothing(world):
    guard = world.guard("a(bc)*")
    before = after(world, guard, "ab", "c", "b")
    assert guard.answer(0, world.ids("a")) == b"a"
    assert guard.answer(1) is None
    assert guard.answer(2) == b"abc"
    assert after(world, guard) == before


class Panic(BaseException):
    """As pyo3 raises."""


@pytest.mark.parametrize("error", [RuntimeError("/src/secret.cc: the grammar"), Panic()])
def test_any_failure_is_kept_without_its_text(world, error):
    def fail():
        raise error

    guard = guard_of(fail, world.vocab, world.settings)
    after(world, guard, "a")
    guard.rollback(1)
    assert guard.error.cause is Cause.INTERNAL and "secret" not in guard.error.detail


def test_the_budget_forgives_a_spike_but_not_a_habit():
    budget = MatchBudget(Settings(step_seconds=1, match_seconds=10))
    for seconds in [8, *[0] * 1000, 8, *[0] * 1000, 5, 5]:
        budget.charge(seconds, 1)
    with pytest.raises(GuardError, match="GRAMMAR_GUARD_MATCH_SECONDS"):
        budget.charge(5, 1)

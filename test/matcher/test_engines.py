"""Which engine serves what, and how llguidance's limits come out."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from llguidance import LLParserLimits

from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import Engines, llg
from grammar_guard.matcher.plan import Plan
from grammar_guard.settings import Settings
from support.masks import allowed
from support.schemas import BYTES, reading_of

PERSON = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "type": "object"}


@pytest.fixture(scope="module")
def engines():
    return Engines(BYTES, Settings())


def by_llguidance(rule):
    """Its compiled grammar, and a function that opens a matcher."""
    compiled = llg.LLGuidance(BYTES).compile(Plan("llguidance", f"start: {rule}"))
    store = Engines(BYTES, Settings()).store
    return compiled, lambda: store.engine_matcher(compiled())


@pytest.mark.parametrize(
    "kind, value, engine",
    [
        ("regex", "yes|no", "xgrammar"),
        ("json_schema", PERSON, "xgrammar"),
        ("ebnf", 'root ::= "(" root* ")"', "xgrammar"),
        ("regex", "(?=.*a)(?=.*b).{2,900}", "automaton"),
        ("json_schema", PERSON | {"x-grammar-guard": {"close_in_budget": True}}, "automaton"),
    ],
)
def test_the_setting_gives_xgrammar_all_that_it_can_express(engines, kind, value, engine):
    reading = reading_of(value, kind, engine="xgrammar")
    assert engines.plan(reading).engine == "automaton"
    assert Engines(BYTES, Settings(engine="xgrammar")).plan(reading).engine == engine


def test_a_plan_does_not_depend_on_what_came_before(engines):
    plan = engines.plan(reading_of(PERSON))
    fresh = Engines(BYTES, Settings()).plan(reading_of(json.dumps(PERSON)))
    assert pickle.loads(pickle.dumps(plan)) == fresh


def test_threads_compile_at_once(engines):
    plans = [engines.plan(reading_of(f"{n % 10}.{{0,200}}", "regex")) for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        matchers = [compiled.matcher() for compiled in pool.map(engines.compile, plans)]
    assert [allowed(each, BYTES)[0] for each in matchers] == [{48 + n % 10} for n in range(20)]


def test_a_worn_out_lexer_fails_nobody(monkeypatch):
    monkeypatch.setattr(llg, "_LIMITS", LLParserLimits(max_lexer_states=60))
    compiled, new_matcher = by_llguidance("/(a{0,40}|b{0,40}|c{0,40})[d-z]{90}/")
    first_lexer = compiled.start
    bystander = new_matcher()
    assert bystander.accept(ord("a"))
    for letter in b"abc":
        matcher = new_matcher()
        for _ in range(30):
            assert letter in allowed(matcher, BYTES)[0]
            assert matcher.accept(letter)
    assert compiled.start is not first_lexer
    assert bystander.accept(ord("a")) and not bystander.accept(ord("b"))


def test_passing_a_limit_of_llguidance_is_an_error_and_not_an_end(monkeypatch):
    monkeypatch.setattr(llg, "_LIMITS", LLParserLimits(max_lexer_states=20))
    _, new_matcher = by_llguidance("/[a-z]{0,200}/")
    matcher = new_matcher()
    with pytest.raises(GuardError) as failure:
        for _ in range(100):
            assert ord("a") in allowed(matcher, BYTES)[0]
            assert matcher.accept(ord("a"))
    assert failure.value.cause is Cause.MATCH_BUDGET
    assert ord("a") in allowed(new_matcher(), BYTES)[0]

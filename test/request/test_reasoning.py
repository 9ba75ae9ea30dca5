"""Where the thinking ends and the constraint begins, on a toy vocabulary."""

import random

import pytest
from sglang.srt.constrained.reasoner_grammar_backend import (
    ErgoReasonerGrammarObject,
    ReasonerGrammarObject,
)

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.host.grammar import PendingGrammar
from grammar_guard.host.thinking import thinking_rules
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.vocabularies import toy

PIECES = ("<", "/", "t", "c", ">", "a", "b", "\n", "</", ">\n", ">a", ">b", "b</t>")
VOCAB = toy(PIECES, control=["<t>"])


def ids(*pieces):
    return [VOCAB.pieces.index(piece.encode()) for piece in pieces]


@pytest.fixture(scope="module", params=["automaton", "xgrammar"])
def matcher_after(request):
    engines = Engines(VOCAB, Settings(engine=request.param))

    def open_matcher(*pieces, regex="ab?", kind=ReasonerGrammarObject, in_grammar=False, **options):
        """Thinking ends with `</t>`, or before `<c>`."""
        constraint = Constraint("regex", regex)
        plan = engines.plan(read(constraint, JsonStyle(), Settings()))
        reasoner = kind(PendingGrammar(constraint), ids("</", "t", ">"), **options)
        reasoner.maybe_init_reasoning(True)
        if in_grammar:
            reasoner.set_reasoning_in_grammar()
        matcher = engines.compile(plan).matcher()
        matcher.think_first(thinking_rules(reasoner, tuple(ids("<", "c", ">")), VOCAB))
        assert all(matcher.accept(token) for token in ids(*pieces))
        return matcher

    return open_matcher


def answer(matcher, *more):
    return matcher.answer(matcher.length, ids(*more))


def next_pieces(matcher):
    return {VOCAB.pieces[t].decode() for t in allowed(matcher, VOCAB)[0] if t < VOCAB.size}


@pytest.mark.parametrize(
    "spelling", [("</", "t", ">"), ("<", "/", "t", ">"), ("<", "</", "t", ">\n"), ("b</t>",)]
)
def test_any_spelling_ends_the_thinking(matcher_after, spelling):
    matcher = matcher_after("b", *spelling)
    assert next_pieces(matcher) == {"a"} and answer(matcher, "a") == b"a"


def test_what_follows_the_marker_in_its_token_has_to_start_the_answer(matcher_after):
    matcher = matcher_after("</", "t")
    assert {">a", ">b"} & next_pieces(matcher) == {">a"} and not matcher.accept(*ids(">b"))
    assert matcher.accept(*ids(">a")) and matcher.is_complete() and answer(matcher) == b"a"


def test_a_tool_marker_ends_the_thinking_only_where_the_answer_may_start_with_it(matcher_after):
    assert not {">", ">a", ">\n"} & next_pieces(matcher_after("<", "c"))
    matcher = matcher_after("b", "<", "c", ">", regex="<c>a")
    assert next_pieces(matcher) == {"a"} and answer(matcher, "a") == b"<c>a"


def test_a_model_that_opens_its_own_thinking_may_skip_it(matcher_after):
    (opener,) = ids("<t>")
    assert next_pieces(matcher_after(think_start_id=opener)) == {"a", "<t>"}
    assert matcher_after("a", think_start_id=opener).is_complete()
    assert "b" in next_pieces(matcher_after("<t>", think_start_id=opener))


def test_the_thinking_budget_forces_the_rest_of_the_end_marker(matcher_after):
    strict = {
        "enable_token_filter": True,
        "max_think_tokens": 2,
        "think_excluded_token_ids": ids("c"),
    }
    assert {"a", "c"} & next_pieces(matcher_after("a", **strict)) == {"a"}
    assert next_pieces(matcher_after("a", "b", **strict)) == {"</"}
    assert next_pieces(matcher_after("a", "</", **strict)) == {"t"}
    assert next_pieces(matcher_after("a", "b", "</", "t", ">", **strict)) == {"a"}


def test_a_grammar_that_describes_the_thinking_is_only_narrowed_by_the_budget(matcher_after):
    strict = {"enable_token_filter": True, "max_think_tokens": 2, "in_grammar": True}
    assert next_pieces(matcher_after("a", regex="a*</t>b", **strict)) == {"a", "<", "</"}
    assert next_pieces(matcher_after("a", "a", regex="a*</t>b", **strict)) == {"</"}
    matcher = matcher_after("a", "a", "</", "t", ">", "b", regex="a*</t>b", **strict)
    assert answer(matcher) == b"aa</t>b"


def test_ergo_may_think_again_until_its_answer_begins(matcher_after):
    ergo = {"kind": ErgoReasonerGrammarObject, "think_open_id": ids("<t>")[0]}
    thought = ("b", "</", "t", ">")
    assert next_pieces(matcher_after(*thought, **ergo)) == {"a", "<t>"}
    assert next_pieces(matcher_after(*thought, "a", **ergo)) == {"b"}
    assert answer(matcher_after(*thought, "<t>", *thought, "a", **ergo)) == b"a"


def test_a_rollback_leaves_what_the_shorter_text_would(matcher_after):
    rng, matcher, taken, ended = random.Random(0), matcher_after(regex="a[ab]*|<c>b*"), [], 0
    for _ in range(600):
        if taken and (len(taken) > 8 or rng.random() < 0.15):
            count = rng.randint(1, len(taken))
            matcher.rollback(count)
            del taken[-count:]
        else:
            taken.append(rng.choice(sorted(next_pieces(matcher))))
            assert matcher.accept(*ids(taken[-1]))
        fresh = matcher_after(*taken, regex="a[ab]*|<c>b*")
        assert (next_pieces(matcher), answer(matcher)) == (next_pieces(fresh), answer(fresh)), taken
        ended += "<" not in next_pieces(matcher)
    assert ended > 50

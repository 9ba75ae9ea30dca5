"""Where the thinking ends and the constraint begins, on a toy vocabulary."""

import random

import pytest
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.host.reasoning import Answer, reasoning_matcher, set_token_filter
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.vocabularies import toy

PIECES = ("<", "/", "t", "c", ">", "a", "b", "\n", "</", ">\n", ">a", ">b", "b</t>")
VOCAB = toy(PIECES, control=["<t>"])
ENGINES = Engines(VOCAB, Settings())


def ids(*pieces):
    return [VOCAB.pieces.index(piece.encode()) for piece in pieces]


def matcher_after(*pieces, regex="ab?", **options):
    """Thinking ends with `</t>`, or before `<c>`."""
    constraint = Constraint("regex", regex)
    compiled = ENGINES.compile(ENGINES.plan(read(constraint, JsonStyle(), Settings())))
    answer = Answer(constraint).bind(compiled)
    wrap = ReasonerGrammarObject(
        answer, ids("</", "t", ">"), token_filter_fn=set_token_filter, **options
    )
    wrap.maybe_init_reasoning(True)
    wrap.tool_start = "<c>"
    matcher = reasoning_matcher(wrap, VOCAB, VOCAB.end_ids)
    assert all(matcher.accept(token) for token in ids(*pieces))
    return matcher


def next_pieces(matcher):
    return {VOCAB.pieces[t].decode() for t in allowed(matcher, VOCAB)[0] if t < VOCAB.size}


@pytest.mark.parametrize(
    "spelling", [("</", "t", ">"), ("<", "/", "t", ">"), ("<", "</", "t", ">\n"), ("b</t>",)]
)
def test_any_spelling_ends_the_thinking(spelling):
    matcher = matcher_after("b", *spelling)
    assert next_pieces(matcher) == {"a"} and matcher.answer == []


def test_what_follows_the_marker_in_its_token_has_to_start_the_answer():
    matcher = matcher_after("</", "t")
    assert {">a", ">b"} & next_pieces(matcher) == {">a"} and not matcher.accept(*ids(">b"))
    assert matcher.accept(*ids(">a")) and matcher.is_complete() and matcher.answer == ids("a")


def test_a_tool_marker_ends_the_thinking_only_where_the_answer_may_start_with_it():
    assert not {">", ">a", ">\n"} & next_pieces(matcher_after("<", "c"))
    matcher = matcher_after("b", "<", "c", ">", regex="<c>a")
    assert next_pieces(matcher) == {"a"} and matcher.answer == ids("<", "c", ">")


def test_a_model_that_opens_its_own_thinking_may_skip_it():
    (opener,) = ids("<t>")
    assert next_pieces(matcher_after(think_start_id=opener)) == {"a", "<t>"}
    assert matcher_after("a", think_start_id=opener).is_complete()
    assert "b" in next_pieces(matcher_after("<t>", think_start_id=opener))


def test_a_rollback_leaves_what_the_shorter_text_would():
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
        assert (next_pieces(matcher), matcher.answer) == (next_pieces(fresh), fresh.answer), taken
        ended += matcher.thinking_is_over
    assert ended > 50

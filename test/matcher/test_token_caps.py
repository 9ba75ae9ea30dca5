"""`max_tokens` on a part of a grammar, with xgrammar as the oracle."""

import random

import pytest

from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.schemas import reading_of
from support.vocabularies import toy

VOCAB = toy([*"ab!<>,0", "ab", "aa", "a!", "<a", "!0", ">,", "b>", ",<"])
OURS, THEIRS = (Engines(VOCAB, Settings(engine=name)) for name in ("automaton", "xgrammar"))
GRAMMARS = [
    'root ::= text "!" "0"\ntext[max_tokens=3] ::= [ab]*',
    'root ::= "<" text ">" ("," root)?\ntext[max_tokens=2] ::= [ab]+',
    'root ::= "<" text ">"\ntext[max_tokens=2] ::= [ab]* "!"',
    'root ::= (one | two) "!"\none[max_tokens=1] ::= "a"+\ntwo[max_tokens=4] ::= [ab]+',
    'root ::= all "0"\nall[max_tokens=6] ::= word ("," word)*\nword[max_tokens=2] ::= [ab]+',
    'root ::= "<" list ">"\nlist[max_tokens=4] ::= ("a" | "<" list ">")*',
    "root ::= text\ntext[max_tokens=3] ::= [ab]*",
]


def matcher_of(engines, grammar):
    plan = engines.plan(reading_of(grammar, "ebnf"))
    assert plan.engine == ("automaton" if engines is OURS else "xgrammar")
    return engines.compile(plan).matcher()


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_masks_are_those_of_xgrammar(grammar):
    rng = random.Random(0)
    for _ in range(60):
        pair, text = [matcher_of(engines, grammar) for engines in (OURS, THEIRS)], []
        for _ in range(14):
            (tokens, is_complete), theirs = (allowed(matcher, VOCAB) for matcher in pair)
            assert (tokens, is_complete) == theirs, b"|".join(text)
            if not tokens:
                break
            token = rng.choice(sorted(tokens))
            text.append(VOCAB.pieces[token])
            assert all(matcher.accept(token) for matcher in pair)


def test_a_long_capped_part_makes_no_new_states():
    matcher = matcher_of(OURS, 'root ::= text "!"\ntext[max_tokens=5000] ::= [ab]*')
    assert matcher.accept_all([0] * 10) == 10
    size = OURS.store.size_bytes
    assert matcher.accept_all([0] * 6000) == 4990 and OURS.store.size_bytes <= size + 4096
    assert allowed(matcher, VOCAB) == ({2}, False)


def test_a_cap_holds_inside_a_part_that_cannot_keep_its_own():
    """xgrammar drops both there."""
    rules = ["root ::= all", 'all[max_tokens=1] ::= word ","', 'word[max_tokens=3] ::= "a"+']
    matcher = matcher_of(OURS, "\n".join(rules))
    assert matcher.accept_all([0] * 9) == 3

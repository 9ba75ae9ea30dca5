"""A token costs the same at any length, and neither eviction nor slicing changes a mask."""

import json
import random

import pytest

from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard_kernel.matcher import Activity, TooMuchWork
from support.client import cases
from support.loads import AMBIGUOUS, ANY_ORDER, EXPRESSION, KEYS
from support.masks import allowed
from support.schemas import reading_of
from support.vocabularies import load, toy, vocabulary

WORDS = [
    "aa",
    "ab",
    " ab",
    "aaaaaaaa",
    'a"',
    '","',
    '",',
    '":',
    '{"',
    '"]',
    '],"',
    "10",
    "1,",
    "a!",
]
VOCAB = toy([*(bytes([byte]) for byte in range(256)), *WORDS])
STRING = {"type": "string"}
CASES = {case["id"]: case for case in cases("steps")}


def matcher_of(constraint, kind="json_schema", vocab=VOCAB, **settings):
    engines = Engines(vocab, Settings(**settings))
    return engines.compile(engines.plan(reading_of(constraint, kind))).matcher()


@pytest.mark.parametrize(
    ("kind", "constraint", "start", "text"),
    [
        ("json_schema", STRING | {"maxLength": 900_000}, '"', "aaaaaaaa ab"),
        ("json_schema", STRING | {"minLength": 90_000, "maxLength": 99_000}, '"', "aaaaaaaa ab"),
        ("json_schema", STRING | {"maxLength": 90_000, "pattern": "^[a-z ]+$"}, '"', "aa ab"),
        ("json_schema", STRING | {"maxLength": 90_000, "pattern": "end"}, '"', "aa en"),
        ("regex", r"Say: [a-z ]{1,99999}\.", "Say: ", "aa ab"),
        ("ebnf", EXPRESSION, "1", "+(2*3)*4"),
    ],
    ids=str,
)
def test_a_long_reply_takes_no_more_memory_or_work(kind, constraint, start, text):
    matcher = matcher_of(constraint, kind)
    store, sizes, work = matcher.store, [], []
    assert all(map(matcher.accept, start.encode()))
    for _ in range(3):
        before = store.work_done
        for token in VOCAB.spell(text.encode()) * 200:
            assert token in allowed(matcher, VOCAB)[0] and matcher.accept(token)
        sizes.append(store.size_bytes)
        work.append(store.work_done - before)
    assert sizes[2] == sizes[1] and work[2] == work[1]


@pytest.mark.parametrize(
    "regex",
    [
        "[ab]{0,70}",
        "[ab]{55}!",
        "x[ab ]{30,64}!",
        "(a|aa|ab){25,40}",
        "( ?[ab]+){0,30}!",
        "(?=.*b{12})[ab]{0,90}",
        "(?=(aaa)*$)a{40,80}",
        "[ab]{0,40},[ab]{0,40}",
        "([ab]{0,30}!)*",
    ],
)
def test_a_banked_count_is_exact(regex):
    """Beside the same grammar under a vocabulary with so long a token that nothing is banked."""
    unbanked = toy([*VOCAB.pieces[:-1], "z" * 500])
    for seed in range(4):
        rng, text = random.Random(seed), b""
        matcher, other = matcher_of(regex, "regex"), matcher_of(regex, "regex", unbanked)
        for _ in range(120):
            tokens, is_complete = allowed(matcher, VOCAB)
            assert (tokens, is_complete) == allowed(other, unbanked), text
            if not tokens:
                break
            token = rng.choice(sorted({t for t in tokens if b"!" not in VOCAB.pieces[t]} or tokens))
            assert matcher.accept(token) and other.accept(token)
            text += VOCAB.pieces[token]


@pytest.mark.parametrize(
    "schema",
    [
        *(case["json_schema"] for name, case in CASES.items() if name.startswith("close")),
        ANY_ORDER,
        {"items": STRING | {"maxLength": 50, "pattern": "^(ab| )+$"}, "uniqueItems": True},
        {"anyOf": [STRING | {"maxLength": n} for n in range(30, 70)]},
    ],
    ids=lambda schema: json.dumps(schema)[:60],
)
def test_a_mask_does_not_depend_on_the_stores_history(schema):
    schema = {"x-grammar-guard": {"close_in_budget": True}} | schema
    calm, harried, unstored = (
        matcher_of(schema),
        matcher_of(schema),
        matcher_of(schema, mask_cache_mb=0),
    )
    rng, matchers = random.Random(0), (calm, harried, unstored)
    for spare in (2, 9, 30):
        budget = calm.need() + spare
        for matcher in matchers:
            matcher.set_budget(budget)
        for _ in range(min(budget, 60)):
            harried.store.clear()
            while harried.prepare(300):
                pass
            masks = [(allowed(matcher, VOCAB), matcher.need()) for matcher in matchers]
            assert masks[0] == masks[1] == masks[2]
            if not (tokens := sorted(masks[0][0][0])):
                break
            token = rng.choice([t for t in tokens if t > 255 or chr(t) in '"{}[],:01a'] or tokens)
            assert all(matcher.accept(token) for matcher in matchers)
        for matcher in matchers:
            matcher.rollback(matcher.length)


def test_the_reported_tie_is_settled_alike_after_an_eviction():
    vocab = vocabulary("llama3")
    matcher = matcher_of(CASES["close-need-changes-after-eviction"]["json_schema"], vocab=vocab)
    assert all(map(matcher.accept, vocab.spell(b'{"a":[1') + vocab.spell(b'],"')))
    need = matcher.need()
    matcher.store.clear()
    assert matcher.need() == need < 5


@pytest.mark.parametrize(
    ("schema", "shortest"),
    [
        (ANY_ORDER, dict.fromkeys(sorted(KEYS), "")),
        (CASES["close-string-set-30"]["json_schema"], ["", *"abcdefghijklmnopqrstuvwxyzABC"]),
        (CASES["close-integer-set-8"]["json_schema"], list(range(8))),
    ],
    ids=["keys", "strings", "integers"],
)
def test_a_budget_that_a_shortest_reply_fits_is_enough(schema, shortest):
    tokens = load("llama3").encode(json.dumps(shortest, separators=",:"), add_special_tokens=False)
    assert matcher_of(schema, vocab=vocabulary("llama3")).need() <= len(tokens)


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_the_cases_texts(case):
    for text in (*case["accept"], *case["reject"]):
        matcher = matcher_of(case["json_schema"])
        is_taken = all(t in allowed(matcher, VOCAB)[0] and matcher.accept(t) for t in text.encode())
        assert (is_taken and matcher.is_complete()) is (text in case["accept"])


def test_evictions_fail_no_request_that_a_calm_store_serves():
    matcher = matcher_of('root ::= "a" | root "+" root "!"? | "(" root ")"', "ebnf")
    for index, byte in enumerate(b"a+" * 400):
        if index % 200 == 199:
            matcher.store.clear()
        assert byte in allowed(matcher, VOCAB)[0] and matcher.accept(byte)


def test_too_much_work_says_what_it_went_into():
    matcher = matcher_of(AMBIGUOUS, "ebnf")
    with pytest.raises(TooMuchWork) as raised:
        all(map(matcher.accept, random.Random(0).choices(b"ab", k=5000)))
    assert raised.value.activity is Activity.MERGING_PARSES

"""Masks over a real vocabulary, where the automaton takes slices and stored lexemes."""

import functools
import random

import numpy as np
import pytest

from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.client import cases
from support.schemas import reading_of
from support.vocabularies import load, vocabulary

STRING = {"type": "string"}
RECORD = {
    "type": "object",
    "properties": {
        "name": STRING | {"minLength": 2, "maxLength": 9},
        "nick": STRING,
        "kind": {"enum": ["cat", "category", "dog", 3, None]},
        "seen": {"type": "array", "items": {"type": ["number", "boolean"]}},
    },
    "required": ["name"],
}
DOCUMENT = (
    '{\n  "name": "Zoë Ng",\n  "nick": "\\"привет\\" 你好", "kind":"cat", "seen": [1.5, true]}'
)
FOR_XGRAMMAR = [
    ("json_schema", RECORD, DOCUMENT),
    ("regex", r"[A-Z][a-z]{1,6}( [a-z]+){0,2}\.", "Hello big world."),
    ("regex", r"[^\n]{3,7}\n[а-я ]+", "it is\nпривет мир"),
    ("ebnf", 'root ::= root "+" term | term\nterm ::= [a-z]+ | "(" root ")"', "ab+(cd+the)"),
    ("ebnf", 'root ::= [^<] root | "<" [^/] root | "</end>"', "so <b> it goes</end>"),
]
SET = {"type": "array", "items": STRING, "uniqueItems": True}
OPEN = RECORD | {"x-grammar-guard": {"undeclared_keys": True, "key_order": "loose"}}
BEYOND_XGRAMMAR = [
    ("json_schema", SET, '["red", "", "reds", "re\\u0064dish"]'),
    ("json_schema", SET | {"items": {"type": "integer"}}, "[1, 12, 123]"),
    ("json_schema", OPEN, '{"nick": "x", "names": 1, "na": {}, "name": "Bo"}'),
    ("json_schema", STRING | {"pattern": r"^\w+@\w+\.com$", "maxLength": 14}, '"joe@shops.com"'),
    ("regex", r"(\w+\s?){3}", "one two é"),
    (
        "json_schema",
        STRING | {"x-grammar-guard": {"excludes": ["refund", "é!"]}},
        '"a ref\\u0075n é"',
    ),
]


@functools.cache
def engines(name, **settings):
    return Engines(vocabulary(name), Settings(**settings))


def masks_along(served, reading, tokens):
    """Yields the matcher and its mask, before each token and after the last."""
    matcher = served.compile(served.plan(reading)).matcher()
    mask = np.empty((1, served.store.words), np.int32)
    for token in [*tokens, None]:
        complete = matcher.fill(mask, 0)
        yield matcher, np.unpackbits(mask.view(np.uint8), bitorder="little"), complete
        assert token is None or matcher.accept(token)
    assert complete


def encode(name, text):
    return load(name).encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", ["llama3", "smollm2"])
@pytest.mark.parametrize("kind, constraint, text", FOR_XGRAMMAR)
def test_masks_equal_xgrammars_bit_for_bit(name, kind, constraint, text):
    reading, tokens = reading_of(constraint, kind, engine="xgrammar"), encode(name, text)
    oracle = engines(name, engine="xgrammar")
    assert oracle.plan(reading).engine == "xgrammar"
    walks = (masks_along(each, reading, tokens) for each in (engines(name), oracle))
    for (_, ours, complete), (_, theirs, expected) in zip(*walks, strict=True):
        assert np.array_equal(ours, theirs) and complete == expected


@pytest.mark.parametrize("kind, constraint, text", BEYOND_XGRAMMAR)
def test_a_mask_holds_just_the_tokens_that_are_accepted(kind, constraint, text):
    rng, vocab = random.Random(0), vocabulary("llama3")
    reading, tokens = reading_of(constraint, kind), encode("llama3", text)
    quoted = [token for token, piece in enumerate(vocab.pieces) if b'"' in piece]
    stored, direct = engines("llama3"), engines("llama3", mask_cache_mb=0)
    walks = (masks_along(each, reading, tokens) for each in (stored, direct))
    for (matcher, bits, _), (_, unstored, _) in zip(*walks, strict=True):
        assert np.array_equal(bits, unstored)
        for token in [*quoted, *range(256), *rng.sample(range(vocab.size), 500)]:
            assert matcher.accept(token) == bits[token], vocab.pieces[token]
            matcher.rollback(int(bits[token]))


@pytest.mark.parametrize("case", cases("dear-masks"), ids=lambda case: case["id"])
def test_dear_constraints_stay_within_the_limit_of_work(case):
    kind = "regex" if "regex" in case else "json_schema"
    reading = reading_of(case[kind], kind)
    assert not reading.deferred
    for text in case["accept"]:
        tokens = encode("llama3", text)
        walk = masks_along(engines("llama3"), reading, tokens)
        assert all(bits[token] for token, (_, bits, _) in zip(tokens, walk, strict=False))
    for text in case["reject"]:
        matcher = engines("llama3").compile(engines("llama3").plan(reading)).matcher()
        assert not (all(map(matcher.accept, encode("llama3", text))) and matcher.is_complete())

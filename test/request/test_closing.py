"""`close_in_budget`: whatever the model picks, the reply is complete in time."""

import json
import random
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from grammar_guard.errors import Cause
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard_kernel.matcher import Pool
from support.masks import allowed, guard_of
from support.schemas import reading_of
from support.vocabularies import toy, vocabulary

STRING, WORDS = (
    {"type": "string"},
    ['{"', '":', '",', '"}', '","', '"]', "name", "true", "000", "aa", "  ", "[["],
)
VOCAB = toy([*(bytes([byte]) for byte in range(256)), *WORDS])
ENGINES = Engines(VOCAB, Settings())
PERSON = {
    "type": "object",
    "properties": {
        "name": STRING | {"minLength": 3},
        "ok": {"type": "boolean"},
        "n": {"$ref": "#"},
    },
    "required": ["name"],
}
SCHEMAS = [
    PERSON,
    PERSON | {"x-grammar-guard": {"key_order": "any", "undeclared_keys": True}, "minProperties": 3},
    {
        "type": "array",
        "items": PERSON | {"properties": {"name": {"format": "date"}}},
        "minItems": 1,
    },
    {"type": "array", "items": STRING, "uniqueItems": True, "minItems": 4},
    {
        "type": "array",
        "items": {"enum": ["a", "bbbbbb", "cc", 1]},
        "uniqueItems": True,
        "minItems": 3,
    },
    {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 12},
    STRING | {"pattern": r"^\w+@\w+\.(com|org)$", "minLength": 12, "maxLength": 20},
    {"type": "array", "items": STRING, "uniqueItems": True},
    {},
    {"type": "array", "items": {"type": "number"}, "uniqueItems": True, "minItems": 3},
    {
        "type": "array",
        "items": STRING | {"pattern": "^[ab]{1,2}$"},
        "uniqueItems": True,
        "minItems": 6,
    },
    {
        "items": {
            "items": {"type": "integer"},
            "uniqueItems": True,
            "minItems": 3,
            "type": "array",
        },
        "minItems": 2,
        "type": "array",
    },
    {"type": "object", "properties": {"b": {"type": "array", "minItems": 100_000}, "a": STRING}},
    {
        "type": "object",
        "properties": {
            f"name{n}": (STRING, {"type": "boolean"}, PERSON["properties"]["name"])[n % 3]
            for n in range(12)
        },
        "required": [f"name{n}" for n in range(9)],
        "x-grammar-guard": {"key_order": "any", "undeclared_keys": True},
    },
    {
        "type": "object",
        "properties": {f"name{9 - n}": (STRING, {"type": "boolean"})[n % 2] for n in range(10)},
        "required": ["name9", "name4", "name1"],
        "x-grammar-guard": {"key_order": "loose"},
    },
]
OTHERS = [
    ("regex", r"(?=.*fox)(?=.*dog).{5,60}"),
    ("regex", r"(\w+\s?){5}\."),
    ("ebnf", 'root ::= root "+" term ";" | term\nterm ::= [a-z]+ | "[" root "]]"'),
]


def compile_closing(constraint, kind="json_schema", engines=ENGINES):
    reading = replace(reading_of(constraint, kind), close_in_budget=True)
    return engines.compile(engines.plan(reading))


def walk(compiled, budget, rng, vocab=VOCAB):
    """A reply that never ends of its own accord. It checks each mask against the whole one."""
    matcher, free, text, narrowed = compiled.matcher(), compiled.matcher(), b"", False
    matcher.set_budget(budget)
    for length in range(budget):
        (tokens, complete), (every, _) = allowed(matcher, vocab), allowed(free, vocab)
        assert tokens <= every and (tokens or complete), text
        narrowed |= tokens != every
        assert matcher.was_narrowed(length + 1) == narrowed
        if not tokens:
            break
        plain = [token for token in tokens if token < 128 or token > 255]
        token = rng.choice(sorted(plain if plain and rng.random() < 0.9 else tokens))
        assert matcher.accept(token) and free.accept(token)
        text += vocab.pieces[token]
    assert matcher.is_complete(), text
    return text.decode()


@pytest.mark.parametrize("schema", SCHEMAS)
def test_random_walks_end_in_time_with_a_valid_value(schema):
    compiled, rng = compile_closing(schema), random.Random(0)
    for spare in [0, 1, 2, 3, 5, 8, 13, 21, 34, 55] * 2:
        budget = compiled.matcher().need() + spare
        jsonschema.validate(json.loads(walk(compiled, budget, rng)), schema)


@pytest.mark.parametrize("kind, constraint", OTHERS)
def test_other_constraints_close_too(kind, constraint):
    compiled, rng = compile_closing(constraint, kind), random.Random(0)
    for spare in range(20):
        walk(compiled, compiled.matcher().need() + spare, rng)


def test_a_real_vocabulary_closes_in_tokens_and_not_in_bytes():
    vocab = vocabulary("smollm2")
    schema = {"properties": {"description": STRING, "total": STRING}, "type": "object"}
    schema["required"] = list(schema["properties"])
    compiled = compile_closing(schema, engines=Engines(vocab, Settings()))
    assert compiled.matcher().need() < 10
    for budget in (10, 14):
        jsonschema.validate(json.loads(walk(compiled, budget, random.Random(0), vocab)), schema)


def test_a_mask_keeps_every_token_that_leaves_time():
    matcher = compile_closing("a{1,9}bc", "regex").matcher()
    matcher.set_budget(4)
    assert matcher.accept(ord("a"))
    assert allowed(matcher, VOCAB)[0] == {ord("a"), ord("b"), 256 + WORDS.index("aa")}
    assert matcher.accept(ord("a"))
    assert allowed(matcher, VOCAB)[0] == {ord("b")}
    assert (matcher.was_narrowed(2), matcher.was_narrowed(3)) == (False, True)


def test_a_token_that_uses_up_the_shortest_value_is_counted_as_such():
    matcher = compile_closing({"type": "array", "items": STRING, "uniqueItems": True}).matcher()
    assert all(map(matcher.accept, b'["'))
    matcher.set_budget(2)
    assert 256 + WORDS.index('","') not in allowed(matcher, VOCAB)[0]


def test_a_budget_too_small_for_the_shortest_reply_is_refused():
    error = guard_of(compile_closing("abc", "regex").matcher, VOCAB, Settings(), budget=2).error
    assert error.cause is Cause.UNSATISFIABLE
    assert "takes 3 tokens, and the request allows 2" in error.detail


def test_drafts_that_the_budget_forbids_are_not_reached():
    matcher = compile_closing("a+b", "regex").matcher()
    matcher.set_budget(3)
    numbers, chain = np.zeros(4, np.int32), [[0, 97, 97, 97], [1, 2, 3, -1], [-1] * 4]
    pool = Pool(ENGINES.store, np.zeros((4, VOCAB.words), np.int32))
    pool.mask_batch([matcher.handle], [np.array([row]) for row in chain], numbers)
    assert (numbers >= 0).tolist() == [True, True, True, False]


def test_a_long_shortest_reply_is_measured_in_a_few_rounds():
    matcher = compile_closing(
        {"type": "array", "items": {"const": True}, "minItems": 100_000}
    ).matcher()
    before = ENGINES.store.work_done
    assert matcher.need() == 200_001 and ENGINES.store.work_done - before < 1000

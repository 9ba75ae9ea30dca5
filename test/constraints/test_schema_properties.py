"""Random schemas against Python's `jsonschema`, which shares no code with the guard."""

import itertools
import json
import random

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from grammar_guard.errors import Cause, GuardError
from support.random_schemas import random_schema, random_value
from support.schemas import Served, reading_of


def spellings(value):
    """The value with its keys in every order."""
    if isinstance(value, list):
        for items in itertools.product(*(list(spellings(each)) for each in value)):
            yield list(items)
    elif isinstance(value, dict):
        for keys in itertools.permutations(value):
            for held in spellings([value[key] for key in keys]):
                yield dict(zip(keys, held, strict=True))
    else:
        yield value


def no_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def examine(seed):
    rng = random.Random(seed)
    is_open = seed % 2 == 0
    schema = random_schema(rng, rng.choice([1, 2, 2]), is_open, ["date", "ipv4"] * (seed % 3 == 0))
    order = rng.choice(["declared", "loose", "any"])
    options = {"key_order": order, "undeclared_keys": rng.random() < 0.5}
    options["close_in_budget"] = closes = seed % 5 > 2
    schema["x-grammar-guard"] = options | {"max_whitespace": rng.choice([1, 64])}
    oracle = Draft202012Validator(schema, format_checker=FormatChecker(["date", "ipv4"]))
    samples = [random_value(rng) for _ in range(40)]
    try:
        served = Served(reading_of(schema), "xgrammar" if seed % 5 == 0 else "automaton")
    except GuardError as error:
        assert error.cause is Cause.UNSATISFIABLE, schema
        assert not is_open or not any(map(oracle.is_valid, samples)), schema
        return 0
    for value in samples:
        texts = (json.dumps(each, ensure_ascii=False) for each in spellings(value))
        if not oracle.is_valid(value):
            assert served.verdict(next(texts)) != "ok", (schema, value)
        elif is_open:
            some_or_all = all if order == "any" else any
            assert some_or_all(served.verdict(text) == "ok" for text in texts), (schema, value)
    passed = 0
    spares = (0, 3, 10, 30) if closes else (None,) * 4
    for reply in filter(None, (served.walk(rng, spare=spare) for spare in spares)):
        if not served.fault(reply):
            assert oracle.is_valid(json.loads(reply, object_pairs_hook=no_duplicates)), (
                schema,
                reply,
            )
            passed += 1
    return passed


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_replies_are_valid_and_valid_values_can_be_written(first):
    assert sum(map(examine, range(first, first + 50))) > 100

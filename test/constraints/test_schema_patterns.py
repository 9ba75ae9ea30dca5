"""A pattern has one meaning: in the masks, beside an `enum`, and in the final check."""

import json
import random
import re

import pytest

from grammar_guard.constraints.schema.check import SchemaCheck
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings
from support.schemas import Served, reading_of

# Most of these mean different things to Python, to ECMA-262 and to Rust.
ATOMS = [*"ab.é", r"\<", r"\>", r"\n", r"\p{L}", *(f"\\{letter}" for letter in "wWdDsS")]
ATOMS += ["[^a]", "[a-z]", "[a&&b]", "[[a]", "[~~a]"]
TESTS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?=a)", "(?!b)", "(?<=a)", r"(?<!\w)", r"(?!\w$)"]
COUNTS = ["", "", "", "*", "+", "?", "{2}", "{,2}", "{1,3}?", "*+"]
LETTERS = "aab<>&~[ 1\n\ré٣"
STR = {"type": "string"}


def random_pattern(rng, depth=2):
    def piece():
        roll = rng.random()
        if roll < 0.2:
            return rng.choice(TESTS)
        if depth and roll < 0.4:
            inner = "|".join(random_pattern(rng, depth - 1) for _ in range(rng.randint(1, 2)))
            return f"{rng.choice(['(', '(?:', '(?i:'])}{inner}){rng.choice(COUNTS[:-1])}"
        return rng.choice(ATOMS) + rng.choice(COUNTS)

    return "".join(piece() for _ in range(rng.randint(1, 3)))


def passes(schema, value):
    try:
        SchemaCheck(json.dumps(schema), Settings())(json.dumps(value))
    except GuardError:
        return False
    return True


def served(schema):
    try:
        return Served(reading_of(schema))
    except GuardError:
        return None


def allows(serving, value):
    return bool(serving) and serving.verdict(json.dumps(value, ensure_ascii=False)) == "ok"


def test_the_mask_and_the_validator_agree_on_random_patterns():
    rng, verdicts = random.Random(0), []
    for _ in range(120):
        pattern = random_pattern(rng)
        values = ["".join(rng.choices(LETTERS, k=rng.randrange(5))) for _ in range(15)]
        schema = STR | {"pattern": pattern}
        keyed = {"patternProperties": {pattern: True}, "additionalProperties": False}
        alone, listed = served(schema), served(schema | {"enum": values})
        for value in values:
            verdicts.append(allows(alone, value))
            others = allows(listed, value), passes(schema, value), passes(keyed, {value: 1})
            assert others == (verdicts[-1],) * 3, (pattern, value)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize("pattern", [r"^(?>a|ab)c$", r"^(a)?(?(1)b|c)$", r"^(?:(a+)|b)\1$"])
def test_python_decides_what_no_mask_can(pattern):
    serving = served(STR | {"pattern": pattern})
    for value in ("ac", "abc", "ab", "b", "c", "aa", "aaa"):
        assert allows(serving, value) == bool(re.search(pattern, value)), value


def test_a_pattern_that_backtracks_without_end_is_decided():
    schema = STR | {"pattern": r"^(\w+\s?)*$"}
    assert passes(schema, "ab " * 2000) and not passes(schema, "a" * 5000 + "!")


LOCAL_TIME = {"pattern": r"^([01]\d|2[0-3]):[0-5]\d$"}
TIME = STR | {"format": "time"}


@pytest.mark.parametrize(
    "schema",
    [
        TIME | LOCAL_TIME,
        {"anyOf": [TIME | LOCAL_TIME, {"type": "null"}]},
        TIME | {"allOf": [TIME, LOCAL_TIME, {"pattern": "^0"}]},
        TIME | LOCAL_TIME | {"enum": ["09:30", "09:30:00Z"]},
    ],
)
def test_a_pattern_wins_over_a_format_that_it_contradicts(schema):
    checked = {"type": "integer", "multipleOf": 7919}
    serving = served({"prefixItems": [schema, TIME, schema, checked]})
    assert serving.check and allows(serving, ["09:30", "09:30:00Z", "09:30"])
    assert not allows(serving, ["09:30:00Z"]) and not allows(serving, ["09:30", "09:30"])


def test_a_format_holds_beside_a_pattern_that_it_overlaps():
    serving = served(STR | {"format": "date", "pattern": "^20"})
    assert [allows(serving, f"{d}-01") for d in ("2024-01", "2024-13", "1999-01")] == [1, 0, 0]


def test_a_pattern_that_only_sorts_values_does_not_win():
    assert not allows(served(TIME | {"if": LOCAL_TIME, "then": {}}), "09:30")
    keyed = {"propertyNames": TIME, "patternProperties": {LOCAL_TIME["pattern"]: {}}}
    assert not allows(served(keyed), {"09:30": 1})
    assert allows(served({"enum": ["09:30"], "oneOf": [TIME, LOCAL_TIME]}), "09:30")


def test_an_empty_list_of_items_can_be_checked():
    serving = served({"type": "array", "items": [], "contains": {"multipleOf": 7919}})
    assert serving.check and allows(serving, [7919]) and not allows(serving, [1])

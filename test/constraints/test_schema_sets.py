"""`uniqueItems` and undeclared keys: the masks keep them distinct, and leave no dead end."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from grammar_guard.errors import Cause, GuardError
from support.schemas import Served, reading_of

INT, STR = {"type": "integer"}, {"type": "string"}


def set_of(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def keyed_by(names, **more):
    return {"type": "object", "propertyNames": names, "additionalProperties": INT, **more}


@pytest.mark.parametrize(
    ("schema", "passing", "masked"),
    [
        (set_of(STR), '["a","ab",""]', r'["a","a"] ["a","\u0061"] ["😀","\ud83d\ude00"]'),
        (set_of({"type": "number"}), "[1,10,1.5,-1]", "[1,1.0] [10,1e1] [0,-0] [0.5,5E-1]"),
        (set_of(INT), f"[{2**70},{2**70 + 1}]", f"[{2**70},{2**70}]"),
        (set_of({"enum": [f"c{n}" for n in range(3000)]}), '["c1","c10"]', '["c1","c2","c1"]'),
        (set_of({"type": ["string", "boolean", "integer"]}), '[1,"1",true]', "[true,1,true]"),
        ({"items": set_of(INT)}, "[[1,2],[1,2]]", "[[1,2],[2,2]]"),
        ({"type": "object"}, '{"a":{"a":1},"b":{"a":1}}', r'{"a":1,"a":1} {"a":1,"\u0061":1}'),
        (
            {"patternProperties": {"^a": INT}, "additionalProperties": STR},
            '{"a":1,"b":"","ab":1}',
            '{"a":1,"b":"","a":1} {"b":"","a":1,"b":""}',
        ),
    ],
)
def test_values_are_compared_by_the_masks(schema, passing, masked):
    served = Served(reading_of(schema, mask_only=True))
    assert served.verdict(passing) == "ok"
    assert [text for text in masked.split() if served.verdict(text) != "masked"] == []


def test_only_arrays_and_objects_as_items_are_left_to_the_final_check():
    served = Served(reading_of(set_of({"type": ["integer", "array"], "items": {"$ref": "#"}})))
    verdicts = map(served.verdict, ("[1,[],[[1]]]", "[1,[],1]", "[[],1,[]]"))
    assert list(verdicts) == ["ok", "masked", "failed"]


FEW_STRINGS = [
    ({"enum": ["a", "ab", "abc", "é", "a"]}, 4),
    (STR | {"pattern": "^[ab]{0,2}$"}, 7),
    (STR | {"pattern": "^a+$", "maxLength": 3, "not": {"const": "aa"}}, 2),
    (STR | {"pattern": '^[é"]$'}, 2),
    (STR | {"maxLength": 0}, 1),
]
FEW_OTHERS = [
    ({"type": ["boolean", "null"]}, 3),
    ({"enum": [1, 1.0, 10, 1.5, True, "1"]}, 5),
    (INT | {"minimum": -2, "maximum": 11}, 14),
    ({"type": "number", "multipleOf": 0.5, "minimum": -1, "exclusiveMaximum": 1}, 4),
    ({"anyOf": [INT | {"minimum": 1, "maximum": 3}, INT | {"minimum": 2, "maximum": 4}]}, 4),
]
FEW = [(set_of, "minItems", *each) for each in FEW_STRINGS + FEW_OTHERS]
FEW += [(keyed_by, "minProperties", *each) for each in FEW_STRINGS]


def no_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize(("make", "minimum", "values", "count"), FEW)
def test_every_value_can_be_used_and_no_more(make, minimum, values, count):
    rng = random.Random(0)
    for least in (0, count):
        schema = make(values, **{minimum: least})
        served, oracle = (
            Served(reading_of(schema, mask_only=True, close_in_budget=True)),
            Draft202012Validator(schema),
        )
        for spare in (None, None, None, None, 0, 1, 5, 20):
            reply = served.walk(rng, patience=rng.choice([10, 1000]), spare=spare)
            assert oracle.is_valid(json.loads(reply, object_pairs_hook=no_duplicates)), reply
    with pytest.raises(GuardError) as caught:
        reading_of(make(values, **{minimum: count + 1}))
    assert caught.value.cause is Cause.UNSATISFIABLE


def test_declared_keys_are_not_counted_twice():
    schema = keyed_by({"pattern": "^[ab]$"}, properties={"a": STR})
    served = Served(reading_of(schema | {"minProperties": 2}))
    assert [served.verdict(t) for t in ('{"a":"","b":1}', '{"a":1,"b":1}')] == ["ok", "masked"]
    with pytest.raises(GuardError):
        reading_of(schema | {"minProperties": 3})

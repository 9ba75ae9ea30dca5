"""Refusals name their cause and place, and what is below the limits stays small."""

import json

import pytest

from grammar_guard.constraints import walk
from grammar_guard.errors import Cause, GuardError
from support.schemas import Served, reading_of

INVALID, EMPTY, LIMIT = Cause.INVALID_CONSTRAINT, Cause.UNSATISFIABLE, Cause.LIMIT


def needing(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"]}


def chain(length, link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$defs": links | {f"d{length}": {"type": "null"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "cause", "message"),
    [
        ('{\n  "type": }', INVALID, "not JSON: Expecting value at line 2, column 11"),
        ('{"enum": [1, ]}', INVALID, "comma"),
        ("```json\n{}\n```", INVALID, "Markdown fence"),
        ("{// why\n}", INVALID, "no comments"),
        ("{'type': 'null'}", INVALID, "plain double quotes"),
        ({"type": ["null", "string "]}, INVALID, 'not "string "; did you mean "string"?'),
        ({"type": "int"}, INVALID, 'did you mean "integer"?'),
        ("[]", INVALID, "the root must be an object"),
        ('{"const": NaN}', INVALID, "const at the root must hold finite numbers"),
        ('{"maximum": 1e99999}', Cause.UNSUPPORTED, "maximum at the root"),
        ('{"const": ' + "9" * 5000 + "}", INVALID, "too long"),
        (needing("string"), INVALID, "/properties/a must be an object"),
        (needing({"type": "dict"}), INVALID, "type at /properties/a"),
        (needing({"minLength": -1}), INVALID, "minLength at /properties/a"),
        (needing({"multipleOf": 0}), INVALID, "multipleOf at /properties/a"),
        (needing({"pattern": "a("}), INVALID, "pattern at /properties/a"),
        (needing({"enum": ["a"], "pattern": "a("}), INVALID, "pattern at /properties/a"),
        ({"patternProperties": {"[": {}}}, INVALID, "pattern at the root"),
        (needing({"$ref": "#/$defs/gone"}), INVALID, "$ref at /properties/a does not resolve"),
        (needing({"$ref": "https://example.org/a"}), INVALID, "nothing is fetched"),
        (needing({"$ref": "file:///schema.json"}), INVALID, "nothing is fetched"),
        (needing({"$ref": "/$defs/a"}), INVALID, "starts with #"),
        ({"$ref": "#"}, INVALID, "refers to itself"),
        ({"anyOf": [{"type": "null"}, {"$ref": "#"}]}, INVALID, "refers to itself"),
        ("false", EMPTY, "the root"),
        (needing({"$ref": "#"}), EMPTY, "no value can match"),
        (
            needing(needing({"type": "integer", "minimum": 0.2, "maximum": 0.8})),
            EMPTY,
            "/a/properties/a",
        ),
        (
            needing({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3}),
            EMPTY,
            "/a",
        ),
        (needing({"type": "string", "format": "date", "maxLength": 9}), EMPTY, "/properties/a"),
        (
            {"uniqueItems": True, "contains": {"not": {"items": {"pattern": r"(?<=a+)(b+)\1"}}}},
            Cause.UNSUPPORTED,
            "pattern at /contains/not/items: it cannot be checked",
        ),
        (
            needing({"type": "integer", "multipleOf": 7919, "minimum": 1, "maximum": 99}),
            EMPTY,
            "/a",
        ),
        (
            {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True, "minItems": 3},
            EMPTY,
            "root",
        ),
        ({"type": "object", "propertyNames": {"enum": ["a"]}, "minProperties": 2}, EMPTY, "root"),
        ('{"items":' * 400 + "{}" + "}" * 400, LIMIT, "GRAMMAR_GUARD_MAX_DEPTH"),
        ('{"const":' + "[" * 100_000 + "]" * 100_000 + "}", LIMIT, "GRAMMAR_GUARD_MAX_DEPTH"),
        (chain(2500, needing), LIMIT, "GRAMMAR_GUARD_MAX_REF_DEPTH"),
        (chain(2500, lambda ref: ref), LIMIT, "GRAMMAR_GUARD_MAX_REF_DEPTH"),
        ({"type": "array", "minItems": 10**12}, LIMIT, "GRAMMAR_GUARD_MAX_GRAMMAR_NODES"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusal(schema, cause, message):
    with pytest.raises(GuardError) as caught:
        reading_of(schema)
    assert caught.value.cause is cause
    assert message in caught.value.detail and len(caught.value.detail) < 300


def test_mask_only_refuses_what_needs_the_final_check():
    with pytest.raises(GuardError, match="uniqueItems at /properties/a"):
        reading_of(needing({"items": {"type": "object"}, "uniqueItems": True}), mask_only=True)


def test_chains_and_nesting_below_the_limits_are_served():
    assert Served(reading_of(chain(200, lambda ref: {"allOf": [ref]}))).verdict("null") == "ok"
    assert (
        Served(reading_of(chain(400, needing))).verdict('{"a":' * 400 + "null" + "}" * 400) == "ok"
    )
    nested = '{"uniqueItems":true,"items":' * 120 + "{}" + "}" * 120
    assert Served(reading_of(nested)).verdict("[" * 120 + "]" * 120) == "ok"


def test_a_schema_that_doubles_at_each_link_stays_small():
    for keyword in ("allOf", "anyOf"):
        assert len(reading_of(chain(100, lambda ref, k=keyword: {k: [ref, ref]})).form.rules) < 5


def optional_keys(count):
    return {"properties": {f"key_{n}": {"type": "string"} for n in range(count)}}


@pytest.mark.parametrize(
    "make",
    [
        optional_keys,
        lambda count: optional_keys(count) | {"additionalProperties": True},
        lambda count: {"enum": [f"item {n}" for n in range(count)]},
        lambda count: {"oneOf": [{"const": n, "title": "a"} for n in range(count)]},
        lambda count: {"oneOf": [needing({"const": f"k{n}"}) for n in range(count)]},
    ],
)
def test_the_grammar_grows_linearly(make):
    small, large = (reading_of(json.dumps(make(count))) for count in (100, 1000))
    sizes = [sum(map(walk.size, reading.form.rules)) for reading in (small, large)]
    assert sizes[1] < 11 * sizes[0]
    assert small.deferred == large.deferred


@pytest.mark.parametrize(
    "items", [{"format": "\ud800"}, {"not": {"const": "\ud800"}}, {"properties": {"\ud800": {}}}]
)
def test_a_lone_surrogate_in_the_schema_does_not_spoil_the_final_check(items):
    check = reading_of({"type": "array", "uniqueItems": True, "items": items}).check
    check("[1, 2]")
    with pytest.raises(GuardError, match="uniqueItems"):
        check("[1, 1]")

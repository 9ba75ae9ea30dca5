"""A schema that nothing matches names the rules at fault, and so does a part of one."""

import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import Cause, GuardError
from grammar_guard.sandbox.review import UNFINISHED, review
from grammar_guard.settings import Settings
from support.random_schemas import random_schema, random_value
from support.schemas import reading_of

STRING = {"type": "string"}
DEAD = {"type": "integer", "minimum": 5, "maximum": 3, "multipleOf": 1}
CLOSED = {"additionalProperties": False}


def dead_at(pointer):
    return f"{pointer}/type {pointer}/minimum {pointer}/maximum "


def having(required=None, **properties):
    required = [*properties] if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def array(**rules):
    return {"type": "array", **rules}


def why(constraint, kind="json_schema", **settings):
    with pytest.raises(GuardError) as caught:
        reading_of(constraint, kind, **settings)
    assert caught.value.cause is Cause.UNSATISFIABLE
    return caught.value.detail


def pointers(message):
    """Those of the rules, which come after the place that nothing matches."""
    return set(re.findall(r" at (/[^ ,]*)", message.partition(": ")[2]))


def warnings(constraint, kind="json_schema"):
    return review(Constraint(kind, json.dumps(constraint)), Settings(compile_seconds=600))


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (having(["a", "x"], a=STRING, b=DEAD) | CLOSED, "/type /required/1 /additionalProperties"),
        (having(a=False, b=STRING), "/type /required/0 /properties/a"),
        (having(a=having(b=STRING, c=DEAD)), dead_at("/properties/a/properties/c")),
        (having(a={}, b={}) | {"maxProperties": 1}, "/type /required/0 /required/1 /maxProperties"),
        (
            having(a={}) | CLOSED | {"dependencies": {"a": ["b"]}},
            "/type /required/0 /dependencies/a /additionalProperties",
        ),
        (
            having(A={}) | {"propertyNames": {"pattern": "^[a-z]", "maxLength": 9}},
            "/type /required/0 /propertyNames/pattern",
        ),
        (array(minItems=3, maxItems=1, items=DEAD | {"maximum": 9}), "/type /minItems /maxItems"),
        (array(minItems=1, items=DEAD), dead_at("/items")),
        (array(minItems=2, prefixItems=[STRING], items=False), "/type /minItems /items"),
        (array(contains=STRING, items={"const": 1}), "/type /contains /contains/type /items/const"),
        ({"type": "string", "enum": [1, 2], "minLength": 1}, "/type /enum"),
        ({"const": {"a": 1}, "properties": {"a": STRING}}, "/const /properties/a/type"),
        (
            {"enum": ["no"], "x-grammar-guard": {"excludes": ["n"]}},
            "/enum /x-grammar-guard/excludes",
        ),
        (
            STRING | {"pattern": "^a{5}$", "minLength": 1, "maxLength": 3},
            "/type /pattern /maxLength",
        ),
        (STRING | {"format": "date", "maxLength": 9}, "/type /format /maxLength"),
        (DEAD | {"maximum": 6, "multipleOf": 7}, dead_at("") + "/multipleOf"),
        (
            {"allOf": [{"$ref": "#/$defs/a"}, {"type": "null"}], "$defs": {"a": STRING}},
            "/allOf/0/$ref /allOf/1/type /$defs/a/type",
        ),
        ({"anyOf": [DEAD, False]}, dead_at("/anyOf/0") + "/anyOf/1"),
        ({"oneOf": [DEAD, False]}, dead_at("/oneOf/0") + "/oneOf/1"),
        ({"oneOf": [STRING, STRING]}, "/oneOf"),
        (STRING | {"not": {"minLength": 0}, "maxLength": 3}, "/not"),
        ({"const": 1, "if": {"minimum": 0}, "then": STRING}, "/const /if /then/type"),
        (
            STRING | {"allOf": [{"nullable": True, "allOf": [False]}]},
            "/type /allOf/0/nullable /allOf/0/allOf/0",
        ),
        ({"enum": []}, "/enum"),
        (
            having([], a={}, b=STRING | {"pattern": "^ab$", "maxLength": 1})
            | CLOSED
            | {"minProperties": 2},
            "/minProperties /additionalProperties /properties/b/type /properties/b/pattern "
            "/properties/b/maxLength",
        ),
    ],
    ids=range(25),
)
def test_the_rules_that_conflict_are_named_and_no_others(schema, named):
    assert pointers(why(schema, compile_seconds=600)) == set(named.split())


def test_a_misspelt_key_is_told_what_was_meant():
    hint = 'required "nmae" at /required/0 (did you mean "name"?)'
    assert hint in why(having(["nmae"], name=STRING, age={}) | CLOSED)
    inherited = {"allOf": [having([], name=STRING)], "unevaluatedProperties": False}
    assert hint in why(having(["nmae"]) | inherited)
    assert "did you mean" not in why(having(["colour"], name=STRING) | CLOSED)


def test_the_way_to_a_conflict_is_named():
    assert "at /properties/b, which /required/1 needs" in why(having(a=STRING, b=DEAD))
    message = why({"anyOf": [having(a={"$ref": "#"}), array(minItems=1, items={"$ref": "#"})]})
    assert message.endswith("without an end") and "/anyOf/1/items/$ref" in pointers(message)
    assert "without an end" not in why(having(a={"allOf": [{"$ref": "#"}, STRING]}))


def test_a_schema_in_a_tag_has_the_pointers_of_the_tag():
    def tag(schema, **more):
        format = {"type": "json_schema", "json_schema": schema, **more}
        return {"type": "structural_tag", "format": format}

    at = "/format/json_schema"
    assert pointers(why(tag(DEAD), "structural_tag")) == set(dead_at(at).split())
    assert "the tag excludes" in why(tag(having(ab={}), excludes=["b"]), "structural_tag")
    (warning,) = warnings(tag(having([], a=DEAD)), "structural_tag")
    assert pointers(warning) == set(dead_at(f"{at}/properties/a").split())


def test_a_wide_schema_is_explained_within_the_limit():
    wide = {f"key{n}": STRING | {"maxLength": n} for n in range(2000)}
    message = why(having([*wide, "kye77"], **wide) | CLOSED, compile_seconds=600)
    assert '/required/2000 (did you mean "key77"?)' in message and len(pointers(message)) == 3


@pytest.mark.parametrize(("steps", "seconds"), [(0, 600), (3000, 600), (10**9, 0)])
def test_a_search_that_is_cut_short_keeps_the_cause(monkeypatch, steps, seconds):
    monkeypatch.setattr(limits, "CONFLICT_STEPS", steps)
    message = why({"anyOf": [DEAD] * 100}, compile_seconds=seconds)
    assert "takes too long" in message and len(message) < 700
    assert ("/anyOf/0/minimum" in message) == (steps == 3000)


def test_a_bad_part_that_was_never_needed_keeps_the_cause():
    assert "/minItems" in why(array(minItems=2, maxItems=1, items={"pattern": "("}))


def only(schema, named, pointer=""):
    """The schema without the keywords that have no named pointer at or under them."""
    if not isinstance(schema, dict):
        return schema or pointer not in named
    kept = {}
    for name, value in schema.items():
        here = f"{pointer}/{name}"
        if name in ("properties", "patternProperties", "dependentSchemas"):
            kept[name] = {key: only(value[key], named, f"{here}/{key}") for key in value}
        elif here in named or (name == "minContains" and not value):
            is_opened = name == "contains" and f"{pointer}/maxContains" not in named
            kept[name] = only(value, named, here) if is_opened and value else value
        elif name in ("allOf", "anyOf", "oneOf", "prefixItems"):
            held = [only(each, named, f"{here}/{index}") for index, each in enumerate(value)]
            kept["anyOf" if name == "oneOf" else name] = held
        elif name in ("items", "additionalProperties", "propertyNames", "then", "else"):
            kept[name] = only(value, named, here)
        elif name == "required":
            kept[name] = [key for index, key in enumerate(value) if f"{here}/{index}" in named]
        elif name == "dependentRequired":
            kept[name] = {key: value[key] for key in value if f"{here}/{key}" in named}
    return kept


def test_no_value_keeps_the_rules_that_are_named():
    """Python's `jsonschema` judges them, with all other rules gone."""
    explained = 0
    for seed in range(150):
        rng = random.Random(seed)
        schema = {"allOf": [random_schema(rng, 1, True, []) for _ in range(3)]}
        try:
            reading_of(schema, compile_seconds=600)
        except GuardError as error:
            if " needs: " in error.detail or " more " in error.detail:
                continue
            oracle = Draft202012Validator(only(schema, pointers(error.detail)))
            assert not any(oracle.is_valid(random_value(rng)) for _ in range(60)), error.detail
            explained += 1
    assert explained > 25


@pytest.mark.parametrize(
    ("schema", "part", "named"),
    [
        (having([], a=DEAD), "optional property at /properties/a", dead_at("/properties/a")),
        (having([], a={"enum": []}), "property at /properties/a", "/properties/a/enum"),
        (
            having([], a=having(b=False)),
            "property at /properties/a",
            "/properties/a/type /properties/a/required/0 /properties/a/properties/b",
        ),
        (
            {"allOf": [having([], a={}) | CLOSED, having([], b={})]},
            "property at /allOf/1/properties/b",
            "/allOf/0/additionalProperties",
        ),
        (array(items=DEAD), "items at /items", dead_at("/items")),
        (
            {"allOf": [array(items=STRING), array(items={"const": 1})]},
            "items at /allOf/1/items",
            "/allOf/0/items/type /allOf/1/items/const",
        ),
        ({"additionalProperties": DEAD}, "properties at /add", dead_at("/additionalProperties")),
        (STRING | {"anyOf": [{"const": 1}, {}]}, "branch at /anyOf/0", "/type /anyOf/0/const"),
        ({"oneOf": [{"const": 1}, {"minimum": 0}]}, "branch at /oneOf/0", "/oneOf /oneOf/0/const"),
        ({"type": ["string", "null"], "enum": ["a"]}, 'as type "null"', "/enum"),
        (STRING | {"enum": ["a", None]}, "null at /enum/1", "/type"),
        ({"required": ["a"]} | CLOSED, 'as type "object"', "/required/0 /additionalProperties"),
    ],
    ids=range(12),
)
def test_a_part_that_nothing_matches_is_warned_of(schema, part, named):
    (warning,) = warnings(schema)
    assert part in warning and pointers(warning) == set(named.split())


@pytest.mark.parametrize(
    "schema",
    [
        having([], a=False, b={"not": {}}, c={"anyOf": [{"not": {}}, STRING]}) | CLOSED,
        having([], a=STRING, next={"$ref": "#"}) | {"not": {"required": ["a"]}},
        having([], a={"enum": [1, 2]}, b={})
        | {"if": having(a={"const": 1}), "then": {"properties": {"b": False}}},
        array(prefixItems=[STRING], items=False),
        {"oneOf": [having(kind={"const": name}) | CLOSED for name in "ab"], "nullable": True},
    ],
)
def test_what_is_forbidden_on_purpose_is_not(schema):
    assert warnings(schema) == []


def test_a_review_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(limits, "REVIEW_STEPS", 10)
    assert warnings(having([], a=DEAD)) == [UNFINISHED]

"""What each keyword lets through, on both engines."""

# ruff: noqa: E501

import json
from pathlib import Path

import pytest

from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.errors import GuardError
from support.schemas import Served, reading_of

KINDS = ("json_schema", "structural_tag")
LINES = (Path(__file__).parents[1] / "cases/constraints.jsonl").read_text().splitlines()
CASES = [case for case in map(json.loads, LINES) if any(kind in case for kind in KINDS)]
INT, STR = {"type": "integer"}, {"type": "string"}
DRAFT4, DRAFT7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))


@pytest.fixture(params=["xgrammar", "automaton"])
def engine(request):
    return request.param


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, engine):
    kind = next(kind for kind in KINDS if kind in case)
    if case.get("refuse"):
        with pytest.raises(GuardError):
            reading_of(case[kind], kind)
        return
    served = Served(reading_of(case[kind], kind), engine)
    assert all(served.verdict(text) == "ok" for text in case.get("accept", ()))
    assert all(served.verdict(text) != "ok" for text in case.get("reject", ()))
    assert "accept_any" not in case or "ok" in map(served.verdict, case["accept_any"])


def props(**properties):
    return {"type": "object", "properties": properties}


def tagged(kind, **properties):
    return props(kind={"const": kind}, **properties) | {"required": ["kind", *properties]}


# Each has a schema, texts that pass, and texts that the mask stops. None needs a final check.
# fmt: off
EXACT = {
    "only declared keys": (props(a=INT, b=INT), '{} {"a":1} {"b":1} {"a":1,"b":2}', '{"c":1} {"a":1,} {,}'),
    "no keys declared": (props(), "{}", '{"a":1}'),
    "properties suggest an object": ({"properties": {"a": INT}}, '{"a":1}', '1 "a" []'),
    "items suggest an array": ({"items": INT}, "[1]", "1 {}"),
    "keys merge before closing": ({"allOf": [props(a=INT), {"$ref": "#/$defs/b"}], "$defs": {"b": props(b=INT)}}, '{"a":1,"b":2}', '{"a":1,"c":2}'),
    "keys of a branch": (props(k=INT) | {"required": ["k"], "if": props(k={"const": 1}), "then": props(x=INT)}, '{"k":1,"x":2} {"k":2}', '{"k":1,"y":2} {"k":1,"x":"a"}'),
    "many conditions": (props(k={"enum": list(range(30))}, v=INT) | {"required": ["k"], "allOf": [{"if": props(k={"const": n}), "then": props(v={"maximum": n})} for n in range(30)]}, '{"k":7,"v":7} {"k":29}', '{"k":7,"v":8}'),
    "dependent keys": (props(a=INT, b=INT) | {"dependentRequired": {"a": ["b"]}}, '{"b":1} {"a":1,"b":1}', '{"a":1}'),
    "dependent schema": (props(a=INT, b=INT) | {"dependentSchemas": {"a": props(b={"minimum": 5})}}, '{"b":1} {"a":1,"b":5}', '{"a":1,"b":1}'),
    "counted keys": (props(a=INT, b=INT, c=INT, d=INT) | {"minProperties": 2, "maxProperties": 3}, '{"a":1,"d":1} {"b":1,"c":1,"d":1}', '{"c":1} {"a":1,"b":1,"c":1,"d":1}'),
    "one of two keys": (props(a=INT, b=INT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, '{"a":1} {"b":1}', '{} {"a":1,"b":1}'),
    "discriminated union": ({"oneOf": [tagged(f"k{n}", v=INT if n % 2 else STR) for n in range(300)]}, '{"kind":"k7","v":1} {"kind":"k8","v":""}', '{"kind":"k7","v":""}'),
    "overlapping ranges": ({"oneOf": [INT | {"maximum": 5}, INT | {"minimum": 3}]}, "2 6", "3 5"),
    "not a key": (props(a=INT, b=INT) | {"not": {"required": ["a", "b"]}}, '{"a":1}', '{"a":1,"b":1}'),
    "not these strings": (STR | {"not": {"enum": ["ab", "abc"]}}, r'"" "a" "abd" "abcd" "a\n"', r'"ab" "abc" "a\u0062"'),
    "not this pattern": (STR | {"not": {"pattern": "^x"}}, '"ax"', r'"xa" "\u0078"'),
    "not these numbers": (INT | {"not": {"enum": [0, 7]}}, "-1 1 8", "0 7"),
    "unevaluated keys": ({"allOf": [props(a=INT)], "properties": {"b": INT}, "unevaluatedProperties": False}, '{"a":1,"b":1}', '{"c":1}'),
    "a tuple": ({"prefixItems": [INT, STR]}, '[] [1] [1,"a"]', '["a"] [1,"a",2]'),
    "a tuple and more": ({"items": [INT], "additionalItems": STR, "minItems": 2}, '[1,"a"] [1,"a","b"]', "[1] [1,2]"),
    "a long tuple": ({"prefixItems": [{"const": n} for n in range(40)]}, " ".join(str([*range(n)]).replace(" ", "") for n in range(41)), "[0,2]"),
    "unevaluated items": ({"prefixItems": [INT], "contains": STR, "unevaluatedItems": False, "maxItems": 4, "allOf": [{"prefixItems": [INT]}]}, '[1,"a","b"]', '[1,"a",null] [1]'),
    "contains": ({"items": INT, "contains": {"minimum": 5}, "minContains": 2, "maxContains": 3}, "[5,1,6] [5,5,5,0]", "[] [5,1] [5,5,5,5]"),
    "a set of an enum": ({"items": {"enum": ["a", "b", 1, True]}, "uniqueItems": True}, '[] ["b","a"] [1,true,"a","b"]', '["a","a"] [1,"a",1]'),
    "constant containers": ({"enum": [{"a": [1, None]}, []]}, '{"a":[1,null]} []', '{"a":[1]} [1]'),
    "enum and pattern": ({"enum": ["ab", "ba", "abc"], "pattern": "^a", "maxLength": 2}, '"ab"', '"ba" "abc"'),
    "lengths count code points": (STR | {"minLength": 2, "maxLength": 2}, r'"é😀" "\n\"" "\ud83d\ude00\u0041"', r'"😀" "\ud83d\ude00" "abc"'),
    "no lone surrogates": (STR, r'"\ud7ff\ue000\/"', r'"\ud800" "\udc00" "\ud800\u0041" "\x41"'),
    "two patterns": (STR | {"allOf": [{"pattern": "a"}, {"pattern": "b"}], "maxLength": 3}, '"ab" "bca"', '"aa" "abcc"'),
    "pattern and length": (STR | {"pattern": "^(ab|c)+$", "minLength": 3, "maxLength": 4}, '"abc" "cccc"', '"ab" "ababc"'),
    "nullable": (STR | {"nullable": True}, 'null "a"', "1"),
    "recursion": (props(next={"$ref": "#"}), '{"next":{"next":{}}}', '{"next":1}'),
    "endless optional key": (props(a={"$ref": "#/$defs/loop"}) | {"$defs": {"loop": props(a={"$ref": "#/$defs/loop"}) | {"required": ["a"]}}}, "{}", '{"a":{}}'),
    "anchors and ids": ({"$id": "https://example.org/a/root", "prefixItems": [{"$ref": "#n"}, {"$ref": "other#/$defs/x~1y%25"}], "$defs": {"n": INT | {"$anchor": "n"}, "o": {"$id": "other", "$defs": {"x/y%": STR}}}}, '[1,"a"]', "[1,1]"),
    "dynamic reference": ({"$ref": "list", "$defs": {"t": INT | {"$dynamicAnchor": "t"}, "l": {"$id": "list", "items": {"$dynamicRef": "#t"}, "$defs": {"t": {"$dynamicAnchor": "t"}}}}}, "[1]", '["a"]'),
    "draft 4 bounds": (INT | {"$schema": DRAFT4, "minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False}, "2 3", "1 4"),
    "draft 7 ignores a $ref's siblings": ({"$schema": DRAFT7, "$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": INT}}, "5", '"a"'),
    "sloppiness": (props(a=STR | {"required": True, "maxLength": None, "format": 7}) | {"required": [], "definitions": {"unused": {"type": "oops", "$ref": "#/gone"}}}, '{"a":""}', '{"a":1}'),
    "zod's tuple, record and literal": ({"$schema": DRAFT7, "type": "array", "minItems": 2, "maxItems": 2, "items": [{"type": "number", "const": 1}, {"type": "object", "additionalProperties": INT, "propertyNames": {"enum": ["x"]}, "maxProperties": 1}]}, '[1,{"x":2}] [1,{}]', '[1] [1,{"y":2}]'),
    "any object": ({"type": "object"}, '{} {"a":[1,{"b":null}]}', "[] 1"),
    "any value": ("$$ANY$$", '1 "a" [{}] null', "nul {a:1}"),
    "declared and other keys": (props(ab=INT, é=INT) | {"additionalProperties": STR}, r'{"ab":1,"a":"","abc":"","":""} {"a\n":""}', r'{"ab":""} {"a\u0062":""} {"\u00e9":""} {"x":1}'),
    "a very long key": (props(**{"k" * 3000: INT}) | {"additionalProperties": STR}, '{"kk":""}', f'{{"{"k" * 3000}":""}}'),
    "patterns of keys": ({"patternProperties": {"^a": INT, "b$": {"minimum": 5}}, "additionalProperties": STR}, '{"a":1,"ab":5,"c":""}', '{"ab":1} {"a":""} {"c":1}'),
    "only patterned keys": ({"type": "object", "patternProperties": {"^x-": INT}}, '{"x-a":1}', '{"y":1}'),
    "names of keys": ({"type": "object", "propertyNames": {"pattern": "^[a-z]+$", "maxLength": 2}}, '{"ab":1}', '{"abc":1} {"A":1}'),
    "more keys than declared": (props(a=INT) | {"minProperties": 2}, '{"a":1,"b":1}', '{"a":1}'),
}
# fmt: on


@pytest.mark.parametrize("name", EXACT)
def test_the_mask_alone_enforces(name, engine):
    schema, passing, masked = EXACT[name]
    served = Served(reading_of(schema), engine)
    assert served.check is None and not served.deferred
    assert [text for text in passing.split() if served.verdict(text) != "ok"] == []
    assert [text for text in masked.split() if served.verdict(text) != "masked"] == []


# fmt: off
DEFERRED = [
    (props(a={"items": {"type": "array"}, "uniqueItems": True}), '{"a":[[1],[2]]}', '{"a":[[1],[1.0]]}', "uniqueItems at /properties/a", "uniqueItems at /a (schema: /properties/a/uniqueItems)"),
    ({"prefixItems": [INT, INT], "uniqueItems": True}, f"[{2**70},{2**70 + 1}]", f"[{2**70},{2**70}]", "uniqueItems at the root", "uniqueItems at the root"),
    (INT | {"multipleOf": 7919}, "15838", "15839", "multipleOf at the root", "multipleOf at the root"),
    (STR | {"pattern": r"^(a+)-\1$"}, '"aa-aa"', '"aa-a"', "pattern at the root", "pattern at the root"),
    (STR | {"format": "regex"}, '"(a)"', '"(a"', "format at the root", "format at the root"),
    (STR | {"not": {"format": "date"}}, '"x"', '"2024-01-01"', "not at the root", "not at the root"),
    ({"items": STR | {"pattern": r"\A[a-z]{,2}\Z"}, "contains": STR, "uniqueItems": True}, '["a","b"]', '["a","a"]', "uniqueItems at the root", "uniqueItems"),
]
# fmt: on


@pytest.mark.parametrize(("schema", "passing", "failing", "rule", "message"), DEFERRED)
def test_the_final_check_names_the_rule(schema, passing, failing, rule, message):
    served = Served(reading_of(schema))
    assert rule in served.deferred
    assert (served.verdict(passing), served.verdict(failing)) == ("ok", "failed")
    assert message in served.fault(failing)


def test_rules_that_multiply_too_far_are_deferred_and_keep_their_keys():
    keys = {f"k{n}": INT for n in range(20)}
    schema = props(**keys) | {"dependentRequired": {key: [f"{key}x"] for key in keys}}
    served = Served(reading_of(schema))
    assert "dependentRequired at the root" in served.deferred
    assert served.verdict('{"k19":1,"k19x":1}') == "ok"
    assert served.verdict('{"k19":1}') == "failed"


def test_the_final_check_finds_duplicate_keys():
    check = reading_of({"uniqueItems": True}).check
    with pytest.raises(GuardError, match="duplicate keys in the object at /1"):
        check(r'[{},{"a":1,"\u0061":2}]')


def test_a_failure_does_not_echo_long_text():
    key = "k" * 5000 + "\n"
    served = Served(reading_of({"additionalProperties": {"uniqueItems": True}}))
    message = served.fault(json.dumps({key: [["secret" * 99]] * 2}))
    assert len(message) < 200 and "secret" not in message


def test_whitespace(engine):
    schema = props(a={"items": INT}, b=props())
    value = {"a": [1, 2], "b": {}}
    served = Served(reading_of(schema), engine)
    for options in ({}, {"separators": (",", ":")}, {"indent": 4}, {"indent": "\t"}):
        assert served.verdict(json.dumps(value, **options)) == "ok"
    assert [served.verdict("{" + " " * count + "}") for count in (64, 65)] == ["ok", "masked"]
    assert served.verdict(" {}") == served.verdict("{} ") == "masked"
    tight = Served(reading_of(schema, style=JsonStyle(max_whitespace=1)), engine)
    assert [tight.verdict(t) for t in ('{ "a" : [ ] }', '{"a":[  ]}')] == ["ok", "masked"]
    fixed = Served(reading_of(schema, style=JsonStyle(any_whitespace=False)), engine)
    assert [fixed.verdict(t) for t in (json.dumps(value), '{"a":[]}')] == ["ok", "masked"]


def test_a_pydantic_model(engine):
    import datetime
    import decimal
    import ipaddress
    from typing import Annotated, Literal

    import pydantic

    class Cat(pydantic.BaseModel):
        kind: Literal["cat"]
        friends: list["Cat"] = []

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"]

    class Owner(pydantic.BaseModel):
        id: pydantic.UUID4
        site: pydantic.HttpUrl
        pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
        born: datetime.datetime | None
        stay: datetime.timedelta
        place: tuple[float, float]
        tags: set[str]
        price: decimal.Decimal
        host: ipaddress.IPv4Address
        counts: dict[str, pydantic.PositiveInt]

    owner = Owner(
        id="0b8f6a52-3c1d-4e7a-9f20-6d5c4b3a2918",
        site="https://example.org/a?b=c",
        pet={"kind": "cat", "friends": [{"kind": "cat"}]},
        born="2024-02-29T10:00:00.25Z",
        stay=datetime.timedelta(days=2, hours=3),
        place=(1.5, -2e-7),
        tags={"a"},
        price="19.99",
        host="10.0.0.1",
        counts={"x": 1},
    )
    served = Served(reading_of(Owner.model_json_schema()), engine)
    assert served.verdict(owner.model_dump_json(indent=2)) == "ok"
    assert served.verdict(owner.model_dump_json().replace("-4e7a", "-1e7a")) == "masked"


@pytest.mark.parametrize("named", [True, False])
def test_the_schemas_that_wrap_required_tool_calls(named, engine):
    parameters = props(a=STR, b={"$ref": "#/properties/a"}, c={"$ref": "#/definitions/n"})
    parameters["definitions"] = {"n": INT}
    call = {"properties": {"name": STR | {"enum": ["f"]}, "parameters": parameters}}
    call["required"] = ["name", "parameters"]
    items = call if named else {"type": "object", "anyOf": [call]}
    served = Served(reading_of({"type": "array", "minItems": 1, "items": items}), engine)
    assert served.check is None
    assert served.verdict('[{"name": "f", "parameters": {"b": "x", "c": 1}}]') == "ok"
    assert {served.verdict(t) for t in ("[]", "[1]", '[{"name": "f"}]')} == {"masked"}

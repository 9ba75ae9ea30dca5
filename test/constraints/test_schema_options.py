"""The options of a schema: `x-grammar-guard`, a request's marks, and the server's defaults."""

import itertools
import json
import re

import pytest

from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.options import marked, marked_tag
from grammar_guard.errors import Cause, GuardError
from support.schemas import Served, reading_of

INT = {"type": "integer"}
ABC = {"type": "object", "properties": dict.fromkeys("abc", INT), "required": ["c", "a"]}
CHECKED = INT | {"multipleOf": 7919}


def stating(schema, **options):
    return schema | {"x-grammar-guard": options}


def allowed(served, *texts):
    return [text for text in texts if served.verdict(text) == "ok"]


def orders(reading, template="%s"):
    """The sequences of up to four keys that can be written."""
    served = Served(reading)
    keys = ("".join(k) for size in range(5) for k in itertools.product("abcx", repeat=size))
    texts = {each: template % ("{" + ",".join(f'"{k}":1' for k in each) + "}") for each in keys}
    return {each for each, text in texts.items() if served.verdict(text) == "ok"}


DECLARED = {"ac", "abc"}
LOOSE = DECLARED | {"bac", "acb"}
ANY = LOOSE | {"ca", "bca", "cab", "cba"}


@pytest.mark.parametrize(
    ("schema", "settings", "wanted"),
    [
        (ABC, {}, LOOSE),
        (ABC, {"engine": "xgrammar"}, DECLARED),
        (stating(ABC, key_order="loose"), {}, LOOSE),
        (stating(ABC, key_order="any"), {}, ANY),
        (ABC, {"key_order": "declared"}, DECLARED),
        (stating(ABC, key_order="declared"), {"key_order": "any"}, DECLARED),
        (marked(ABC, tool=True), {}, LOOSE),
        (marked(ABC, tool=True), {"tool_key_order": "declared"}, DECLARED),
        (marked(stating(ABC, key_order="any"), tool=True), {}, ANY),
        (stating(ABC, undeclared_keys=True), {"key_order": "declared"}, DECLARED | {"acx", "abcx"}),
        (ABC, {"undeclared_keys": True, "key_order": "declared"}, DECLARED | {"acx", "abcx"}),
        (marked(ABC, undeclared_keys=False), {"undeclared_keys": True}, LOOSE),
        (stating(ABC | {"additionalProperties": False}, undeclared_keys=True), {}, LOOSE),
        (
            stating(ABC | {"maxProperties": 3}, key_order="loose", undeclared_keys=True),
            {},
            LOOSE | {"xac", "axc", "acx"},
        ),
        (stating({"$ref": "#/$defs/a", "$defs": {"a": ABC}}, key_order="loose"), {}, LOOSE),
        ({"anyOf": [stating(ABC, key_order="loose"), {"type": "null"}]}, {}, LOOSE),
    ],
)
def test_the_keys_that_can_be_written(schema, settings, wanted):
    reading = reading_of(schema, **settings)
    assert reading.check is None and orders(reading) == wanted


def test_options_reach_nested_objects():
    assert orders(reading_of(stating({"items": ABC}, key_order="loose")), "[%s]") == LOOSE


def test_any_order_in_a_tag_frees_every_key_with_no_final_check():
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": ABC}}
    assert orders(reading_of(marked_tag(tag, tool=True), "structural_tag")) == LOOSE
    tag["format"]["any_order"] = True
    reading = reading_of(marked_tag(tag, tool=True), "structural_tag")
    assert reading.check is None and orders(reading) == ANY


def test_each_wrapped_tool_has_its_own_options_and_definitions():
    def call(name, parameters):
        properties = {"name": {"const": name}, "parameters": marked(parameters, tool=True)}
        return {"properties": properties, "required": ["name", "parameters"]}

    first = {"$ref": "#/$defs/it", "$defs": {"it": ABC}}
    second = {"$ref": "#/$defs/it", "$defs": {"it": ABC | {"required": ["b"], "maxProperties": 1}}}
    calls = [call("f", first), call("g", stating(second, max_whitespace=0))]
    reading = reading_of({"type": "array", "items": {"anyOf": calls}})
    assert orders(reading, '[{"name": "f", "parameters": %s}]') == LOOSE
    assert orders(reading, '[{"name": "g", "parameters": %s}]') == {"b"}
    assert not orders(reading, '[{"parameters": %s, "name": "f"}]')
    assert not allowed(Served(reading), '[{"name": "g", "parameters": {"b": 1}}]')


def test_hundreds_of_optional_keys_come_in_any_order_and_once():
    keys = [f"key_{n}" for n in range(600)]
    served = Served(reading_of({"properties": dict.fromkeys(keys, INT)}, key_order="loose"))
    text = json.dumps(dict.fromkeys(keys[::-7], 1))
    assert allowed(served, text, text.replace("}", ', "key_599": 1}')) == [text]


@pytest.mark.parametrize("base", [{"type": "object"}, {}])
def test_whitespace(base):
    texts = compact, usual, wide = '{"a":[1,{}]}', '{"a": [1, {}]}', '{"a": [1,   {}]}'

    def spaced(schema, style=None, **settings):
        return allowed(Served(reading_of(schema, style=style, **settings)), *texts)

    fixed = JsonStyle(any_whitespace=False)
    assert spaced(stating(base, max_whitespace=0)) == [compact]
    assert spaced(stating(base, max_whitespace=2)) == [compact, usual]
    assert spaced(stating(base, max_whitespace=3), max_whitespace=1) == [compact, usual, wide]
    assert spaced(marked(base, any_whitespace=False)) == spaced(base, fixed) == [usual]
    assert spaced(stating(base, max_whitespace=0), fixed) == [compact]


def test_mask_only_is_on_if_the_server_or_any_schema_says_so():
    assert reading_of(stating(CHECKED, mask_only=False)).check
    assert reading_of(stating(INT, mask_only=True)).check is None
    for schema, settings in [
        (stating(CHECKED, mask_only=True), {}),
        (stating(CHECKED, mask_only=False), {"mask_only": True}),
        ({"prefixItems": [marked(stating(INT, mask_only=True), tool=True), CHECKED]}, {}),
    ]:
        with pytest.raises(GuardError, match="no mask can enforce: multipleOf"):
            reading_of(schema, **settings)


def test_close_in_budget_is_on_if_any_schema_says_so_and_else_by_default():
    on, off = (stating(INT, close_in_budget=value) for value in (True, False))
    assert reading_of({"prefixItems": [off, on]}).close_in_budget
    assert reading_of("a", "regex", close_in_budget=True).close_in_budget
    assert not reading_of(INT).close_in_budget
    assert not reading_of(off, close_in_budget=True).close_in_budget
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": on}}
    assert reading_of(tag, "structural_tag").close_in_budget


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("loose", "must be an object"),
        ({"keyorder": "loose"}, 'no option "keyorder"; there are: key_order'),
        ({"tool": True}, 'no option "tool"'),
        ({"key_order": "sorted"}, "key_order must be one of declared, loose, any"),
        ({"key_order": ["loose"]}, "key_order must be one of"),
        ({"undeclared_keys": "true"}, "must be true or false"),
        ({"close_in_budget": 1}, "must be true or false"),
        ({"max_whitespace": -1}, "must be a whole number"),
        ({"max_whitespace": True}, "must be a whole number"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(GuardError, match=message) as caught:
        reading_of(INT | {"x-grammar-guard": options})
    assert caught.value.cause is Cause.INVALID_CONSTRAINT
    assert caught.value.detail.startswith("x-grammar-guard at the root")


@pytest.mark.parametrize("keyword", ["x_grammar_guard", "X-Grammar-Guard", "xGrammarGuard"])
def test_a_misspelt_keyword_is_refused_but_may_name_a_property(keyword):
    with pytest.raises(GuardError, match=r"at /items has to be spelt x-grammar-guard"):
        reading_of({"items": {keyword: {}}})
    assert allowed(Served(reading_of({"properties": {keyword: INT}})), f'{{"{keyword}":1}}')


@pytest.mark.parametrize("beside", ["$ref", "allOf", "anyOf"])
def test_nullable_beside_other_schemas(beside):
    link = {"$ref": "#/$defs/n"}
    inner = (link if beside == "$ref" else {beside: [link]}) | {"nullable": True}
    served = Served(reading_of({"items": inner, "$defs": {"n": INT}}))
    assert allowed(served, "[null, 1]", '["a"]') == ["[null, 1]"]


@pytest.mark.parametrize("grammar", [("regex", 'a+"'), ("lark", 'start: "a" start | "a\\""')])
def test_a_strings_grammar_holds_at_any_depth(grammar):
    string = {
        "type": "string",
        "x-grammar": dict(zip(("syntax", "definition"), grammar, strict=True)),
    }
    nested = {"items": {"additionalProperties": {"anyOf": [string, INT]}}}
    served = Served(reading_of(nested, mask_only=True))
    assert allowed(served, '[{"k": "aa\\""}]', '[{"k": "b"}]') == ['[{"k": "aa\\""}]']
    negated = Served(reading_of({"type": "string", "not": string}))
    assert allowed(negated, '"aa\\""', '"b"') == ['"b"']


def test_a_long_list_of_choices_is_served():
    choices = [f"item ({number}) | of many." if number else "" for number in range(50_000)]
    served = Served(reading_of(f"(?:{'|'.join(map(re.escape, choices))})", "regex"))
    assert allowed(served, "", choices[-1], choices[1][:-1]) == ["", choices[-1]]

"""Each model family's notation for arguments: what the masks allow, and how it is read back."""

import json
import random
from typing import get_args

import jsonschema
import pytest
import xgrammar
from xgrammar.structural_tag import JSONSchemaFormat
from xgrammar.testing import _is_grammar_accept_string

from grammar_guard.constraints.styles.table import STYLES
from grammar_guard.constraints.tags import read_value
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.schemas import Served, reading_of
from support.sentences import sentence

OFFERED = get_args(JSONSchemaFormat.model_fields["style"].annotation)
NS = "]<]minimax[>["


def obj(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def styled(schema, style, **options):
    return {"type": "json_schema", "json_schema": schema, "style": style, **options}


def call(format):
    tag = {"type": "tag", "begin": "<f>", "content": format, "end": "</f>"}
    return reading_of({"format": tag}, "structural_tag")


def decoded(format, text):
    readings = read_value(format, text, 0, Settings())
    return next(json.loads(value) for value, end in readings if not text[end:].strip())


def written(value, style, key=None, depth=0):
    """As the family's chat template writes it. It does not use the table under test."""
    if style == "json":
        return json.dumps(value, ensure_ascii=False)
    is_text, is_nested = isinstance(value, str), style in ("gemma", "cohere_xml", "minimax_m3_xml")
    body = value if is_text else json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict | list) and (is_nested or not depth):
        pairs = value.items() if isinstance(value, dict) else [(None, each) for each in value]
        parts = [written(each, style, name, depth + 1) for name, each in pairs]
        body = body[0] + ",".join(parts) + body[-1] if style == "gemma" else "".join(parts)
    if style == "gemma":
        return (f"{key}:" if key else "") + (f'<|"|>{body}<|"|>' if is_text else body)
    names = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}
    cohere = {str: "raw", dict: "dict", list: "list"}.get(type(value), "json")
    deepseek = f'parameter name="{key}" string="{json.dumps(is_text)}">{body}'
    return body if not depth else {
        "qwen_xml": f"<parameter={key}>\n{body}\n</parameter>\n",
        "minimax_xml": f'<parameter name="{key}">{body}</parameter>\n',
        "glm_xml": f"<arg_key>{key}</arg_key>\n<arg_value>{body}</arg_value>",
        "deepseek_xml": f"<｜DSML｜{deepseek}</｜DSML｜parameter>\n",
        "deepseek_v4_1_xml": f"<｜DSML｜ {deepseek}</｜DSML｜ parameter>\n",
        "kimi_k3_xml": f'<|open|>argument key="{key}" type="{names.get(type(value), "number")}"'
        f"<|sep|>{body}<|close|>argument<|sep|>",
        "cohere_xml": "<cofl:value" + f' name="{key}"' * bool(key)
        + f' type="{cohere}">{body}</cofl:value>',
        "minimax_m3_xml": f"{NS}<{key or 'item'}>{body}{NS}</{key or 'item'}>",
    }[style]  # fmt: skip


def test_every_style_of_the_installed_xgrammar_is_known():
    assert set(OFFERED) <= set(STYLES)


def test_an_unknown_style_is_refused():
    with pytest.raises(GuardError, match="/format/content/style must be one of json, qwen_xml"):
        call(styled({}, "next_xml"))


def row(kind, value):
    return obj(("kind", "value"), kind={"const": kind}, value=value)


ARGUMENTS = obj(
    ["text"],
    text={"type": "string"},
    code={"type": "string", "pattern": "^[a-z<]+$", "maxLength": 3},
    size={"type": "integer", "maximum": 9},
    unit={"enum": ["cm", 7, None]},
    note={"type": ["string", "null"], "minLength": 1, "maxLength": 2},
    day={"type": "string", "format": "date"},
    rows={
        "type": "array",
        "maxItems": 2,
        "items": {"anyOf": [row("a", {"type": "string"}), row("b", {"$ref": "#/$defs/small"})]},
    },
    sets={"type": "array", "items": {"type": "array", "maxItems": 0}, "uniqueItems": True},
) | {"$defs": {"small": {"type": "number", "minimum": 0, "maximum": 5}}}


@pytest.mark.parametrize("style", STYLES)
def test_a_style_keeps_every_rule_and_reads_back_what_was_written(style):
    format = styled(ARGUMENTS, style)
    served = Served(call(format))

    def verdict(**value):
        text = written(value, style)
        if (found := served.verdict(f"<f>{text}</f>")) == "ok":
            assert decoded(format, text) == value
        return found

    assert verdict(text='a "b" </f>\n<c>', code="a<", size=9, unit="cm", note=None) == "ok"
    assert verdict(text="null", unit=7, note="12", day="2024-02-29", sets=[[]]) == "ok"
    assert verdict(text="7", rows=[{"kind": "a", "value": "5"}, {"kind": "b", "value": 5}]) == "ok"
    assert verdict(text="", sets=[[], []]) == "failed"
    assert verdict(size=1) == "masked"
    for wrong in (
        {"other": 1},
        {"code": "abcd"},
        {"code": "A"},
        {"size": 10},
        {"unit": "km"},
        {"note": ""},
        {"note": "abc"},
        {"day": "2023-02-29"},
        {"rows": [{"kind": "b", "value": 6}]},
        {"rows": [{"kind": "a"}]},
    ):
        assert verdict(text="", **wrong) == "masked", wrong


SCHEMAS = [
    ARGUMENTS,
    obj(["a b"], **{"a b": {"type": "boolean"}, 'q"&>': {"enum": ["\nx", "y\n", 1.5]}}),
    obj(lines={"type": "string", "pattern": "^[a\n]+$", "minLength": 2, "maxLength": 3}),
    obj(other={"type": "string", "not": {"enum": ["", "a"]}}, next={"$ref": "#"}),
    obj(n={"type": "integer"}) | {"additionalProperties": {"type": ["boolean", "array"]}},
    {"patternProperties": {"^x-[a-z]$": {"type": "integer"}}, "additionalProperties": False},
    {},
    {"type": "string", "maxLength": 3},
    {"type": ["number", "null"]},
    {"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}], "minItems": 1},
]


@pytest.mark.parametrize("style", STYLES)
def test_a_random_reply_decodes_to_a_valid_value(style):
    rng, valid = random.Random(0), 0
    for schema in SCHEMAS:
        format = styled(schema, style)
        reading = call(format)
        served = Served(reading)
        for reply in filter(None, (sentence(reading.form, rng) for _ in range(6))):
            if (verdict := served.verdict(reply)) == "failed":
                assert served.deferred
                known = ("uniqueItems", "duplicate keys", *["not follow"] * ("m3" in style))
                assert any(rule in served.fault(reply) for rule in known), reply
            elif verdict == "ok":
                jsonschema.Draft202012Validator(schema).validate(decoded(format, reply[3:-4]))
                valid += 1
    assert valid > 35


@pytest.mark.parametrize("style", OFFERED)
def test_xgrammar_takes_what_we_write(style):
    inner = obj(["b"], b={"type": "boolean"}, s={"type": "string"})
    items = {"type": "array", "items": inner}
    schema = obj(n={"type": "integer", "minimum": 0}, e={"enum": ["x", "y"]}, items=items)
    tag = {"type": "structural_tag", "format": styled(schema, style)}
    # In these two we allow whitespace between items and in an empty object, and xgrammar does not.
    spaces = 0 if style in ("cohere_xml", "minimax_m3_xml") else 64
    reading = reading_of(tag, "structural_tag", max_whitespace=spaces)
    stock = xgrammar.Grammar.from_structural_tag(tag)
    served, rng = Served(reading), random.Random(0)
    replies = [sentence(reading.form, rng) for _ in range(20)]
    # xgrammar has no carriage return among its whitespace.
    kept = [each for each in replies if "\r" not in each and served.verdict(each) == "ok"]
    assert len(kept) > 5
    assert [each for each in kept if not _is_grammar_accept_string(stock, each)] == []


def test_a_marker_inside_json_does_not_end_the_parameter():
    format = styled(obj(a={"type": "array"}, b={"type": "boolean"}), "qwen_xml")
    text = '<parameter=a>["</parameter>"]</parameter><parameter=b> true\n</parameter>'
    assert decoded(format, text) == {"a": ["</parameter>"], "b": True}


def test_a_bare_string_cannot_hold_the_end_of_its_tag():
    served = Served(call(styled({"type": "string", "maxLength": 9}, "qwen_xml")))
    assert [served.verdict(f"<f>{text}</f>") for text in ("a</f", "a</f>b")] == ["ok", "masked"]


def test_an_undeclared_key_must_be_closed_by_its_own_name():
    served = Served(call(styled({"additionalProperties": {"type": "integer"}}, "minimax_m3_xml")))
    verdicts = [served.verdict(f"<f>{NS}<a>1{NS}</{key}></f>") for key in "ab"]
    assert verdicts == ["ok", "failed"]


@pytest.mark.parametrize("style", STYLES)
def test_excluded_strings(style):
    schema = obj(a={"type": "array", "items": {"maxLength": 5}}, b={"enum": ["no", "on"]})
    served = Served(call(styled(schema | {"additionalProperties": True}, style, excludes=["no"])))
    values = [{"a": ["n o"], "b": "on", "c": "x"}, {"a": ["a no"]}, {"b": "no"}, {"know": 1}]
    verdicts = [served.verdict(f"<f>{written(value, style)}</f>") for value in values]
    assert verdicts == ["ok", "masked", "masked", "masked"]


@pytest.mark.parametrize("style", STYLES)
def test_a_string_follows_its_grammar_inside_the_styles_quoting(style):
    def verdicts(syntax, definition, *texts):
        string = {"type": "string", "x-grammar": {"syntax": syntax, "definition": definition}}
        format = styled(obj(["input"], input=string), style)
        served = Served(call(format))
        for text in texts:
            reply = written({"input": text}, style)
            if (verdict := served.verdict(f"<f>{reply}</f>")) == "ok":
                assert decoded(format, reply) == {"input": text}
            yield verdict

    lark = 'start: "(" start ")" | ESCAPED_STRING "\\n."\n%import common.ESCAPED_STRING'
    assert list(verdicts("lark", lark, '(("a\\"é"\n.))', '("a"\n.')) == ["ok", "masked"]
    regex = r"([a-z]+)\t\1"
    assert list(verdicts("regex", regex, "ab\tab", "ab\tb", "ab")) == ["ok", "failed", "masked"]
    sets = 'start: %json {"type": "array", "items": {"type": "string"}, "uniqueItems": true}'
    assert list(verdicts("lark", sets, '["a", "b"]', '["a", "a"]')) == ["ok", "failed"]


def test_other_rules_beside_a_strings_grammar_are_checked_at_the_end():
    string = {"type": "string", "x-grammar": {"syntax": "regex", "definition": "a+"}}
    assert call(styled(obj(input=string), "json")).check is None
    string["x-grammar"] = {"syntax": "lark", "definition": 'start: "a" start?'}
    served = Served(call(styled(string | {"maxLength": 2}, "glm_xml")))
    assert [served.verdict(f"<f>{text}</f>") for text in ("aa", "aaa")] == ["ok", "failed"]


@pytest.mark.parametrize(
    ("grammar", "cause", "message"),
    [
        ({"syntax": "lark"}, Cause.INVALID_CONSTRAINT, "x-grammar at /format/content/json_schema"),
        ({"syntax": "lark", "definition": "start: ("}, Cause.INVALID_CONSTRAINT, "column 8"),
        ({"syntax": "lark", "definition": "start: <a>"}, Cause.UNSUPPORTED, "cannot name a token"),
    ],
)
def test_a_bad_grammar_for_a_string_is_refused(grammar, cause, message):
    with pytest.raises(GuardError, match=message) as caught:
        call(styled({"type": "string", "x-grammar": grammar}, "json"))
    assert caught.value.cause is cause

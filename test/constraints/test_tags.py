"""Structural tags, as xgrammar runs them and as their equivalent grammar does."""

import json
import random

import pytest
import xgrammar
from xgrammar.builtin_structural_tag import _structural_tag_registry, get_model_structural_tag
from xgrammar.testing import _is_grammar_accept_string

from grammar_guard.constraints.tags import with_vocabulary
from grammar_guard.constraints.tags.check import TagCheck
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.schemas import Served, reading_of

LIST = {"type": "array", "items": {"type": "string"}}
# Beside `prefixItems`, uniqueness is left to the final check.
SET = LIST | {"prefixItems": [{"type": "string"}], "uniqueItems": True}
ANY_TEXT = {"type": "any_text"}


@pytest.fixture(params=["xgrammar", "automaton"])
def engine(request):
    return request.param


def const(value):
    return {"type": "const_string", "value": value}


def schema(value, **options):
    return {"type": "json_schema", "json_schema": value, **options}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def sequence(*elements):
    return {"type": "sequence", "elements": list(elements)}


def triggered(triggers, *tags, **options):
    return {"type": "triggered_tags", "triggers": triggers, "tags": list(tags), **options}


def read(format):
    return reading_of({"type": "structural_tag", "format": format}, "structural_tag")


def verdicts(served, *texts):
    return [served.verdict(text) for text in texts]


def test_the_legacy_form(engine):
    structures = [
        {"begin": "<f=a>", "schema": SET, "end": "</f>"},
        {"begin": "<f=b>", "end": "</f>"},
    ]
    legacy = {"type": "structural_tag", "structures": structures, "triggers": ["<f=", "<unused"]}
    served = Served(reading_of(legacy, "structural_tag"), engine)
    assert served.deferred == ("uniqueItems at /structures/0/schema",)
    assert verdicts(served, "hi", 'x<f=a>["a"]</f>y<f=b>7</f>') == ["ok", "ok"]
    assert verdicts(served, "<f=c>", "<f=a>7</f>", "<unused") == ["masked"] * 3
    assert "/structures/0/schema/uniqueItems" in served.fault('<f=b>7</f><f=a>["a","a"]</f>')
    required = Served(reading_of(legacy | {"at_least_one": True}, "structural_tag"), engine)
    assert verdicts(required, "hi", "<f=b>7</f>") == ["masked", "ok"]


def test_whitespace_is_bounded(engine):
    served = Served(read(tag("<", schema(LIST), ">")), engine)
    assert served.check is None
    assert verdicts(served, f"<[{' ' * 64}]>", f"<[{' ' * 65}]>") == ["ok", "masked"]
    own = Served(read(tag("<", schema(LIST, max_whitespace_cnt=2), ">")), engine)
    assert verdicts(own, "<[  ]>", "<[   ]>") == ["ok", "masked"]


def test_markers_inside_strings_do_not_mislead_the_check(engine):
    served = Served(read(triggered(["<f>"], tag("<f>", schema(SET), "</f>"))), engine)
    inner = json.dumps('</f><f>["a","a"]</f>')
    assert served.verdict(f'<f>[{inner},"b"]</f>') == "ok"
    assert served.verdict(f"<f>[{inner},{inner}]</f>") == "failed"


def test_tags_that_share_a_begin_pass_if_either_does(engine):
    short = LIST | {"maxItems": 2}
    tags = [tag("<f>", schema(each), "</f>") for each in (SET, short)]
    served = Served(read(triggered(["<f>"], *tags)), engine)
    assert verdicts(served, '<f>["a","a"]</f>', '<f>["a","b","c"]</f>') == ["ok", "ok"]
    assert "uniqueItems" in served.fault('<f>["a","a","c"]</f>')


def test_regexes_and_grammars_are_read_and_found(engine):
    brackets = {"type": "grammar", "grammar": 'root ::= root "[" root "]" | ""'}
    twice = {"type": "regex", "pattern": r"\A(?P<w>[a-z]+)-(?P=w)"}
    served = Served(read(sequence(brackets, schema(SET), twice, const("x"))), engine)
    assert served.verdict('[[]][]["a"]ab-abx') == "ok"
    assert "uniqueItems" in served.fault('[[]]["a","a"]ab-abx')
    assert "/format/elements/2" in served.fault("[]ab-acx")


def test_a_number_may_be_followed_by_what_looks_like_more(engine):
    served = Served(read(sequence(schema({"type": "number"}), const(".e"), schema(SET))), engine)
    assert verdicts(served, "1.e[]", "1.5.e[]", '1.e["",""]') == ["ok", "ok", "failed"]


def test_string_rules_are_combined_or_else_deferred():
    code = schema({"type": "string", "pattern": "^(ab|c)+$", "maxLength": 3})
    exact = read(tag("<", code, ">"))
    assert exact.check is None
    assert verdicts(Served(exact), '<"abc">', '<"abab">') == ["ok", "masked"]
    by_token = read(tag({"type": "token", "token": "<"}, code, ">"))
    assert by_token.form.equivalent is None
    assert verdicts(Served(by_token), '<"abc">', '<"abab">') == ["ok", "failed"]


def test_tokens_named_by_id_are_found_with_the_vocabulary():
    call = tag({"type": "token", "token": 1}, schema(SET), {"type": "token", "token": 2})
    reading = read({"type": "token_triggered_tags", "trigger_tokens": [1], "tags": [call]})
    check = with_vocabulary(reading.check, [b"a", b"<call>", b"</call>"])
    check('text<call>["a"]</call>')
    with pytest.raises(GuardError, match="uniqueItems"):
        check('text<call>["a","a"]</call>')


def test_any_order_and_excludes(engine):
    pair = {"properties": {"a": LIST, "b": SET}, "required": ["a", "b"]}
    served = Served(read(schema(pair, any_order=True)), engine)
    assert verdicts(served, '{"b":[],"a":[]}', '{"a":[],"a":[]}', '{"a":[]}') == [
        "ok",
        "masked",
        "masked",
    ]
    if "excludes" in xgrammar.structural_tag.JSONSchemaFormat.model_fields:
        served = Served(read(schema(SET, excludes=["no"])), engine)
        assert verdicts(served, '["a"]', '["no"]', '["a","a"]') == ["ok", "masked", "failed"]


ARGUMENTS = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "code": {"type": "string", "pattern": "^[a-z<]+$", "maxLength": 3},
        "size": {"type": "integer", "maximum": 9},
        "unit": {"enum": ["cm", 7, None]},
        "note": {"type": ["string", "null"], "maxLength": 2},
        "tags": SET,
    },
    "required": ["text"],
}
PARAMETERS = {
    "qwen_xml": "<parameter={0}>\n{1}\n</parameter>\n",
    "minimax_xml": '<parameter name="{0}">{1}</parameter>\n',
    "glm_xml": "<arg_key>{0}</arg_key>\n<arg_value>{1}</arg_value>",
    "deepseek_xml": '<｜DSML｜parameter name="{0}" string="{2}">{1}</｜DSML｜parameter>\n',
}


@pytest.mark.parametrize("style", PARAMETERS)
def test_tagged_parameters(style, engine):
    def call(**values):
        written = (
            PARAMETERS[style].format(
                key, *((v, "true") if isinstance(v, str) else (json.dumps(v), "false"))
            )
            for key, v in values.items()
        )
        return served.verdict(f"<f>\n{''.join(written)}\n</f>")

    served = Served(read(tag("<f>\n", schema(ARGUMENTS, style=style), "\n</f>")), engine)
    assert call(text='a "b" </f>\n<c>', code="a<", size=9, unit="cm", note=None, tags=["a"]) == "ok"
    assert call(text="7", unit=7, note="12") == "ok"
    assert call(text="", tags=["a", "a"]) == "failed"
    assert call(size=1) == call(text="", size=10) == call(text="", other=1) == "masked"
    assert call(text="", code="abcd") == call(text="", unit="km") == "masked"
    rng = random.Random(0)
    stock = xgrammar.Grammar.from_structural_tag(
        {"type": "structural_tag", "format": schema({"type": "object"}, style=style)}
    )
    served = Served(
        read(schema({"properties": {"n": {"type": "integer"}, "e": {"enum": ["x"]}}}, style=style)),
        engine,
    )
    assert all(_is_grammar_accept_string(stock, served.walk(rng)) for _ in range(10))


def test_a_style_that_only_xgrammar_writes_is_vetted_and_bounded():
    native = read(schema(ARGUMENTS | {"maximum": 0.5}, style="cohere_xml")).form.format
    assert native["max_whitespace_cnt"] == 64 and json.loads(json.dumps(native)) == native
    with pytest.raises(GuardError, match="/format/json_schema"):
        read(schema({"$ref": "https://example.org/a"}, style="cohere_xml"))


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("model", sorted(_structural_tag_registry))
def test_the_built_in_tags_are_served(model, choice):
    parameters = {
        "type": "object",
        "properties": {"n": {"enum": [1, 2]}, "s": SET},
        "required": ["n"],
    }
    tools = [{"type": "function", "function": {"name": n, "parameters": parameters}} for n in "fg"]
    built = get_model_structural_tag(model, tools=tools, tool_choice=choice, reasoning=False)
    served = Served(reading_of(built.model_dump_json(), "structural_tag"))
    stock, rng = xgrammar.Grammar.from_structural_tag(built), random.Random(0)
    for reply in filter(None, (served.walk(rng, longest=600) for _ in range(3))):
        assert _is_grammar_accept_string(stock, reply), reply
        assert "uniqueItems" in (served.fault(reply) or "uniqueItems"), reply


def random_format(rng, depth):
    def word(most=3):
        return "".join(rng.choices("ab<", k=rng.randint(1, most)))

    def inner():
        return random_format(rng, depth - 1)

    def a_tag(begin=""):
        return tag(begin + word(1), inner(), rng.choice([word(), [word(), word()]]))

    if depth == 0:
        free = ANY_TEXT | {"excludes": [word() for _ in range(rng.randrange(3))]}
        return rng.choice([const(word()), free, {"type": "regex", "pattern": "a+b?"}])
    flags = {name: rng.random() < 0.3 for name in ("at_least_one", "stop_after_first")}
    trigger = "<" + word(2)
    return rng.choice(
        [
            lambda: sequence(inner(), inner()),
            lambda: {"type": "or", "elements": [inner(), inner()]},
            lambda: {"type": rng.choice(["optional", "star", "plus"]), "content": inner()},
            lambda: {"type": "repeat", "min": 1, "max": rng.choice([2, -1]), "content": inner()},
            a_tag,
            lambda: triggered([trigger], a_tag(trigger), a_tag(trigger), excludes=["bbb"], **flags),
            lambda: {"type": "tags_with_separator", "tags": [a_tag()], "separator": "b", **flags},
            lambda: {"type": "dispatch", "rules": [[trigger, inner()]], "loop": rng.random() < 0.5},
        ]
    )()


def examine(seed):
    rng = random.Random(seed)
    format = random_format(rng, rng.choice([1, 2]))
    reading = read(format)
    assert reading.form.equivalent is not None, format
    native, equivalent = (Served(reading, engine) for engine in ("xgrammar", "automaton"))
    parser = TagCheck(json.dumps({"format": format}), Settings())
    passed = 0
    for _ in range(60):
        text = "".join(rng.choices("ab<", k=rng.randrange(9)))
        verdict = native.verdict(text)
        assert equivalent.verdict(text) == verdict, (format, text, verdict)
        if verdict == "ok":
            parser(text)
            passed += 1
    return passed


def test_the_equivalent_and_the_check_agree_with_xgrammar():
    assert sum(map(examine, range(100))) > 1000


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ({"type": "nope"}, "/format/type"),
        (sequence(const("a"), const(1)), "/format/elements/1/value must be a string"),
        (triggered(["<f"], tag("<g", const("a"), ">")), "/format/tags/0/begin"),
        (triggered([""], tag("<g", const("a"), ">")), "/format/triggers/0"),
        (tag("<", schema({"type": "nope"}), ">"), "type at /format/content/json_schema"),
        (tag("<", schema(False), ">"), "match the schema at /format/content/json_schema"),
        (tag("<", ANY_TEXT, ""), "/format/end"),
        ({"type": "regex", "pattern": "a("}, "/format/pattern"),
        ({"type": "grammar", "grammar": "root ::= gone"}, "/format/grammar"),
        ({"type": "repeat", "min": 2, "max": 1, "content": const("a")}, "/format/max"),
        (None, "needs a format"),
    ],
)
def test_a_refusal_points_into_the_tag(format, message):
    with pytest.raises(GuardError) as caught:
        read(format)
    assert message in caught.value.detail
    assert caught.value.cause in (Cause.INVALID_CONSTRAINT, Cause.UNSATISFIABLE)


def test_deep_nesting_is_refused_by_name():
    format = const("a")
    for _ in range(200):
        format = {"type": "optional", "content": format}
    with pytest.raises(GuardError, match="GRAMMAR_GUARD_MAX_DEPTH"):
        read(format)

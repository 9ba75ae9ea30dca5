"""Structural tags, with their masks and their final check."""

import json
import random
from typing import get_args

import pytest
import xgrammar
from xgrammar.builtin_structural_tag import _structural_tag_registry, get_model_structural_tag
from xgrammar.testing import _is_grammar_accept_string

from grammar_guard.constraints.parsing import ParseCheck, with_vocabulary
from grammar_guard.constraints.tags.formats import _FIELDS
from grammar_guard.constraints.tags.structure import assemble_tag
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.schemas import Served, reading_of
from support.sentences import sentence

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


def test_string_rules_are_combined():
    code = schema({"type": "string", "pattern": "^(ab|c)+$", "maxLength": 3})
    exact = read(tag("<", code, ">"))
    assert exact.check is None
    assert verdicts(Served(exact), '<"abc">', '<"abab">') == ["ok", "masked"]
    by_token = read(tag({"type": "token", "token": "<"}, code, ">"))
    assert verdicts(Served(by_token), '<"abc">', '<"abab">') == ["ok", "masked"]


def test_beside_a_budget_of_tokens_every_rule_is_masked():
    short = {"type": "string", "pattern": "^(ab|c)+$", "maxLength": 3}
    long = {"type": "string", "pattern": "^(ab|c)+d.{1,900}$", "minLength": 9, "maxLength": 800}
    value = schema({"properties": {"a": short, "b": long}}, any_order=True)
    served = Served(read(sequence(tag("<", ANY_TEXT | {"max_tokens": 5}, ">"), value)))
    texts = ['<hm>{"a":"abc","b":"cd1234567"}', '<>{"a":"abab"}', '<>{"b":"cd1"}']
    assert verdicts(served, *texts) == ["ok", "masked", "masked"]


def test_a_budget_of_characters():
    served = Served(read(tag("<", ANY_TEXT | {"max_chars": 3}, "</>")))
    assert verdicts(served, "<é</</>", "<abcd</>", "<</></>") == ["ok", "masked", "masked"]


def test_lark_in_a_tag_keeps_its_final_check():
    lark = {"type": "grammar", "syntax": "lark", "grammar": f'start: "=" %json {json.dumps(SET)}'}
    served = Served(read(triggered(["<f>"], tag("<f>", lark, "</f>"))))
    assert verdicts(served, 'a<f>=["a"]</f>', '<f>=["a","a"]</f>') == ["ok", "failed"]


def test_markers_that_overlap_in_many_ways():
    markers = [f"ab{'a' * n}b{'c' * (n % 3)}ab" for n in range(1, 30)] + ["x" * 300]
    served = Served(read(ANY_TEXT | {"excludes": markers}))
    texts = ["abaabcab" + "x" * 299, "cababaabccabc", "x" * 300]
    assert verdicts(served, *texts) == ["ok", "masked", "masked"]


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


def test_every_format_of_the_installed_xgrammar_is_known_with_all_its_fields():
    for model in get_args(get_args(xgrammar.structural_tag.Format)[0]):
        kind = model.model_fields["type"].default.replace("qwen_xml_parameter", "json_schema")
        assert set(model.model_fields) <= {"type", *_FIELDS[kind]}, kind


BUILT_IN = """cohere deepseek_r1 deepseek_v3_1 deepseek_v3_2 deepseek_v4 deepseek_v4_1 exaone
    gemma_4 glm_4_7 harmony kimi kimi_k3 llama mimo minimax minimax_m3 qwen_3 qwen_3_5
    qwen_3_coder"""


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("model", sorted(_structural_tag_registry))
def test_a_built_in_tag_keeps_its_rules(model, choice):
    assert model in BUILT_IN.split()
    code = {"type": "string", "pattern": "^Q[a-z]+$", "maxLength": 3}
    parameters = {"type": "object", "properties": {"code": code}, "required": ["code"]}
    tools = [{"type": "function", "function": {"name": n, "parameters": parameters}} for n in "fg"]
    built = get_model_structural_tag(model, tools=tools, tool_choice=choice, reasoning=True)
    text = built.model_dump_json()
    # xgrammar refuses a string's rules in one style, so it gets none.
    loose = text.replace(',"pattern":"^Q[a-z]+$","maxLength":3', "")
    stock = xgrammar.Grammar.from_structural_tag(loose)
    reading = reading_of(text, "structural_tag", max_whitespace=0)
    served, rng = Served(reading), random.Random(0)
    assert reading.check is None
    replies = (sentence(reading.form, rng) for _ in range(200))
    reply = next(each for each in replies if each and "Q" in each and served.verdict(each) == "ok")
    assert served.verdict(reply.replace("Q", "Qabc")) == "masked"
    assert _is_grammar_accept_string(stock, reply)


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


def passes(check, text):
    try:
        check(text)
    except GuardError:
        return False
    return True


def has_nested_markers(format):
    """xgrammar misses a marker that lies inside another, or gives up the outer one too soon."""
    markers = set()

    def collect(value, field=""):
        if isinstance(value, dict):
            for name, each in value.items():
                collect(each, name)
        elif isinstance(value, list):
            for each in value:
                collect(each, field)
        elif field in ("triggers", "rules", "excludes", "end"):
            markers.add(value)

    collect(format)
    return any(inner in outer for inner in markers for outer in markers if inner != outer)


def examine(seed):
    rng = random.Random(seed)
    whole = {"type": "structural_tag", "format": random_format(rng, rng.choice([1, 2]))}
    served = Served(read(whole["format"]))
    parser = ParseCheck(assemble_tag, json.dumps(whole), Settings())
    stock = None if has_nested_markers(whole) else xgrammar.Grammar.from_structural_tag(whole)
    compared = 0
    for _ in range(30):
        text = "".join(rng.choices("ab<", k=rng.randrange(9)))
        is_allowed = served.verdict(text) == "ok"
        assert passes(parser, text) == is_allowed, (whole, text)
        if stock:
            assert _is_grammar_accept_string(stock, text) == is_allowed, (whole, text)
            compared += is_allowed
    return compared


def test_the_masks_the_check_and_xgrammar_agree():
    assert sum(map(examine, range(100))) > 200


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

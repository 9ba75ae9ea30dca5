"""Which engine serves what, and how llguidance's limits come out."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from llguidance import LLParserLimits

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import Engines, llg
from grammar_guard.matcher.graph import Graph
from grammar_guard.matcher.lexing import has_bare_text, mark_lexemes
from grammar_guard.settings import Settings
from support.masks import allowed
from support.vocabularies import toy

VOCAB = toy([bytes([byte]) for byte in range(256)])
SETTINGS = Settings(mask_cache_mb=0)
STRING = {"type": "string"}
PERSON = {"name": STRING, "age": {"type": "integer"}, "tags": {"type": "array", "items": STRING}}
JSON_GBNF = r"""
root   ::= "{" ws (string ":" ws value ("," ws string ":" ws value)*)? "}" ws
value  ::= root | string | [0-9]+ ws
string ::= "\"" ([^"\\] | "\\" ["\\n])%s "\"" ws
ws     ::= [ \n]{0,8}
"""


@pytest.fixture(scope="module")
def engines():
    engines = Engines(VOCAB, SETTINGS)
    engines.warm()
    return engines


def reading(kind, value):
    text = value if isinstance(value, str) else json.dumps(value)
    return read(Constraint(kind, text), JsonStyle(), SETTINGS)


def an_object(properties):
    return {"type": "object", "properties": properties}


def tools(schema, count=1):
    content = {"type": "json_schema", "json_schema": schema}
    tags = [{"begin": f"<f={n}>", "content": content, "end": "</f>"} for n in range(count)]
    return {"format": {"type": "triggered_tags", "triggers": ["<f="], "tags": tags}}


@pytest.mark.parametrize(
    "kind, value, text",
    [
        ("regex", "yes|no", "no"),
        ("regex", r"[0-9]{4}-[0-9]{2}", "2024-01"),
        ("regex", ".*", "any"),
        ("json_schema", an_object(PERSON), '{"name": "x", "age": 3}'),
        ("json_schema", an_object({"price": {"type": "number"}}), '{"price": 1.5}'),
        ("ebnf", JSON_GBNF % "*", '{"a": {}}'),
        ("structural_tag", tools(an_object(PERSON), 5), 'so <f=4>{"age": 3}</f>'),
    ],
)
def test_xgrammar_is_the_default(engines, kind, value, text):
    plan = engines.plan(reading(kind, value))
    matcher = engines.compile(plan).matcher()
    assert plan.engine == "xgrammar"
    assert all(map(matcher.accept, text.encode())) and matcher.is_complete()


@pytest.mark.parametrize(
    "kind, value, text",
    [
        ("regex", ".{1,100}", "any"),
        ("regex", "[a-z ]{1,128}", "a b"),
        ("regex", r"(\w+\s?){1,50}", "two words"),
        ("json_schema", {"type": "string", "maxLength": 32767}, '"a"'),
        ("json_schema", {"type": "string", "pattern": "^a", "minLength": 2}, '"ab"'),
        ("json_schema", an_object({f"p{n}": STRING for n in range(200)}), '{"p7": "x"}'),
        ("json_schema", {"enum": [f"item {n}" for n in range(2000)]}, '"item 77"'),
        ("ebnf", JSON_GBNF % "{0,200}", '{"a": {}}'),
        ("ebnf", 'root ::= "- " [^\\n]{1,200} "\\n" root?', "- a\n- b\n"),
        ("ebnf", 'root ::= "(" root ")" | ("a"{7,16} "b"?){3,12}', "(" + "a" * 21 + ")"),
        ("structural_tag", tools({"type": "string", "pattern": "^.{1,200}$"}), 'so <f=0>"a"</f>'),
    ],
)
def test_costly_constraints_go_to_llguidance_with_their_text_lexed(engines, kind, value, text):
    form = reading(kind, value).form
    plan = engines.plan(reading(kind, value))
    matcher = engines.compile(plan).matcher()
    assert plan.engine == "llguidance"
    assert all(map(matcher.accept, text.encode())) and matcher.is_complete()
    mark_lexemes(graph := Graph(getattr(form, "equivalent", form)))
    assert not has_bare_text(graph)


def test_text_that_cannot_be_lexed_stays_with_xgrammar_while_that_is_bearable(engines):
    grammar = 'root ::= .{1,%d} ("(" root ")")?'
    assert engines.plan(reading("ebnf", grammar % 5)).engine == "xgrammar"
    assert engines.plan(reading("ebnf", grammar % 100)).engine == "llguidance"


def test_a_trigger_inside_an_excluded_text_still_fires(engines):
    tag = {"begin": "b", "content": {"type": "const_string", "value": "!"}, "end": ";"}
    format = {"type": "triggered_tags", "triggers": ["b"], "tags": [tag], "excludes": ["abc"]}
    matcher = engines.compile(engines.plan(reading("structural_tag", {"format": format}))).matcher()
    assert all(map(matcher.accept, b"ab"))
    assert allowed(matcher, VOCAB) == ({ord("!")}, False)


def test_a_plan_does_not_depend_on_what_came_before(engines):
    for kind, value in (("ebnf", JSON_GBNF % "{0,200}"), ("json_schema", an_object(PERSON))):
        plan = engines.plan(reading(kind, value))
        assert pickle.loads(pickle.dumps(plan)) == Engines(VOCAB, SETTINGS).plan(
            reading(kind, value)
        )


def test_threads_compile_at_once():
    fresh = Engines(VOCAB, SETTINGS)
    plans = [fresh.plan(reading("regex", f"{n % 10}{'.{0,200}' * (n % 2)}")) for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        masks = pool.map(lambda plan: allowed(fresh.compile(plan).matcher(), VOCAB)[0], plans)
    assert list(masks) == [{ord("0") + n % 10} for n in range(20)]


def test_a_worn_out_lexer_fails_nobody(engines, monkeypatch):
    monkeypatch.setattr(llg, "_LIMITS", LLParserLimits(max_lexer_states=60))
    compiled = engines.compile(engines.plan(reading("regex", "(a{0,40}|b{0,40}|c{0,40})[d-z]{90}")))
    first_lexer = compiled.start
    bystander = compiled.matcher()
    assert bystander.accept(ord("a"))
    for letter in b"abc":
        matcher = compiled.matcher()
        for _ in range(30):
            assert letter in allowed(matcher, VOCAB)[0]
            assert matcher.accept(letter)
    assert compiled.start is not first_lexer
    assert bystander.accept(ord("a")) and not bystander.accept(ord("b"))


def test_passing_a_limit_is_an_error_and_not_an_end(engines, monkeypatch):
    monkeypatch.setattr(llg, "_LIMITS", LLParserLimits(max_lexer_states=20))
    compiled = engines.compile(engines.plan(reading("regex", "[a-z]{0,200}")))
    matcher = compiled.matcher()
    with pytest.raises(GuardError) as failure:
        for _ in range(100):
            assert ord("a") in allowed(matcher, VOCAB)[0]
            assert matcher.accept(ord("a"))
    assert failure.value.cause is Cause.MATCH_BUDGET
    assert ord("a") in allowed(compiled.matcher(), VOCAB)[0]


def test_a_grammar_past_llguidances_size_is_refused(engines, monkeypatch):
    monkeypatch.setattr(llg, "_LIMITS", LLParserLimits(max_grammar_size=50))
    with pytest.raises(GuardError) as failure:
        engines.compile(
            engines.plan(reading("json_schema", an_object({f"p{n}": STRING for n in range(50)})))
        )
    assert failure.value.cause is Cause.LIMIT

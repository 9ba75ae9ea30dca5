"""Control tokens are never text, and work where a grammar names them."""

import functools

import pytest

from grammar_guard.constraints import build
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Grammar, Token
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.schemas import reading_of
from support.vocabularies import NAMES, toy, vocabulary

TOY = toy([*(bytes([byte]) for byte in range(256)), b""], control=["<call>", "</call>", "<pad>"])
PADDING, CALL, END_CALL, OTHER, EOS = range(256, 261)
STRING = r'"([^"\\\x00-\x1f]|\\["\\n])*"'


@functools.cache
def real(name):
    return Engines(vocabulary(name, 40), Settings())


@pytest.fixture(scope="module", params=["automaton", "xgrammar"])
def engines(request):
    return Engines(TOY, Settings(engine=request.param))


def regex(text):
    return reading_of(text, "regex")


def embedded(text):
    return {"type": "regex", "pattern": text}


def token(name):
    return {"type": "token", "token": name}


def tag(format):
    return reading_of({"format": format}, "structural_tag")


def sequence(*elements):
    return tag({"type": "sequence", "elements": list(elements)})


def grammar(text):
    return reading_of(text, "ebnf")


def start(engines, reading):
    return engines.compile(engines.plan(reading)).matcher()


def not_text(matcher, *steps):
    """Takes the steps, then gives the ids in the mask that are not text."""
    for step in steps:
        for token in step if isinstance(step, bytes) else [step]:
            assert token in allowed(matcher, TOY)[0]
            assert matcher.accept(token)
    found = {token for token in allowed(matcher, TOY)[0] if not TOY.is_text(token)}
    assert not any(matcher.accept(token) for token in set(range(PADDING, EOS + 1)) - found)
    return found


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_open_text_takes_only_text_tokens(name):
    vocab = vocabulary(name, 40)
    others = vocab.control | vocab.end_ids | vocab.padding
    forms = [regex("(?s).*"), regex("(?s).{0,500}"), tag({"type": "any_text"})]
    masks = []
    for form in forms:
        matcher = start(real(name), form)
        masks.append(allowed(matcher, vocab))
        assert not any(map(matcher.accept, others))
    assert masks[0] == masks[1] == masks[2]
    tokens, complete = masks[0]
    assert complete and not tokens & others and len(tokens) > 0.95 * vocab.size


@pytest.mark.parametrize("name", ["llama3", "smollm2", "mistral-tekken", "mistral-spm"])
def test_a_spelled_control_token_is_allowed_in_its_place(name):
    vocab = vocabulary(name, 40)
    named = min(vocab.control - vocab.end_ids - vocab.reserved)
    plan = real(name).plan(Reading(Grammar((build.text(f"a{vocab.pieces[named].decode()}"),))))
    assert real(name).named_tokens(plan) == {named}
    matcher = real(name).compile(plan).matcher()
    assert not matcher.accept(named)
    assert matcher.accept(*vocab.spell(b"a"))
    assert allowed(matcher, vocab)[0] & vocab.control == {named}
    for way in ([named], vocab.spell(vocab.pieces[named])):
        assert all(map(matcher.accept, way)) and matcher.is_complete()
        matcher.rollback(len(way))


def test_xgrammar_keeps_a_token_that_merely_contains_a_rejected_one():
    vocab = vocabulary("llama3", 40)
    matcher = start(Engines(vocab, Settings(engine="xgrammar")), regex("lu(luk|x)"))
    assert vocab.pieces.index(b"luluk") in allowed(matcher, vocab)[0]


def test_a_named_token_is_not_string_content(engines):
    matcher = start(engines, regex(f"<call>{STRING}</call>"))
    assert not_text(matcher) == {CALL}
    assert not_text(matcher, CALL, b'"a') == set()
    assert not_text(matcher, b'</call>"') == {END_CALL}
    matcher.rollback(11)
    assert not_text(matcher) == {CALL}


@pytest.mark.parametrize("length", [None, *range(5, 12)])
def test_a_trigger_is_not_content_of_a_string_that_has_just_room_for_it(engines, length):
    string = {"type": "string"} | ({"maxLength": length} if length else {})
    content = {"type": "json_schema", "json_schema": string}
    call = {"type": "tag", "begin": "<call>", "content": content, "end": "</call>"}
    form = tag({"type": "triggered_tags", "triggers": ["<call>"], "tags": [call]})
    assert not_text(start(engines, form), CALL, b'"') == set()


def test_a_named_token_may_end_open_text(engines):
    assert not_text(start(engines, regex(r"[^\n]*</call>")), b"hm") == {END_CALL}


def test_an_end_id_is_only_ever_spelled_out(engines):
    plan = engines.plan(regex("<eos>"))
    matcher = engines.compile(plan).matcher()
    assert engines.named_tokens(plan) == not_text(matcher) == not_text(matcher, b"<eos>") == set()
    assert matcher.is_complete()


def test_a_special_token_fires_a_trigger(engines):
    call = {"type": "tag", "begin": "<call>", "content": embedded(STRING), "end": "</call>"}
    form = tag({"type": "triggered_tags", "triggers": ["<ca"], "tags": [call]})
    matcher = start(engines, form)
    assert OTHER not in not_text(matcher, b"so ")
    not_text(matcher, CALL)
    assert allowed(matcher, TOY) == ({ord('"')}, False)
    assert not_text(matcher, b'"') == set()
    assert not_text(matcher, b'"') == {END_CALL}
    assert matcher.accept(END_CALL) and matcher.is_complete()


@pytest.mark.parametrize("kind", ["any_text", "any_tokens"])
def test_open_text_stays_valid_utf8(engines, kind):
    matcher = start(engines, tag({"type": kind}))
    assert allowed(matcher, TOY) == ({*range(0x80), *range(0xC2, 0xF5)}, True)
    assert matcher.accept(0xED) and not matcher.accept(0xA0)
    assert allowed(matcher, TOY) == (set(range(0x80, 0xA0)), False)
    assert matcher.accept(0x80) and not matcher.is_complete()
    matcher.rollback(2)
    assert matcher.is_complete()


def test_a_frame_of_tokens(engines):
    thinking = {"type": "any_tokens", "exclude_tokens": [END_CALL, "<call>"], "max_tokens": 2}
    form = sequence(token("<call>"), thinking, token(END_CALL), embedded(".*"), token(END_CALL))
    assert engines.named_tokens(engines.plan(form)) == {CALL, END_CALL}
    matcher = start(engines, form)
    assert allowed(matcher, TOY) == ({CALL}, False)
    assert not_text(matcher, CALL, b"a") == {END_CALL}
    assert not_text(matcher, END_CALL, b"</call>") == {END_CALL}
    assert matcher.accept(END_CALL) and allowed(matcher, TOY) == (set(), True)


def test_a_format_that_closes_with_an_end_id_is_complete_just_before_it(engines):
    matcher = start(engines, sequence(embedded("ab"), token(EOS)))
    assert not_text(matcher, b"a") == set() and not matcher.is_complete()
    assert not_text(matcher, b"b") == set() and matcher.is_complete()
    assert allowed(matcher, TOY) == (set(), True)


def test_token_terminals_in_the_normal_form(engines):
    others = build.repeat(Token(names=("</call>", "a"), negated=True), 0, 2)
    items = (
        Token(names=("<call>",)),
        others,
        Token(ranges=((END_CALL, END_CALL),)),
        Token(("<eos>",)),
    )
    matcher = start(engines, Reading(Grammar((build.seq(*items),))))
    assert allowed(matcher, TOY) == ({CALL}, False)
    assert not_text(matcher, CALL) == {CALL, END_CALL}
    assert not matcher.accept(ord("a")) and not matcher.accept(0x80)
    assert not_text(matcher, b"\xc3") == set()
    assert not_text(matcher, b"\xa9") == {END_CALL}
    assert matcher.accept(END_CALL) and allowed(matcher, TOY) == (set(), True)


def test_an_intersection_inside_a_frame(engines):
    string = {"type": "string", "pattern": "^(ab|c)+$", "minLength": 2, "maxLength": 2}
    matcher = start(engines, sequence(token(CALL), {"json_schema": string}))
    not_text(matcher, CALL, b'"c')
    assert allowed(matcher, TOY) == ({ord("c")}, False)


@pytest.mark.parametrize(
    "source",
    [
        f'root ::= Token({CALL}) [^!]* "!" "</call>"',
        'root ::= <call> [^!]* "!" "</call>"',
        'start: <call> /[^!]*/ "!" "</call>" // <pad>',
        'start: <call> TEXT "!" "</call>"\nTEXT: /[^!]*/ & ~/b/',
    ],
)
def test_grammars_name_tokens(engines, source):
    plan = engines.plan(grammar(source))
    assert engines.named_tokens(plan) == {CALL, END_CALL}
    assert (plan.engine == "llguidance") == ("&" in source)
    matcher = engines.compile(plan).matcher()
    assert not_text(matcher) == {CALL}
    assert not not_text(matcher, CALL, b"a") & {CALL, OTHER, EOS}
    assert not_text(matcher, b"!") == {END_CALL}
    matcher.rollback(3)
    assert allowed(matcher, TOY) == ({CALL}, False)


_THINKING = {"begin": token(CALL), "content": {"type": "any_text", "max_tokens": 3}, "end": "!"}


@pytest.mark.parametrize(
    "reading",
    [
        lambda: sequence(_THINKING, embedded("[0-9]")),
        lambda: grammar('start: <call> text "!" /[0-9]/\ntext[max_tokens=3]: /[^!]*/'),
        lambda: grammar('root ::= <call> text "!" [0-9]\ntext[max_tokens=3] ::= [^!]*'),
    ],
)
def test_a_budget_of_tokens_ends_open_text(engines, reading):
    plan = engines.plan(reading())
    matcher = engines.compile(plan).matcher()
    not_text(matcher, CALL, b"abc")
    assert allowed(matcher, TOY) == ({ord("!")}, False)
    matcher.rollback(2)
    not_text(matcher, b"!7")
    assert matcher.is_complete()


@pytest.mark.parametrize(
    "reading, words",
    [
        (lambda: sequence(token("<nope>")), "no token '<nope>'"),
        (lambda: sequence(token(999)), "no token id 999"),
        (lambda: grammar('start: "SECRET" A\nA: "a" & B'), "unknown name"),
    ],
)
def test_refusals(engines, reading, words):
    with pytest.raises(GuardError, match=words) as refused:
        start(engines, reading())
    assert refused.value.cause is Cause.INVALID_CONSTRAINT
    assert not any(noise in refused.value.detail for noise in (".cc", "Check", "SECRET"))

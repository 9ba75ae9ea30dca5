"""Quotes, excluded phrases and bad words, against Python's own `in`."""

import functools
import json
import random

import pytest

from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.tags import read_value
from grammar_guard.errors import GuardError
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard_kernel.matcher import BadWords
from support.masks import allowed
from support.schemas import BYTES, Served, reading_of
from support.vocabularies import load, toy, vocabulary

LETTERS = 'ab"\né😀'
WORDS = ["ab", "ba", 'b"', '"a', '","', "a\\", "\\n", "\\u", "00e9", "éa", "abab", b"a\xc3"]
TOY = toy([*(bytes([byte]) for byte in range(256)), *WORDS], control=["<c>"])
CONTROL = TOY.size - 2


def string(low=0, high=None, **options):
    bounds = {"minLength": low} | ({} if high is None else {"maxLength": high})
    return {"type": "string", "x-grammar-guard": options} | bounds


@functools.cache
def engines(vocab, **settings):
    return Engines(vocab, Settings(**settings))


def opened(schema, prompt=None, vocab=TOY, kind="json_schema", **settings):
    reading, served = reading_of(schema, kind), engines(vocab, **settings)
    assert not reading.deferred
    return served.compile(served.plan(reading), prompt).matcher()


def takes(matcher, text):
    count = matcher.accept_all([*text.encode()])
    is_whole = count == len(text.encode()) and matcher.is_complete()
    matcher.rollback(count)
    return is_whole


def walk(matchers, rng, vocab=TOY):
    """A random reply. The masks have to be equal, and to hold just the tokens that are taken."""
    first, reply = matchers[0], b""
    while True:
        tokens, is_complete = allowed(first, vocab)
        assert all(allowed(each, vocab)[0] == tokens for each in matchers[1:]), reply
        for token in range(vocab.size - 1):
            assert first.accept(token) == (token in tokens), (reply, vocab.pieces[token])
            first.rollback(int(token in tokens))
        if is_complete:
            return reply.decode()
        liked = [t for t in sorted(tokens) if t > 255 or chr(t) in 'ab"\\nu]']
        token = rng.choice(liked if liked and rng.random() < 0.9 else sorted(tokens))
        assert all(each.accept(token) for each in matchers)
        reply += vocab.pieces[token]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_string_keeps_its_rules(seed):
    rng = random.Random(seed)

    def text(low, high):
        return "".join(rng.choices(LETTERS, k=rng.randint(low, high)))

    parts, quote = [text(4, 12), text(0, 6)], seed % 2 == 0
    prompt = [*parts[0].encode(), CONTROL, *parts[1].encode()]
    phrases = [text(2, 3) for _ in range(0 if seed % 4 == 0 else 3)]
    low, high = rng.choice([0, 3]), rng.choice([None, 4, 30])
    schema = string(low, high, quote=quote, excludes=phrases)

    def is_valid(value):
        fits = max(low, quote) <= len(value) <= (high or 99)
        is_found = not quote or any(value in part for part in parts)
        return fits and is_found and not any(phrase in value for phrase in phrases)

    if quote and not any(is_valid(p[at : at + max(low, 1)]) for p in parts for at in range(12)):
        with pytest.raises(ValueError, match="long enough to quote"):
            opened(schema, prompt)
        return
    matcher = opened(schema, prompt)
    for _ in range(60):
        value = rng.choice([text(0, 5), "".join(parts)[rng.randrange(9) :][: rng.randrange(7)]])
        for is_ascii in (False, True):
            assert takes(matcher, json.dumps(value, ensure_ascii=is_ascii)) == is_valid(value), (
                value
            )
    pair = {
        "type": "array",
        "items": schema,
        "maxItems": 2,
        "x-grammar-guard": {"max_whitespace": 0},
    }
    for _ in range(3):
        reply = walk([opened(pair, prompt), opened(pair, prompt, mask_cache_mb=0)], rng)
        assert all(map(is_valid, json.loads(reply))), reply


@pytest.mark.parametrize("seed", range(30))
def test_a_quote_begins_only_where_no_phrase_cuts_it_short(seed):
    rng = random.Random(seed)
    prompt, low = "".join(rng.choices("abé😀", k=24)), rng.randint(1, 7)
    phrases = [prompt[at : at + rng.randint(1, 4)] for at in rng.sample(range(24), 3)]
    stretches = {prompt[at : at + low] for at in range(25 - low)}
    valid = {each.encode() for each in stretches if not any(p in each for p in phrases)}
    schema = {"anyOf": [string(low, low, quote=True, excludes=phrases), {"const": "-"}]}
    matcher = opened(schema, [*prompt.encode()], BYTES)

    def endings(text):
        tokens = allowed(matcher, BYTES)[0] - {ord("\\")}
        assert tokens, text
        for token in tokens - {ord('"')}:
            assert matcher.accept(token)
            yield from endings(text + bytes([token]))
            matcher.rollback(1)
        yield from [text] * (ord('"') in tokens)

    assert matcher.accept(ord('"')) and set(endings(b"")) == valid | {b"-"}


def test_a_quote_closes_in_budget():
    prompt = list('é"a\nb😀 and so on'.encode())
    for seed in range(20):
        rng, matcher = (
            random.Random(seed),
            opened(string(6, quote=True, close_in_budget=True), prompt),
        )
        matcher.set_budget(budget := matcher.need() + seed % 5)
        while not (mask := allowed(matcher, TOY))[1]:
            assert matcher.accept(rng.choice(sorted(mask[0])))
        assert matcher.length <= budget


def test_a_prompt_that_is_too_short_or_not_text():
    with pytest.raises(ValueError, match="long enough to quote"):
        opened(string(3, quote=True), [*b"ab", CONTROL, *b"c\xc3d\xa9", 10**9])
    optional = {
        "properties": {"q": string(3, quote=True)},
        "x-grammar-guard": {"max_whitespace": 0},
    }
    matcher = opened(optional, list(b"ab"))
    assert matcher.accept(ord("{")) and allowed(matcher, TOY)[0] == {ord("}")}


def test_options_reach_every_value_below_and_no_key():
    schema = {"properties": {"bad": {"enum": ["bad", "good"]}}, "additionalProperties": True}
    served = Served(reading_of(schema | {"x-grammar-guard": {"excludes": ["bad"]}}))
    assert served.verdict('{"bad": "good", "bad2": {"bad": ["ba d"]}}') == "ok"
    for text in ('{"bad": "bad"}', '{"a": [{"b": "too bad"}]}', '{"a": "b\\u0061d"}'):
        assert served.verdict(text) == "masked"


@pytest.mark.parametrize(("count", "verdict"), [(3, "masked"), (300, "failed")])
def test_phrases_beside_a_pattern(count, verdict):
    phrases = ["bad", *(f"word{number}" for number in range(count))]
    served = Served(reading_of(string(excludes=phrases) | {"pattern": "^[a-z ]+$"}))
    assert [served.verdict(text) for text in ('"so bad"', '"so b ad"')] == [verdict, "ok"]


WORD_LIST = "guarantee|refund|as an AI|warranty|promise"


@pytest.mark.parametrize(
    "rule",
    [
        {"not": {"pattern": WORD_LIST}},
        {"not": {"pattern": f"(?i)({WORD_LIST})"}},
        {"pattern": f"^(?!.*({WORD_LIST})).*$"},
        {"pattern": f"^(?!.*(?:{WORD_LIST}).*).+$", "maxLength": 40},
        {"pattern": f"^((?!{WORD_LIST}).)*$"},
    ],
)
def test_a_negated_list_of_words_is_masked(rule):
    served = Served(reading_of({"type": "string"} | rule, mask_only=True))
    texts = ('"no refu nd, café"', '"a rerefund"', '"a \\u0072efund"')
    assert [served.verdict(text) for text in texts] == ["ok", "masked", "masked"]


@pytest.mark.parametrize("style", ["qwen_xml", "glm_xml", "gemma"])
def test_a_quote_in_a_tags_style(style):
    schema = {"properties": {"q": string(quote=True)}, "required": ["q"]}
    tag = {"format": {"type": "json_schema", "json_schema": schema, "style": style}}
    template = {
        "qwen_xml": "<parameter=q>\n%s\n</parameter>",
        "glm_xml": "<arg_key>q</arg_key><arg_value>%s</arg_value>",
        "gemma": '{q:<|"|>%s<|"|>}',
    }[style]
    matcher = opened(tag, list(b'say "a"\nb'), kind="structural_tag")
    assert [takes(matcher, template % each) for each in ('"a"\nb', "ab", "")] == [
        True,
        False,
        False,
    ]


def in_style(value, style="qwen_xml"):
    schema = {"properties": {"q": value}, "required": ["q"]}
    return {"format": {"type": "json_schema", "json_schema": schema, "style": style}}


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (string(quote=True), ["\n\n\n", "\n\nb\n"], ["\n", "\n\n", "\n\n\n\n"]),
        (string(excludes=["\n"]), ["\nab\n", "ab"], ["\na\nb\n", "\n\nab\n"]),
        (string(excludes=["\na", "b\n"]), ["\nab\n"], ["\n\nab\n", "\nab\n\n"]),
    ],
)
def test_the_line_breaks_around_a_value_are_no_part_of_it(rule, good, bad):
    matcher = opened(in_style(rule), [*b"a\nb"], kind="structural_tag")
    assert [
        each for each in good + bad if takes(matcher, f"<parameter=q>{each}</parameter>")
    ] == good


def in_lark(schema):
    definition = f'start: "v=" %json {json.dumps(schema)}'
    return {"type": "string", "x-grammar": {"syntax": "lark", "definition": definition}}


@pytest.mark.parametrize("style", ["json", "qwen_xml", "glm_xml", "gemma"])
@pytest.mark.parametrize("rule", [string(quote=True), string(0, 4, excludes=["b"])])
def test_a_scanned_string_in_the_grammar_of_a_string(style, rule):
    prompt = 'a"a\\a\n'
    tag, rng = in_style(in_lark(rule), style), random.Random(0)
    tag["format"]["max_whitespace_cnt"] = 0
    for _ in range(6):
        reply = walk([opened(tag, [*prompt.encode()], kind="structural_tag")], rng)
        whole, _ = next(read_value(tag["format"], reply, 0, Settings()))
        value = json.loads(json.loads(whole)["q"].removeprefix("v="))
        assert "b" not in value and (value in prompt or "quote" not in rule["x-grammar-guard"])


@pytest.mark.parametrize("kind", ["json_schema", "structural_tag"])
def test_the_grammar_of_a_string_has_the_servers_style_and_its_own_options(kind):
    def read(inner, **style):
        schema = in_lark({"type": "array"} | inner)
        tag = {"format": {"type": "json_schema", "json_schema": schema}}
        return reading_of(schema if kind == "json_schema" else tag, kind, JsonStyle(**style))

    for style, wanted in (({}, "ok"), ({"max_whitespace": 1}, ""), ({"any_whitespace": False}, "")):
        served = Served(read({}, **style))
        assert served.verdict('"v=[1, 2]"') == "ok"
        assert served.verdict('"v=[1,  2]"') == (wanted or "masked")
    reading = read({"x-grammar-guard": {"report": True, "close_in_budget": True}})
    assert reading.report and reading.close_in_budget
    with pytest.raises(GuardError, match="mask_only is on"):
        read({"uniqueItems": True, "x-grammar-guard": {"mask_only": True}})


@pytest.mark.parametrize("seed", range(12))
def test_bad_words_are_masked_under_any_tokenization_or_escape(seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abé\n", k=rng.randint(2, 3))) for _ in range(3)]
    matcher = opened(string(8, 20))
    matcher.forbid(BadWords(engines(TOY).store, words, decodes=True))
    assert takes(matcher, '"a-b-a-b-"') and not takes(matcher, json.dumps(words[0] * 4))
    value = json.loads(walk([matcher], rng))
    assert not any(word in value for word in words), value


def test_a_choice_that_would_force_a_bad_word_is_masked_at_its_start():
    matcher = opened("in Paris|in Rome|at Paris", vocab=BYTES, kind="regex")
    matcher.forbid(BadWords(engines(BYTES).store, ["Paris"], decodes=True))
    assert allowed(matcher, BYTES)[0] == {ord("i")}
    assert matcher.accept_all([*b"in "]) == 3 and allowed(matcher, BYTES)[0] == {ord("R")}


@pytest.mark.slow
@pytest.mark.parametrize("option", ["quote", "excludes"])
def test_a_megabyte_or_ten_thousand_phrases_stay_within_the_limit_of_work(option):
    rng, vocab, tokenizer = random.Random(0), vocabulary("llama3"), load("llama3")
    prompt = rng.choices(range(128_000), k=170_000)
    words = [piece.decode() for piece in vocab.pieces if piece.strip().isalpha() and len(piece) > 6]
    schema = string(20, 300, **{option: option == "quote" or rng.sample(words, 10_000)})
    matcher, reply = opened(schema, prompt, vocab), []
    while not (mask := allowed(matcher, vocab))[1]:
        reply.append(rng.choice(sorted(mask[0])))
        assert matcher.accept(reply[-1])
    value, rule = json.loads(tokenizer.decode(reply)), schema["x-grammar-guard"][option]
    if option == "quote":
        assert value.encode() in b"".join(vocab.pieces[token] for token in prompt)
    else:
        assert not any(word in value for word in rule)

"""What xgrammar cannot judge: intersections, members and sets.

Each language here is finite, so the oracle is its list of sentences. A mask has to hold exactly the
tokens after which one of them can still come: no more, and so no dead end.
"""

import itertools
import json
import random
import re

import jsonschema
import pytest

from grammar_guard.constraints import build
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Both, Grammar, Members, Text, Unique
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support import naive
from support.masks import allowed
from support.schemas import reading_of
from support.vocabularies import toy


def tokens_of(alphabet, rng, count=40):
    longer = {"".join(rng.choices(alphabet, k=rng.randint(2, 5))) for _ in range(count)}
    return [*alphabet, *sorted(longer)]


def check_walks(grammar, sentences, pieces, rng, walks=6):
    vocab, prefixes = toy(pieces), {text[:n] for text in sentences for n in range(len(text) + 1)}
    engines = Engines(vocab, Settings())
    compiled = engines.compile(engines.plan(Reading(grammar)))
    for _ in range(walks):
        matcher, text = compiled.matcher(), ""
        while True:
            legal = {token for token, piece in enumerate(pieces) if text + piece in prefixes}
            assert allowed(matcher, vocab) == (legal, text in sentences), (text, grammar)
            assert not any(map(matcher.accept, set(range(len(pieces))) - legal))
            if not legal:
                break
            token = rng.choice(sorted(legal))
            assert matcher.accept(token)
            text += pieces[token]


@pytest.mark.parametrize("seed", range(40))
def test_intersections_agree_with_re(seed):
    rng = random.Random(seed)
    kinds = ["[ab]*c.*", "(ab|c)+", ".*aa.*", "(a+ ?){2,3}", "a?b*c?a*", "[^c]*cb?", "(..)*", ".*é"]
    patterns = [*rng.sample(kinds, rng.randint(1, 2)), f"[abcé ]{{{rng.randrange(4)},5}}"]
    texts = ("".join(t) for n in range(6) for t in itertools.product("abcé ", repeat=n))
    inner = {text for text in texts if all(re.fullmatch(each, text) for each in patterns)}
    both = Both(tuple(reading_of(each, "regex").form.rules[0] for each in patterns))
    if inner:
        grammar = Grammar((build.seq(both, build.optional(Text("ab"))),))
        sentences = inner | {text + "ab" for text in inner}
        check_walks(grammar, sentences, tokens_of("abcé ", rng), rng)


@pytest.mark.parametrize("seed", range(80))
def test_members_keep_their_roles_and_counts(seed):
    rng = random.Random(seed)
    names = rng.sample(["a", "ab", "abc", "b", "ba", "c"], rng.randint(1, 4))
    kinds = ["ordered", "skippable", "required", "optional", "repeated", "trailing"]
    roles = tuple(rng.choice(kinds) for _ in names)
    items = tuple(rng.choice([Text(n), build.seq(Text(n), build.one_of("xy"))]) for n in names)
    low = rng.randint(1, 3)
    members = Members(items, roles, Text(","), low, rng.randint(low, 4))
    words = [name + end for name in names for end in ("", "x", "y")]
    words = [word for word in words if any(naive.matches(item, word) for item in items)]
    texts = (",".join(t) for n in range(1, 5) for t in itertools.product(words, repeat=n))
    sentences = {f"{text};" for text in texts if naive.matches(members, text)}
    if sentences:
        grammar = Grammar((build.seq(members, Text(";")),))
        check_walks(grammar, sentences, tokens_of("abcxy,;", rng), rng)


SPELLINGS = [
    *('"a"', '"\\u0061"', '"ab"', '""', '"\\n"', '"\\u000a"', '"😀"', '"\\ud83d\\ude00"', '"1"'),
    *("1", "1.0", "10e-1", "10", "1e1", "0", "-0", "-0.0", "1.5", "15e-1", "true", "null"),
]


@pytest.mark.parametrize("seed", range(60))
def test_sets_agree_with_jsonschema(seed):
    rng = random.Random(seed)
    start = rng.randrange(len(SPELLINGS))
    values = {*SPELLINGS[start : start + 3], *rng.sample(SPELLINGS, 2)}
    taken = ("a",) * (seed % 3 == 0)
    item = Unique(build.alt(*map(Text, sorted(values))), Text(""))
    members = Members((item,), ("repeated",), Text(","), 1, None, taken)
    validator = jsonschema.Draft202012Validator({"uniqueItems": True})
    texts = (",".join(t) for n in range(1, 6) for t in itertools.permutations(values, n))
    sentences = {f"{t}]" for t in texts if validator.is_valid([*taken, *json.loads(f"[{t}]")])}
    runs = [text[i : i + rng.randint(2, 7)] for text in sorted(sentences)[::9] for i in range(12)]
    pieces = sorted({*"".join(values), ",", "]", '",""', "1,1", *filter(None, runs)})
    check_walks(Grammar((build.seq(members, Text("]")),)), sentences, pieces, rng)


def test_a_token_cannot_end_an_open_string_and_repeat_it():
    pieces = ['"', "a", ",", '","a"', '","b"', 'a"', "\\u006", '1"', '2"']
    vocab = toy(pieces)
    string = reading_of({"type": "string"}).form
    item = Unique(string.rules[0], Text(""))
    grammar = Grammar((Members((item,), ("repeated",), Text(","), 1, None), *string.rules[1:]))
    engines = Engines(vocab, Settings())
    matcher = engines.compile(engines.plan(Reading(grammar))).matcher()

    def after(*steps):
        assert all(matcher.accept(pieces.index(step)) for step in steps)
        return {pieces[token] for token in allowed(matcher, vocab)[0]}

    assert after('"', "a") == set(pieces) - {'","a"'}
    assert after('"', ",", '"') == set(pieces) - {'","a"', 'a"'}
    assert after("\\u006") & {'1"', '2"', 'a"'} == {'2"', 'a"'}


def test_a_token_cannot_begin_a_value_that_could_only_be_the_one_it_ends():
    pieces = ["[", '"', "#", '","#', '","a']
    vocab = toy([*pieces, *"abcdefghijklmnopqrstuvwxyz,]"])
    items = {"type": "string", "pattern": "^(#|[a-z]{5})$"}
    engines = Engines(vocab, Settings())
    reading = reading_of({"type": "array", "items": items, "uniqueItems": True})
    matcher = engines.compile(engines.plan(reading)).matcher()
    assert all(map(matcher.accept, range(3)))
    assert allowed(matcher, vocab)[0] == {1, 4}

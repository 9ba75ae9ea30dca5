"""Random regexes against `re`, on every short text over a small alphabet."""

import random
import re
from itertools import product

import jsonschema_rs
import pytest

from grammar_guard.constraints.automata import Budget, to_dfa
from grammar_guard.constraints.regex import looks, pattern_node, read_regex
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.naive import matches

SETTINGS = Settings()
TEXTS = ["".join(letters) for size in range(5) for letters in product("aB \n", repeat=size)]
ATOMS = ["a", "a", "B", "b", " ", r"\n", ".", "[aB]", "[^a]", r"\w", r"\W", r"\s", r"\S", "aB"]
ANCHORS = ["^", "$", r"\A", r"\Z", r"\b", r"\B"]
COUNTS = ["*", "+", "?", "{2}", "{1,3}", "{0,2}", "{2,}", "*?", "+?"]


def random_regex(rng, depth, *, python_only):
    def part():
        return random_regex(rng, depth - 1, python_only=python_only)

    roll = rng.random()
    if not depth or roll < 0.1:
        return rng.choice(ANCHORS[: 6 if python_only else 2] if rng.random() < 0.25 else ATOMS)
    if roll < 0.45:
        return "".join(part() for _ in range(rng.randint(2, 3)))
    if roll < 0.58:
        return f"(?:{part()}|{part()})"
    if roll < 0.78:
        return f"(?:{part()}){rng.choice(COUNTS)}"
    if roll < 0.86:
        return f"(?{rng.choice('=!')}{part()})"
    if roll < 0.9:
        return f"(?<{rng.choice('=!')}{rng.choice(ATOMS)}{rng.choice(['', r'(?=a)', '$', '^'])})"
    if not python_only:
        return f"({part()})"
    name = f"g{rng.getrandbits(30)}"
    return rng.choice(
        [
            f"(?{rng.choice('ismi')}:{part()})",
            f"(?P<{name}>{part()}){part()}(?P={name})",
            f"(?P<{name}>{rng.choice(ATOMS)})?(?({name}){part()}|{part()})",
            f"(?>{part()})",
            f"{rng.choice(ATOMS)}{rng.choice(['*+', '++', '{1,2}+'])}",
        ]
    )


def assert_reads_like_python(regex):
    wanted = {text for text in TEXTS if re.fullmatch(regex, text)}
    try:
        reading = read_regex(regex, SETTINGS)
    except GuardError as error:
        assert error.cause is Cause.UNSATISFIABLE and not wanted, regex
        return
    dfa = to_dfa(reading.form.rules[0], Budget(10**7))
    found = set(filter(dfa.accepts, TEXTS))
    assert found >= wanted if reading.check else found == wanted, regex
    for text in TEXTS[::37]:
        assert matches(reading.form, text) == (text in found), regex


@pytest.mark.parametrize("seed", range(4))
def test_a_regex_has_the_texts_that_python_matches(seed):
    rng = random.Random(seed)
    for _ in range(60):
        assert_reads_like_python(random_regex(rng, 3, python_only=True))


def test_so_it_does_when_lookaround_is_split_off(monkeypatch):
    monkeypatch.setattr(looks.Resolver, "_plain", lambda *_: None)
    rng = random.Random(4)
    for _ in range(80):
        assert_reads_like_python(random_regex(rng, 3, python_only=True))


@pytest.mark.parametrize("seed", range(2))
def test_a_pattern_has_the_strings_that_both_validators_accept(seed):
    rng = random.Random(seed)
    for _ in range(60):
        pattern = random_regex(rng, 3, python_only=False)
        node, exact = pattern_node(pattern, SETTINGS)
        dfa = to_dfa(node, Budget(10**7))
        try:
            rust = jsonschema_rs.validator_for({"pattern": pattern})
        except ValueError:
            continue  # Rust's parser takes no count on a lookaround.
        assert exact, pattern
        for text in TEXTS:
            wanted = bool(re.search(pattern, text)) and rust.is_valid(text)
            # The two differ on `$` before a last newline, and may each find a different match.
            if "$" in pattern and text.endswith("\n"):
                assert wanted or not dfa.accepts(text), (pattern, text)
            else:
                assert dfa.accepts(text) == wanted, (pattern, text)

"""Random legal tokens through the real engines: no mask is empty, and `re` accepts every reply."""

import random
import re

import numpy as np
import pytest

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.vocabularies import toy

SETTINGS = Settings()
PIECES = [*(bytes([byte]) for byte in range(256)), "ab", " a", "a ", "é", "你", "foo", " bad", "a."]


@pytest.fixture(scope="module")
def engines():
    return Engines(toy(PIECES), SETTINGS)


@pytest.mark.parametrize(
    "regex",
    [
        r"(\w+\s?){1,3}",
        r"(\w+\s?){4,6}",
        r"((\w+\s?){1,2}\.?){1,2}",
        r"(.{1,3}\n?){1,3}",
        r"(?i)[^\W\d]{2}\b\D\Sé",
        r"^(?=.*[A-Z])(?=.*\d)(?=.*[a-z])(?=.*\W).{4,9}$",
        r"(?!.*\bbad\b)(?!\s*$)[abd ]{1,300}",
        r"((?!foo)[fo]){20,60}",
        r"(?=.{1,12}$)((?!-)[a-z-]{1,63}(?<!-)\.)+[a-z]{2,6}",
        r"a(?=b)c|x(?=.{3,100}y)[xy]{1,200}(?<!y)",
        r"(['\"])[^\\]{0,3}\1(?m:$)\s^b|c",
    ],
)
def test_a_random_walk_ends_in_a_match(engines, regex):
    reading = read(Constraint("regex", regex), JsonStyle(), SETTINGS)
    assert reading.check is None
    compiled = engines.compile(engines.plan(reading))
    mask = np.zeros((1, (len(PIECES) + 32) // 32), np.int32)
    rng = random.Random(0)
    finished = 0
    for _ in range(20):
        matcher, reply = compiled.matcher(), b""
        for _ in range(80):
            complete = matcher.fill(mask, 0)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            assert complete or len(allowed), reply
            if complete:
                assert re.fullmatch(regex, reply.decode()), reply
                finished += 1
            if not len(allowed):
                break
            token = int(rng.choice(allowed))
            assert matcher.accept(token)
            piece = PIECES[token]
            reply += piece.encode() if isinstance(piece, str) else piece
    assert finished

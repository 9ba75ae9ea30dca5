"""Mask reuse as the server has it: real constraints, the engines' own routing, Llama 3's tokens."""

import json
import random
from dataclasses import replace

import pytest

from grammar_guard_kernel import library

if not library.is_built():
    pytest.skip("the C++ library is not built", allow_module_level=True)
pytest.importorskip("xgrammar")
pytest.importorskip("llama_models")

import numpy as np

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support import vocabularies

FIELDS = {
    "name": {"type": "string"},
    "note": {"type": "string", "minLength": 3, "maxLength": 150},
    "code": {"type": "string", "pattern": "^[A-Z]+-[0-9]+$", "maxLength": 12},
    "sizes": {"type": "array", "items": {"type": "number"}, "maxItems": 20},
    "more": {"$ref": "#"},
}
OPEN_FIELDS = {name: FIELDS[name] for name in ("name", "more")}
CONSTRAINTS = {
    "bounded schema": ("json_schema", json.dumps({"type": "object", "properties": FIELDS})),
    "open schema": ("json_schema", json.dumps({"type": "object", "properties": OPEN_FIELDS})),
    "counted regex": ("regex", r"(\d{9,30} [a-zé]{1,40}\n)+"),
    "named token": ("regex", r"([a-z]{2,30}<\|python_tag\|>)+"),
}


@pytest.fixture(scope="module")
def engines():
    return Engines(vocabularies.vocabulary("llama3"), Settings())


@pytest.mark.parametrize("constraint", CONSTRAINTS.values(), ids=CONSTRAINTS)
def test_equals_the_bare_engine(engines, constraint):
    vocab, rng = vocabularies.vocabulary("llama3"), random.Random(0)
    plan = engines.plan(read(Constraint(*constraint), JsonStyle(), Settings()))
    compiled = engines.compile(replace(plan, states=None)), engines.compile(plan)
    # Chance alone would never close a string, or spell a key.
    words = ['{"', '":', '"', '",', "}", "[", "]", ",", "12", "AB-", " ", "\n", *FIELDS]
    wanted = [vocab.spell(word.encode())[0] for word in words] + sorted(plan.named_tokens)
    mask, hits = np.empty((2, vocab.words), np.int32), engines.memo.hits
    for _ in range(4):
        bare, cached = (each.matcher() for each in compiled)
        for _ in range(60):
            assert bare.fill(mask, 0) == cached.fill(mask, 1)
            assert np.array_equal(mask[0], mask[1])
            bits = np.unpackbits(mask[0].view(np.uint8), bitorder="little").view(bool)
            choices = [token for token in wanted if bits[token] and rng.random() < 0.6]
            if not bits.any():
                break
            token = int(rng.choice(choices or np.flatnonzero(bits)))
            assert bare.accept(token) and cached.accept(token)
    assert engines.memo.hits - hits > 10

import json
import pickle
import sys

import pytest

from grammar_guard.constraints import read, regex
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.ir import Grammar
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

SETTINGS = Settings()
TAG = {"type": "structural_tag", "format": {"type": "regex", "pattern": "é+"}}
SAMPLES = {
    "regex": "é+",
    "ebnf": 'root ::= "é"+',
    "json_schema": '{"const": "é"}',
    "structural_tag": json.dumps(TAG, ensure_ascii=False),
}


def reading(kind, text, settings=SETTINGS):
    return read(Constraint(kind, text), JsonStyle(), settings)


def refusal(kind, text, settings=SETTINGS):
    with pytest.raises(GuardError) as caught:
        reading(kind, text, settings)
    return caught.value


@pytest.mark.parametrize(("kind", "text"), SAMPLES.items())
class TestEveryKind:
    def test_a_byte_order_mark_is_dropped(self, kind, text):
        plain = reading(kind, text)
        assert pickle.loads(pickle.dumps(reading(kind, "\ufeff" + text))).form == plain.form

    def test_size_is_counted_in_bytes(self, kind, text):
        reading(kind, text, Settings(max_constraint_bytes=len(text) + 1))
        error = refusal(kind, text, Settings(max_constraint_bytes=len(text)))
        assert error.cause is Cause.LIMIT and "MAX_CONSTRAINT_BYTES" in error.detail

    def test_a_lone_surrogate_is_refused(self, kind, text):
        error = refusal(kind, text.replace("é", "\udc80"))
        assert f"lone surrogate at line 1, column {text.index('é') + 1}" in error.detail

    def test_its_grammar_is_bounded(self, kind, text):
        assert refusal(kind, text, Settings(max_grammar_nodes=0)).cause is Cause.LIMIT


@pytest.mark.parametrize(
    ("kind", "start", "opening", "core", "closing"),
    [
        ("regex", "", "(a|b", "c", "d)*"),
        ("regex", "", "(?=a|b", "c", ").+"),
        ("regex", "", r"(^|\b[ab]", "c", "$)?"),
        ("ebnf", "root ::= ", '("a" | "b" ', "root", ")?"),
    ],
)
def test_nesting_works_up_to_the_limit(kind, start, opening, core, closing):
    def nested(depth):
        return start + opening * depth + core + closing * depth

    assert isinstance(reading(kind, nested(SETTINGS.max_depth)).form, Grammar)
    for depth in (SETTINGS.max_depth + 1, 100_000):
        assert "MAX_DEPTH" in refusal(kind, nested(depth)).detail


def test_a_chain_of_rules_works_up_to_the_limit():
    def chain(links):
        rules = "".join(f'r{n} ::= "a" r{n + 1} "b"\n' for n in range(1, links))
        return f'root ::= r1\n{rules}r{links} ::= "c"'

    assert len(reading("ebnf", chain(SETTINGS.max_ref_depth)).form.rules) == 513
    assert "MAX_REF_DEPTH" in refusal("ebnf", chain(SETTINGS.max_ref_depth + 1)).detail


def test_running_out_of_stack_is_a_named_limit(monkeypatch):
    def endless(*arguments):
        return endless(*arguments)

    monkeypatch.setattr(regex, "read_regex", endless)
    before = sys.getrecursionlimit()
    assert "MAX_DEPTH" in refusal("regex", "a").detail
    assert sys.getrecursionlimit() == before


def test_a_count_must_fit_the_engines():
    assert reading("regex", "(a{0,99999}){99999}") == reading("regex", "a*")
    assert refusal("regex", "(a{99999}){99999}").cause is Cause.LIMIT


def test_mask_only_refuses_what_needs_the_final_check():
    strict = Settings(mask_only=True)
    assert reading("regex", r"(?!0)\d+", strict).check is None
    error = refusal("regex", r"(\w+) \1", strict)
    assert error.cause is Cause.UNSUPPORTED and "backreference in the regex" in error.detail

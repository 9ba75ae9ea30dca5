import json
import pickle
import re
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import Budget, to_dfa
from grammar_guard.constraints.build import NOTHING, holds, ranges_of
from grammar_guard.constraints.ir import Repeat
from grammar_guard.constraints.regex import pattern_node, read_regex
from grammar_guard.constraints.regex.unicode import python_class
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.naive import matches

SETTINGS = Settings()
LINES = (Path(__file__).parents[1] / "cases/constraints.jsonl").read_text("utf-8").splitlines()
CASES = [case for case in map(json.loads, LINES) if "regex" in case]


def node_of(regex):
    reading = read_regex(regex, SETTINGS)
    assert reading.check is None and not reading.deferred
    return reading.form.rules[0]


def refusal(regex, settings=SETTINGS):
    with pytest.raises(GuardError) as caught:
        read_regex(regex, settings)
    return caught.value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_shared_case(case):
    if case.get("refuse"):
        assert refusal(case["regex"]).cause.status == 400
        return
    node = node_of(case["regex"])
    assert all(matches(node, text) for text in case["accept"])
    assert not any(matches(node, text) for text in case["reject"])


@pytest.mark.filterwarnings("ignore:Possible set difference")
@pytest.mark.parametrize(
    ("regex", "texts"),
    [
        (r"(?i)straße|ΣΟΦΟΣ|k", ["STRAßE", "STRASSE", "σοφος", "σοφοσ", "\u212a"]),
        (r"(?ai)k[^s]", ["Kſ", "\u212ax", "kS"]),
        (r"(?i)a(?-i:b)[^c]", ["Abd", "ABd", "abC"]),
        ("(?x) a \\  b  # one [ or \\p{two}\n [ #]", ["a b ", "a b#", "ab#"]),
        (r"(?#not [ a class)a(?s:.).", ["a\nb", "ab\n"]),
        (r"(?m)^a$\n^b$", ["a\nb", "a\nb\n"]),
        (r"a$\n?", ["a", "a\n", "a\n\n"]),
        (r"^a$|^b$|(^c)+", ["a", "b", "c", "cc", "a\n"]),
        (r"\w+\s\W", ["é你\u3000!", "a é"]),
        (r"(?a)\w\W\b.", ["aéa", "ééa"]),
        (r"\D[^\d][^\W\d]", ["abé", "٣ab", "a٣b", "ab٣"]),
        (r"(?!\d).", ["a", "٣"]),
        (r"\w+\b.\B.", ["é!!", "é!é", "aéé"]),
        (r"[]a][^]b]x{a}{", ["]ax{a}{", "a]x{a}{"]),
        (r"[+--\d]\N{DIGIT ONE}\101\x41", [",1AA", ".1AA"]),
        (r"(['\"]).*?\1", ["'a'", "'a\"", '""']),
        (r"(?i)([*_])a\1", ["*A*", "*a_"]),
        (r"(?:(\d)\1,)+", ["11,22,", "11,21,"]),
        (r"a*+[ab]", ["aab", "aa"]),
        (r"(?=.*[A-Z])(?=.*\d).{8,20}", ["abcdefG1", "abcdefgh1", "aG1"]),
        (r"(?!\s*$).{1,5000}", ["  a", "  "]),
        (r"(?!.*\bbad\b).{1,300}", ["not badly", "so bad"]),
        (r"((?!foo).){1,60}", ["fofo", "fofoo", "x" * 61]),
        (r"(?:\b\w+\b[ ,]*){3,40}", ["a, b c", "abc d"]),
        (r"((?!-)[a-z-]{1,63}(?<!-)\.)+[a-z]{2,6}", ["a-b.com", "a-.com", "-a.com"]),
        (r"x(?=.{3,100}y)[a-z]{1,200}(?<!z)", ["xaaay", "xaay", "xaaayz"]),
    ],
)
def test_the_mask_agrees_with_python(regex, texts):
    wanted = [bool(re.fullmatch(regex, text)) for text in texts]
    assert True in wanted and False in wanted
    node = node_of(regex)
    assert [matches(node, text) for text in texts] == wanted


@pytest.mark.parametrize(
    ("regex", "good", "bad"),
    [
        (r"\p{Lu}\P{L}\pN\p{^N}", "É1٣a", "é1٣a"),
        (r"[\p{Script=Greek}\p{Han}_]+[^\p{L}\d]", "α你_!", "α你_é"),
        (r"(?<x>[ab])\k<x>\z", "aa", "ab"),
        (r"\u{1F600}[\x{41}-\u{43}]\cJ", "😀B\n", "😀D\n"),
        (r"a[^]", "a\n", "a"),
        (r"[\w-.]+[a-\d]", "a-.-", "a-.b"),
        (r"^(?i)yes$", "YES", "no"),
        (r".*(?<!a|bc)", "xc", "bc"),
        (r"\d", "7", "٣"),
    ],
)
def test_other_dialects_syntax(regex, good, bad):
    node = node_of(regex)
    assert matches(node, good) and not matches(node, bad)


@pytest.mark.parametrize("escape", [r"\d", r"\w", r"\s"])
def test_a_class_is_the_interpreters_in_every_plane(escape):
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    assert python_class(escape) == ranges_of(re.findall(escape, everything))


@pytest.mark.parametrize(
    ("regex", "rule", "good", "bad"),
    [
        (r"(\w+) \1", "backreference", "ab ab", "ab ba"),
        (r"(?i)([a-z])\1", "backreference", "aA", "ab"),
        (r"([a-z]+)=(?i:\1)", "backreference", "ab=AB", "ab=AC"),
        (r"(<)?a(?(1)>|)", "conditional group", "<a>", "<a"),
        (r"(?>a|ab)c", "atomic group", "ac", "abc"),
        (r"(?:ab)*+a?b?c", "possessive repeat", "abc", None),
        (r"(?!(\w+)\1)\p{L}+", "backreference", "abc", "abab"),
    ],
)
def test_what_no_mask_can_enforce_is_checked_at_the_end(regex, rule, good, bad):
    reading = read_regex(regex, SETTINGS)
    assert reading.deferred == (f"{rule} in the regex",)
    check = pickle.loads(pickle.dumps(reading.check))
    assert matches(reading.form, good) and not matches(reading.form, "a!")
    check(good)
    with pytest.raises(GuardError, match=rule) as caught:
        check(bad or "!")
    assert caught.value.cause is Cause.FINAL_CHECK


def test_lookaround_past_the_budget_is_checked_at_the_end():
    reading = read_regex(r"(?:[ab](?!.{24}c)|c)*", SETTINGS)
    assert reading.deferred == ("lookaround in the regex",)
    assert matches(reading.form, "abc") and not matches(reading.form, "d")


def test_a_count_stays_a_count():
    node = node_of(r"\A\b[a-z]{1,1000000}\b$")
    assert isinstance(node, Repeat) and (node.low, node.high) == (1, 1_000_000)


@pytest.mark.parametrize(
    ("regex", "message"),
    [
        ("(abc", "line 1, column 1: missing )"),
        ("ab\ncd)", "line 2, column 3: unbalanced parenthesis"),
        (r"\p{L}\p{L}a**", "line 1, column 13: multiple repeat"),
        (r"(?<x>a)[z-a]", "line 1, column 9: bad character range"),
        (r"a\p{Klingon}", "line 1, column 2: unknown Unicode property"),
        (r"\u{110000}", "line 1, column 1: bad code point"),
        (r"[abc", "line 1, column 1: unterminated character set"),
        (r"a{99999999999}", "too large a number"),
        (r"(?a)(?u)a", "flags that conflict"),
    ],
)
def test_an_error_names_its_cause_and_place(regex, message):
    error = refusal(regex)
    assert error.cause is Cause.INVALID_CONSTRAINT and message in error.detail


def test_an_error_does_not_repeat_the_regex():
    detail = refusal("(?P<\n" + "x" * 5000 + ">a)").detail
    assert len(detail) < 200 and "\n" not in detail


@pytest.mark.parametrize(
    "regex",
    [r"a^b", r"a\bb", r"a$b", r"(?=a)b{1,900}", r"(?!)", r"\ud800", "a[]", r"(?=.{9}).{1,8}"],
)
def test_a_regex_that_matches_nothing_is_refused(regex):
    assert refusal(regex).cause is Cause.UNSATISFIABLE


@pytest.mark.parametrize("regex", [r"\p{L}" * 50, "[ab]" * 2000, r"(\d\d)" + r"\1[ab]" * 100])
def test_what_expands_too_far_is_refused(regex):
    assert "MAX_GRAMMAR_NODES" in refusal(regex, Settings(max_grammar_nodes=1000)).detail


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("b+", ["abba", "\nb\n"], ["a"]),
        ("", ["", "a"], []),
        ("^a|b$", ["ax", "xb"], ["xa", "bx", "b\n"]),
        ("(^|,)a(,|$)", ["a", "b,a,c"], ["ba", "ab"]),
        ("^$|^[a-z]{1,900}$", ["", "a"], ["A", "\n"]),
        (r"^\w\d\s$", ["a1\u3000"], ["é1 ", "a٣ ", "a1\x1c", "a1\ufeff"]),
        (r"^\W\D\S$", ["!!é"], ["é!!", "!٣!", "!!\x1c", "!!\ufeff"]),
        (r"^[\s\S](\w|\W)$", ["\x1cé"], []),
        ("^.$", ["😀"], ["\r", "\u2028"]),
        (r"\bcat\b", ["a cat!"], ["cats", "écat", "cat\u0301"]),
        (r"^(?!0+$)[0-9\n]+$", ["01"], ["00", "00\n"]),
        (r"^(?i:i)$", ["I"], ["İ"]),
    ],
)
def test_a_pattern_allows_what_both_validators_accept(pattern, good, bad):
    node, exact = pattern_node(pattern, SETTINGS)
    rust = jsonschema_rs.validator_for({"pattern": pattern})
    assert exact and not walk.refs(node)
    for text in good + bad:
        wanted = text in good
        assert matches(node, text) == wanted
        assert (bool(re.search(pattern, text)) and rust.is_valid(text)) == wanted


def test_a_property_holds_only_what_the_validator_knows():
    rust = jsonschema_rs.validator_for({"pattern": r"^\p{L}+$"})
    ranges = pattern_node(r"^\p{L}$", SETTINGS)[0].ranges
    assert holds(ranges, ord("é"))
    assert rust.is_valid("".join(chr(code) for pair in ranges for code in pair))


def test_a_pattern_says_when_it_is_a_superset_or_empty():
    node, exact = pattern_node(r"^(\w+)-\1$", SETTINGS)
    assert not exact and to_dfa(node, Budget()).accepts("a-b")
    assert pattern_node("/^a$/", SETTINGS) == (NOTHING, True)

import json
from pathlib import Path

import pytest

from grammar_guard.constraints import read, walk
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.ir import Capped, Token
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.naive import matches, viable

SETTINGS = Settings()
LINES = (Path(__file__).parents[1] / "cases/constraints.jsonl").read_text("utf-8").splitlines()
CASES = [case for case in map(json.loads, LINES) if "ebnf" in case]


def form_of(source):
    return read(Constraint("ebnf", source), JsonStyle(), SETTINGS).form


def refusal(source, settings=SETTINGS):
    with pytest.raises(GuardError) as caught:
        read(Constraint("ebnf", source), JsonStyle(), settings)
    return caught.value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_shared_case(case):
    if case.get("refuse"):
        assert refusal(case["ebnf"]).cause.status == 400
        return
    grammar = form_of(case["ebnf"])
    assert all(matches(grammar, text) for text in case["accept"])
    assert not any(matches(grammar, text) for text in case["reject"])


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('# c\r\n\r\nroot ::= "a" # d\r\n  | b\r\nb ::= "#"\r\n', ["a", "#"], ["b"]),
        ('  b-1.x ::= "b"\n  root\n ::=\n (\n b-1.x |\n "c"\n )\n "d"', ["bd", "cd"], ["b"]),
        ('root ::= "a" ( | "b" | ) () "" c\nc ::=', ["a", "ab"], [""]),
        ('root ::= "a"{2} "b"{1,} "c"{ 0 , 1 } "d"{,1} "e"{0,-1}', ["aab", "aabbcdee"], ["ab"]),
        ('root ::= "ab"+? "c"{0}', ["", "abab"], ["abb", "c"]),
        (r'root ::= "\x41B\u00e9\U0001F600\ud83d\ude00"', ["ABé😀😀"], []),
        (r'root ::= "\n\r\t\\\"\[\]\/\0\e\a\b\f\v"', ['\n\r\t\\"[]/\0\x1b\a\b\f\v'], []),
        (r"root ::= [a-] [-\]] [a\-c] [a-c-e]", ["--cb", "a]--"], ["--bb", "--cd"]),
        (r"root ::= [\x4e00-\x9fa5] [\x00-\x1Fa-f]", ["你\t", "你a"], ["你g"]),
        (r'root ::= [^] . [^"\\]', ["\n\né"], ['ab"']),
        ('root ::= a [bc]\na ::= "a" (=[bc])', ["ab"], ["a"]),
        ('root ::= "a" root | "b" root | "c" x | "de" x\nx ::= "x"', ["bacx", "dex"], ["ax", "dx"]),
        ('root ::= Token "b"\nToken ::= "a"', ["ab"], ["b"]),
        ('root ::= "(" root ")" root | ""', ["(())()"], ["(()"]),
        (r'root ::= Regex("\\d.") Regex("a.", flags="i")', ["1\nAb"], ["1aa\n"]),
        ('root ::= Regex(".*", json_string=true)', ["a é"], ['"', "\\", "\n"]),
        ('root ::= Substring("ab", "c", "d", "e")', ["", "abc", "cde", "d"], ["bc", "ce", "abd"]),
        ('root ::= TagDispatch(("<a>", a), excludes=("x",))\na ::= "x"', ["<a<a>x."], ["<a>", "x"]),
        ('root ::= TagDispatch(("<", a), loop_after_dispatch=false)\na ::= "1"', ["a<1"], ["<1a"]),
        ('root ::= a "1"\na[lazy, capture="]"] ::= b+ "."\nb ::= [a.]', ["a.1", "..1"], ["a..1"]),
        ('root ::= a "1"\na[max_chars=2] ::= b*\nb ::= [a-z]', ["ab1", "1"], ["abc1"]),
    ],
)
def test_syntax(source, good, bad):
    grammar = form_of(source)
    assert [matches(grammar, text) for text in good + bad] == [text in good for text in good + bad]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('root ::= a\na ::= "x" b', 'line 2, column 11: rule "b" is not defined'),
        ('root ::= "a"\n root ::= "b"', 'line 2, column 2: rule "root" is defined twice'),
        ('start ::= "a"', 'no rule named "root"'),
        ("", 'no rule named "root"'),
        ('\x1b[0mroot ::= "a"', r"line 1, column 1: unexpected \x1b"),
        ('root: "a"', "line 1, column 1: expected a rule"),
        ('root ::= "a\nb ::= "c"', "line 1, column 10: a string that is never closed"),
        ("root ::= [a", "line 1, column 10: a character class that is never closed"),
        ('root ::= ("a"\nb ::= "c"', "line 1, column 10: a parenthesis that is never closed"),
        ('root ::= "a")', "line 1, column 13: unexpected )"),
        ("root ::= 'a'", "line 1, column 10: a string takes double quotes"),
        ('root ::= * "a"', "line 1, column 10: nothing to repeat"),
        ('root ::= "a"{3,2}', "line 1, column 13: a count whose minimum"),
        ('root ::= "a"{x}', "line 1, column 13: a count must be"),
        (r"root ::= [a\d]", r"line 1, column 12: bad escape \d"),
        (r'root ::= "\ud800"', "line 1, column 11: a lone surrogate"),
        (r'root ::= "\UFFFFFFFF"', "line 1, column 11: a code point beyond Unicode"),
        ("root ::= [z-a]", "line 1, column 11: a range that runs backwards"),
        ('root ::= b b ::= "c"', "line 1, column 12: a rule must start on a new line"),
        ('root ::= TagDispatch(("a", b))', 'line 1, column 28: rule "b" is not defined'),
        ('root ::= TagDispatch(("", root))', "line 1, column 10: expected TagDispatch("),
        ('root ::= Regex("(")', "line 1, column 10: a bad regex: missing )"),
        ('root[quick] ::= "a"', 'line 1, column 1: there is no attribute "quick"'),
        ('root[lazy] ::= "a" root?', "line 1, column 1: a lazy rule must be small"),
        ("root ::= Token(1", "line 1, column 10: a parenthesis that is never closed"),
    ],
)
def test_an_error_names_its_cause_and_place(source, message):
    error = refusal(source)
    assert error.cause is Cause.INVALID_CONSTRAINT and message in error.detail


def test_an_empty_grammar_names_the_rule_at_fault():
    error = refusal('root ::= "[" list "]"\nlist ::= list "," [0-9]')
    assert error.cause is Cause.UNSATISFIABLE
    assert 'rule "list" at line 2, column 1 has no way to end' in error.detail
    assert "empty class" in refusal('root ::= "a" []').detail


def test_tokens_and_budgets():
    source = "root ::= <a> !<[5]> Token(2, 1) ExcludeToken(3) a\na[max_tokens=4] ::= [a-z]*"
    nodes = list(walk.postorder(*form_of(source).rules))
    assert [node for node in nodes if isinstance(node, Token)] == [
        Token(names=("<a>",)),
        Token(ranges=((5, 5),), negated=True),
        Token(ranges=((1, 1), (2, 2))),
        Token(ranges=((3, 3),), negated=True),
    ]
    assert [node.tokens for node in nodes if isinstance(node, Capped)] == [4]


def test_a_branch_that_cannot_end_is_cut():
    grammar = form_of('root ::= "a" | "b" loop\nloop ::= "c" loop')
    assert len(grammar.rules) == 1 and not viable(grammar, "b")


@pytest.mark.parametrize(
    ("source", "setting"),
    [
        ("root ::= " + "(" * 9 + '"a"' + ")" * 9, "MAX_DEPTH"),
        ("root ::= Token" + "(" * 9 + ")" * 9, "MAX_DEPTH"),
        ('root ::= a\na ::= b\nb ::= c\nc ::= "c"', "MAX_REF_DEPTH"),
        ("root ::= a\na ::= b\nb ::= c\nc ::= Token(1)", "MAX_REF_DEPTH"),
        ("root ::= " + "[ab] " * 101, "MAX_GRAMMAR_NODES"),
    ],
)
def test_limits(source, setting):
    error = refusal(source, Settings(max_depth=8, max_ref_depth=2, max_grammar_nodes=100))
    assert error.cause is Cause.LIMIT and setting in error.detail


def test_rules_that_double_are_not_written_out():
    rules = "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(200))
    grammar = form_of(f'root ::= r0*\n{rules}r200 ::= "ab"')
    assert sum(map(walk.size, grammar.rules)) < 1000

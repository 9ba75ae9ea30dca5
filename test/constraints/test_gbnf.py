import json
import random
from itertools import product
from pathlib import Path

import pytest

from grammar_guard.constraints import read, walk
from grammar_guard.constraints.forms import Constraint, JsonStyle, NativeGrammar
from grammar_guard.constraints.gbnf import read_grammar
from grammar_guard.constraints.gbnf.parser import parse
from grammar_guard.constraints.ir import Grammar, Lexeme
from grammar_guard.constraints.regex import read_regex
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
        read_grammar(source, settings)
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


def test_a_token_by_name_is_refused():
    error = refusal('root ::= <[1000]> "a"')
    assert error.cause is Cause.UNSUPPORTED and "line 1, column 10" in error.detail


def test_a_branch_that_cannot_end_is_cut():
    grammar = form_of('root ::= "a" | "b" loop\nloop ::= "c" loop')
    assert len(grammar.rules) == 1 and not viable(grammar, "b")


@pytest.mark.parametrize(
    ("dialect", "source"),
    [
        ("lark", 'start: "a" B\nB: /b+/'),
        ("lark", '// a ::= b\n%import common.INT\n?start : INT "::="'),
        ("lark", 'item.2: "a"\nstart: item+'),
        ("ebnf", 'root ::= TagDispatch(("<a>", a), excludes=("x", "y"), stop_eos=true)\na ::= "b"'),
        ("ebnf", 'root ::= Token(1, 2) ExcludeToken(3) Regex("a+")'),
        ("ebnf", "root ::= a\na[max_tokens=3] ::= [a-z]*"),
    ],
)
def test_what_only_an_engine_reads_is_passed_on(dialect, source):
    assert form_of("\ufeff" + source) == NativeGrammar(dialect, source)


@pytest.mark.parametrize(
    ("source", "setting"),
    [
        ("root ::= " + "(" * 9 + '"a"' + ")" * 9, "MAX_DEPTH"),
        ("start: " + "(" * 9 + '"a"' + ")" * 9, "MAX_DEPTH"),
        ("root ::= Token" + "(" * 9 + ")" * 9, "MAX_DEPTH"),
        ('root ::= a\na ::= b\nb ::= c\nc ::= "c"', "MAX_REF_DEPTH"),
        ("root ::= a\na ::= b\nb ::= c\nc ::= Token(1)", "MAX_REF_DEPTH"),
        ('start: a\na: b\nb: c\nc: "c"', "MAX_REF_DEPTH"),
        ("root ::= " + "[ab] " * 101, "MAX_GRAMMAR_NODES"),
    ],
)
def test_limits(source, setting):
    error = refusal(source, Settings(max_depth=8, max_ref_depth=2, max_grammar_nodes=100))
    assert error.cause is Cause.LIMIT and setting in error.detail


@pytest.mark.parametrize(
    ("source", "regex"),
    [
        ("root ::= ([ab] root)?", "[ab]*"),
        ('root ::= [ab] ("," root)?', "[ab](,[ab])*"),
        ('root ::= root "," [ab] | [ab]', "[ab](,[ab])*"),
        ('root ::= root root | [ab] | ""', "[ab]*"),
        ('root ::= (word " "?){1,50}\nword ::= [a-z] word?', "[a-z]+( [a-z]+){0,49} ?"),
    ],
)
def test_recursion_at_an_end_becomes_a_loop(source, regex):
    assert form_of(source).rules == (read_regex(regex, SETTINGS).form.rules[0].item,)


def test_only_a_whole_grammar_becomes_a_lexeme():
    words = '(word " "?){3,50}\nword ::= [a-z]+'
    assert isinstance(form_of(f"root ::= {words}").rules[0], Lexeme)
    nested = form_of(f'root ::= "(" root ")" | {words}')
    assert not any(isinstance(node, Lexeme) for node in walk.postorder(*nested.rules))
    assert matches(nested, "(ab c)") and not matches(nested, "(ab)")


def test_rules_that_double_are_not_written_out():
    rules = "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(200))
    grammar = form_of(f'root ::= r0*\n{rules}r200 ::= "ab"')
    assert sum(map(walk.size, grammar.rules)) < 1000


@pytest.mark.parametrize("seed", range(2))
def test_rewriting_keeps_a_random_grammars_language(seed):
    rng = random.Random(seed)
    texts = ["".join(letters) for size in range(5) for letters in product("ab", repeat=size)]

    def choice(depth):
        return " | ".join(
            " ".join(item(depth) for _ in range(rng.choice([0, 1, 1, 2, 2, 3])))
            for _ in range(rng.randint(1, 3))
        )

    def item(depth):
        atom = rng.choice(['"a"', '"b"', '"a"', "[ab]", "root", "x", "y"])
        if depth and rng.random() < 0.2:
            atom = f"({choice(depth - 1)})"
        return atom + rng.choice(["", "", "", "", "?", "+", "*", "{2,3}"])

    for _ in range(40):
        source = "\n".join(f"{name} ::= {choice(1)}" for name in ("root", "x", "y"))
        written = Grammar(tuple(rule.body for rule in parse(source, SETTINGS).rules))
        wanted = [matches(written, text) for text in texts]
        try:
            grammar = form_of(source)
        except GuardError as error:
            assert error.cause is Cause.UNSATISFIABLE and not any(wanted), source
        else:
            assert [matches(grammar, text) for text in texts] == wanted, source

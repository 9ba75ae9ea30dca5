"""Lark: its syntax, the extensions of xgrammar and llguidance, and refusals."""

import pytest

from grammar_guard.constraints import walk
from grammar_guard.constraints.forms import JsonStyle, LlguidanceGrammar
from grammar_guard.constraints.ir import Capped, Token
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.schemas import Served, reading_of
from support.vocabularies import toy

WS = "\n%import common.WS\n%ignore WS"
TEXT = "\nTEXT: /(.|\\n)*/"
SET = '{"type": "array", "items": {"maxItems": 1, "items": {"enum": [1, 2]}}, "uniqueItems": true}'


def read(source, **options):
    return reading_of(source, "ebnf", **options)


def refusal(source, **options):
    with pytest.raises(GuardError) as caught:
        read(source, **options)
    return caught.value


def assert_language(source, good, bad, **options):
    served = Served(read(source, **options))
    assert {text: served.verdict(text) for text in good + bad} == {
        text: "ok" if text in good else "masked" for text in good + bad
    }


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('?start: a -> one\n  // c\n  | B # d\n!a.2: "a"\nB.-1: "#"', ["a", "#"], ["b"]),
        ('start: "a" \\\n  ("b"\n  "c") ["d"]', ["abc", "abcd"], ["a"]),
        ('\ufeffstart:\t"a"\r\n\xa0| b\rb: "b"  \r\n', ["a", "b"], ["ab"]),
        ('start: "a"~2 "b"~1..2 "c"{2} "d"{,1} "e"{2,}', ["aabccee", "aabbccdeee"], ["abccee"]),
        ('start: my-rule Name?x\nmy-rule: "a"\nName: "b"\nx:', ["a", "ab"], ["b"]),
        (r'start: "\n\t\"\\\x41\u00e9\ud83d\ude00\/\d" ""', ['\n\t"\\Aé😀/\\d'], []),
        ('start: "a".."c" "α" .. "γ" "]".."^"', ["bβ^"], ["dβ^"]),
        ('start: "ok"i "é"i', ["OkÉ", "oké"], ["o\u212aé"]),
        ("start: /a.b/is /(?i)c/ / d # e\n f/x /\\//", ["A\nbCdf/"], ["a\nbcDf/"]),
        ('start: A\nA: /a|b/ "c" B~2\nB: "x" | "y"?', ["ac", "bcxy"], ["a"]),
        ("start: /[a-z]*/ /a|ab/", ["a", "ab", "xab"], ["b"]),
        (r"start: /\p{Greek}+/ /\w/", ["αβë"], ["ab"]),
        ('start: l{p{"a"}, B}\nl{x, s}: x (s x)*\np{x}: "(" x ")"\nB: ","', ["(a),(a)"], ["a"]),
        ('start: f{g}\nf{t}: t{"a"}\ng{x}: x x', ["aa"], ["a"]),
        ('start: a B\na: "a"\nB: "b"\n%extend a: "c"\n%override B: "d"', ["ad", "cd"], ["ab"]),
        ('start: "a" | "b" X\n%declare X', ["a"], ["b"]),
        ("start: N M INT\n%import common.INT -> N\n%import common.INT -> M\n"
         "%import common (INT, WS)", ["123"], ["12"]),
        ('%llguidance {}\n%grammar_options {"allow_initial_skip": true}\nstart: "a"', ["a"], []),
        ('start: a\na[capture="x]", temperature=0.5]: "a"', ["a"], []),
        ('start: "[" %lark {\n start: "a" "b"\n %ignore " "\n} "]" "c"', ["[ a b ]c"], ["[ab] c"]),
        ('start: %regex {"substring_chunks": ["ab", "c", "d"]}', ["", "abc", "d"], ["bc", "abd"]),
        ('start: S\nS: "<" %regex {"substring_words": "an ox"}', ["<ox", "<an "], ["<n"]),
        ('start: a "!"\na[max_chars=2]: TEXT' + TEXT, ["é!!", "!"], ["abc!"]),
    ],
)  # fmt: skip
def test_syntax(source, good, bad):
    assert_language(source, good, bad)


@pytest.mark.parametrize(
    ("terminal", "good", "bad"),
    [
        ('/".*?"/', ['"a"', '""'], ['"a"b"']),
        ("/a+?b+/", ["aabb"], ["aba"]),
        (r"/\/\/.*|\/\*.*?\*\//", ["//a*/b", "/*a*/"], ["/*a*/*/"]),
        (r"/(<.*?>)+/", ["<a><b>"], ["<a>b>"]),
        (r"""/(["']).*?\1/""", ["'a\"'"], ["'a'b'"]),
        ("/(?i:a.*?)b/", ["AB b"], ["Abb"]),
        ("ESCAPED_STRING", [r'"a\"b"', r'"\\"'], [r'"a\"', '"a"b"', r'"\\""']),
        ("C_COMMENT", ["/*\n**/"], ["/* */ */"]),
    ],
)
def test_a_lazy_terminal_ends_at_its_first_match(terminal, good, bad):
    assert_language(f"start: {terminal}\n%import common (ESCAPED_STRING, C_COMMENT)", good, bad)


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ("a[lazy]: /[a-z]+/", ["a1"], ["ab1"]),
        ('a[lazy]: TEXT "<e>"', ["x<<e>1"], ["<e><e>1", "x1"]),
        ('a[suffix="!"]: /.*/', ["x!1"], ["x!!1"]),
        ('a[stop=END, stop_capture="s"]: /.*/\nEND: "!" | "?"', ["x?1"], ["x?!1"]),
        ('a[suffix="!", max_chars=3]: TEXT', ["x!1", "xyz1"], ["xy1", "xyz!1"]),
        ("a[suffix=/!+/]: /[a-z]*/", ["x!1"], ["x!!1"]),
    ],
)
def test_a_lazy_rule_ends_as_soon_as_it_can(rule, good, bad):
    assert_language(f"start: a /[0-9]/\n{rule}{TEXT}", good, bad)


@pytest.mark.parametrize("tail", ["TEXT", "tail\ntail: TEXT"])
def test_a_trigger_in_free_text_commits_to_its_call(tail):
    calls = 'f: f_head /[0-9]/\nf_head[lazy]: TEXT "<f>"\ng: g_head "x"\ng_head[suffix="<g>"]: TEXT'
    good, bad = ["hi <f", "a<f>1b<g>xc"], ["<f>x", "<f>", "<g>1<f>1"]
    assert_language(f"start: (f | g)* {tail}\n{calls}{TEXT}", good, bad)


def test_a_trigger_that_is_a_token_commits_to_its_call():
    source = f"start: call* TEXT\ncall: TEXT <f> /[0-9]/{TEXT}"
    vocab = toy([*"a1<f>", "<f>"])
    engines = Engines(vocab, Settings())
    matcher = engines.compile(engines.plan(read(source))).matcher()
    assert all(matcher.accept(vocab.pieces.index(piece)) for piece in (b"a", b"<f>"))
    assert allowed(matcher, vocab) == ({vocab.pieces.index(b"1")}, False)


def test_a_run_of_ignored_whitespace_is_bounded():
    def runs(gap):
        return [gap + "ab", f"a{gap}b", "ab" + gap]

    for ignored in (WS, '\n%ignore " "', WS + "\n%ignore /#.*/", "\n%ignore /(\\s|#.*)+/"):
        source = f'start: "a" /x*/ /y*/ "b"{ignored}'
        assert_language(source, runs("   "), runs("    "), max_whitespace=3)
    assert_language(f'start: "a" "b"{WS}', runs("  "), runs("   "), style=JsonStyle(False, 2))


def test_an_ignored_comment_runs_to_the_end_of_its_line():
    source = 'start: (/[0-9]/ "\\n")+\n%ignore /#[^\\n]*/\n%ignore " "'
    assert_language(source, ["1 # 2\n", "1\n# 2"], ["# 1\n", "1 # 2"])


def test_json_keeps_its_rules_its_options_and_its_final_check():
    served = Served(read(f'start: (NAME "=" %json {SET})+\nNAME: /[a-z]+/{WS}'))
    assert served.deferred == ("uniqueItems at (line 1, column 18)",)
    assert served.verdict(" a = [[1], [2]] b=[]") == "ok"
    assert "uniqueItems" in served.fault("a=[] b=[[1], [1]]")
    assert refusal(f"start: %json {SET}", mask_only=True).cause is Cause.UNSUPPORTED
    assert read('start: %json {"x-grammar-guard": {"close_in_budget": true}}').close_in_budget


def test_a_terminal_that_no_mask_can_enforce_is_checked_at_the_end():
    served = Served(read(r'start: "a " /([a-z]+)-.*?\1/ ";"'))
    assert [served.verdict(f"a {text};") for text in ("ab-cab", "ab-c", "ab-abab")] == [
        "ok",
        "failed",
        "failed",
    ]


def test_tokens_and_token_budgets():
    grammar = read("start: <think> a <[7,10-12]> <[^3]> <[*]>\na[max_tokens=9]: /.*/").form
    nodes = list(walk.postorder(*grammar.rules))
    assert {node for node in nodes if isinstance(node, Token)} == {
        Token(names=("<think>",)),
        Token(ranges=((7, 7), (10, 12))),
        Token(ranges=((3, 3),), negated=True),
        Token(negated=True),
    }
    assert [node.tokens for node in nodes if isinstance(node, Capped)] == [9]


@pytest.mark.parametrize(
    "source",
    [
        '%grammar_options {"allow_initial_skip": false}\nstart: "a"\n%ignore " "',
        "start: A\nA: /[a-z ]+/ & ~/ .*/",
        'start: a::0x0\na::_: "a" %if bit_clear(0)',
        'start: a\na[stop=""]: /a+/',
    ],
)
def test_what_has_no_normal_form_goes_to_llguidance(source):
    assert read(source).form == LlguidanceGrammar(source)
    assert_language(source, ["a"], [" a"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start: a\na: "x" my-b', 'line 2, column 8: "my-b" used but not defined'),
        ('start: "a"\n start: "b"', 'line 2, column 2: "start" defined more than once'),
        ('begin: "a"', 'line 1, column 1: there is no rule named "start"'),
        ('start: "a\nb: "c"', "line 1, column 8: a string that is never closed"),
        ("start: /a\nb: /c/", "line 1, column 8: a regex that is never closed"),
        ('start: ("a"\n', "line 1, column 8: a bracket that is never closed"),
        ('start: "a")', "line 1, column 11: unexpected )"),
        ("start: “a”", "line 1, column 8: a string takes straight double quotes"),
        ('start: * "a"', "line 1, column 8: unexpected *"),
        ('start: "a"\n"b"', 'line 2, column 1: expected a rule'),
        ('start: "a"\n%override\n', "line 2, column 10: unexpected end of line"),
        ('start: "a"{3,2}', "line 1, column 11: a count whose minimum"),
        ('start: "z".."a"', "line 1, column 8: a range goes"),
        (r'start: "\ud800"', "line 1, column 8: a lone surrogate"),
        ('start: A\nA: "a" /b(/', "line 2, column 8: a bad regex: missing )"),
        ('start: A\nA: "a" A', 'line 2, column 1: terminal "A" holds itself'),
        ('start: A\nA: b\nb: "b"', 'line 2, column 1: terminal "A" holds the rule "b"'),
        ("start: A\nA: <a>", "line 2, column 4: a terminal holds only"),
        ('start: t\nt{x}: x', 'line 2, column 1: template "t" needs arguments'),
        ('start: t{"a"}\nt{x}: x t{t{x}}', 'line 2, column 1: template "t" grows without end'),
        ('start: a\na[quick]: "a"', 'line 2, column 1: there is no attribute "quick"'),
        ('start: %json {"type": }', "line 1, column 23: bad JSON"),
        ('start: %json {"type": "nope"}', "type at (line 1, column 8)"),
        ("start: X\n%import common.X", 'line 2, column 1: the library common has no "X"'),
        ("start: X\n%import .secret.X", "line 2, column 1: only the library common"),
        ("start: X\n%import python (X)", "line 2, column 1: only the library common"),
        ('%llguidance {"allow_invalid_utf8": true}', "line 1, column 1: allow_invalid_utf8"),
        ("start: @other", "line 1, column 8: unexpected @"),
    ],
)  # fmt: skip
def test_an_error_names_its_cause_and_place(source, message):
    error = refusal(source)
    assert error.cause is Cause.INVALID_CONSTRAINT and message in error.detail


def test_an_empty_grammar_names_the_rule_at_fault():
    error = refusal('start: "[" list "]"\nlist: list "," /[0-9]/')
    assert error.cause is Cause.UNSATISFIABLE
    assert 'rule "list" at line 2, column 1 has no way to end' in error.detail
    assert 'rule "A" at line 2, column 1' in refusal("start: A\nA: /a(?=b)/").detail


@pytest.mark.parametrize(
    ("source", "setting"),
    [
        ("start: " + "(" * 9 + '"a"' + ")" * 9, "MAX_DEPTH"),
        ("start: " + "%lark { start: " * 9 + '"a"' + "}" * 9, "MAX_DEPTH"),
        ('start: a\na: b\nb: c\nc: d\nd: e\ne: "e"', "MAX_REF_DEPTH"),
        ('start: A\nA: B\nB: C\nC: D\nD: E\nE: F\nF: "f"', "MAX_REF_DEPTH"),
        ('start: A\nA: B B B B B B\nB: C C C C C C\nC: "cccccc"', "MAX_GRAMMAR_NODES"),
        ("start: " + "/[ab]/ " * 101, "MAX_GRAMMAR_NODES"),
    ],
)  # fmt: skip
def test_limits(source, setting):
    error = refusal(source, max_depth=8, max_ref_depth=4, max_grammar_nodes=100)
    assert error.cause is Cause.LIMIT and setting in error.detail

"""The automaton and its table, with no engine: one token for each byte."""

import itertools
import random
from array import array

import pytest

from grammar_guard_kernel import library

if not library.is_built():
    pytest.skip("the C++ library is not built", allow_module_level=True)
pytest.importorskip("xgrammar")

from grammar_guard.constraints import build
from grammar_guard.constraints.ir import Alt, Both, Chars, Grammar, Lexeme, Ref, Repeat, Seq, Text
from grammar_guard.matcher.memo import state_table
from grammar_guard_kernel.memo import UNKNOWN, GrammarMemo, MaskStore
from support import naive

STORE = MaskStore([bytes([byte]) for byte in range(256)], [True] * 256, 256 << 20)
A, B = Text("a"), Text("b")
EITHER = Chars(((ord("a"), ord("b")),))


def follower(*rules):
    """A function from a text to the position after it."""
    memo = GrammarMemo(STORE, state_table(Grammar(rules)))

    def after(text):
        position = memo.start()
        for byte in text.encode() if isinstance(text, str) else text:
            position = memo.advance(position, byte)
        return position

    return after


def texts(longest):
    return ["".join(t) for n in range(longest + 1) for t in itertools.product("ab", repeat=n)]


def random_node(rng, depth, refs):
    roll = rng.random()
    if depth == 0 or roll < 0.15:
        leaves = [A, B, EITHER, Text(""), Text("ab"), Text("aab")]
        return rng.choice(leaves + [Ref(0), Ref(1)] * refs)
    if roll < 0.4:
        low = rng.randrange(3)
        return Repeat(random_node(rng, depth - 1, refs), low, rng.choice([None, low, low + 2]))
    if roll < 0.5:
        return Lexeme(Both(tuple(random_node(rng, depth - 1, False) for _ in range(2))))
    return rng.choice([Seq, Alt])(tuple(random_node(rng, depth - 1, refs) for _ in range(2)))


def test_equal_positions_have_equal_continuations():
    merged = 0
    for seed in range(150):
        rng = random.Random(seed)
        rules = tuple(random_node(rng, 3, refs=True) for _ in range(2))
        after = follower(*rules)
        sentences = {text for text in texts(6) if naive.matches(Grammar(rules), text)}
        seen = {}
        for prefix in texts(3):
            if (position := after(prefix)) != UNKNOWN:
                merged += position in seen
                future = {suffix for suffix in texts(3) if prefix + suffix in sentences}
                assert seen.setdefault(position, future) == future, (seed, prefix)
    assert merged > 100


def test_a_class_takes_exactly_the_utf8_of_its_characters():
    rng = random.Random(0)
    edges = [0, 0x7F, 0x7FF, 0xFFF, 0xD7FF, 0xE000, 0xFFFF, 0x3FFFF, 0x10FFFF, 0x1234, 0x12345]
    near = {code for edge in edges for code in (edge - 64, *range(edge - 1, edge + 3), edge + 64)}
    codes = sorted(code for code in near if build.holds(build.ANY_CHAR.ranges, code))
    for _ in range(60):
        ends = sorted(rng.sample(codes, 6))
        ranges = build.intersect(
            build.union(zip(ends[::2], ends[1::2], strict=True)), build.ANY_CHAR.ranges
        )
        after = follower(Chars(ranges))
        for code in codes:
            assert (after(chr(code)) != UNKNOWN) == build.holds(ranges, code)
    after = follower(build.ANY_CHAR)
    for invalid in (b"\x80", b"\xc1", b"\xe0\x9f", b"\xed\xa0", b"\xf0\x8f", b"\xf4\x90", b"\xf5"):
        assert after(invalid) == UNKNOWN


def test_a_string_has_one_position_from_its_quote_on():
    after = follower(Seq((Text('"'), Repeat(Chars(((0x23, 0xD7FF),)), 0, None), Text('"'))))
    assert after('"') == after('"a') == after('"aé語') != after('"a"')


def test_depth_needs_no_native_recursion():
    chain = [Alt((A, Seq((B, Ref(n + 1), B)))) for n in range(20_000)]
    assert follower(*chain, A)("b" * 20_000 + "a" + "b" * 20_000) != UNKNOWN


@pytest.mark.parametrize(
    "rule",
    [
        Ref(0),
        Seq((Ref(0), A)),
        Repeat(Repeat(A, 0, 1), 0, 1 << 30),
        Alt(tuple(Text(f"a{n}") for n in range(40_000))),
    ],
    ids=["cycle", "left recursion", "empty rounds", "wide choice"],
)
def test_gives_up_rather_than_run_on(rule):
    assert follower(rule)("a") == UNKNOWN


def test_shared_nodes_are_written_once():
    node = A
    for _ in range(100):
        node = Seq((node, node))
    assert len(state_table(Grammar((node,)))) < 2000


def test_no_table_for_what_the_automaton_cannot_hold():
    assert state_table(Grammar((Repeat(A, 0, 1 << 31),))) is None
    assert state_table(Grammar((Text("a" * (1 << 20)),))) is None
    lengths = tuple(Repeat(A, n, None) for n in range(18))
    assert state_table(Grammar((Lexeme(Both(lengths)),))) is None
    assert follower(Lexeme(Both(lengths[1:])))("aaa") != UNKNOWN


def test_a_damaged_table_is_refused_or_harmless():
    rng, refused = random.Random(0), 0
    rule = Seq((Repeat(build.ANY_CHAR, 1, 5), Lexeme(Both((EITHER, A))), Alt((Text("ab"), Ref(0)))))
    table = array("i", state_table(Grammar((rule,))))
    for _ in range(500):
        damaged = table[: rng.choice([len(table), len(table), rng.randrange(len(table))])]
        if damaged:
            damaged[rng.randrange(len(damaged))] = rng.choice([-1, 0, 1, 5, 6, 256, (1 << 31) - 1])
        try:
            memo = GrammarMemo(STORE, damaged.tobytes())
        except ValueError:
            refused += 1
            continue
        position = memo.start()
        for byte in b"aaaab":
            position = memo.advance(position, byte)
        assert position >= UNKNOWN
    assert 100 < refused < 500

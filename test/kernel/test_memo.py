"""A matcher that reuses masks equals the bare engine, bit for bit."""

import gc
import random

import pytest

from grammar_guard_kernel import library

if not library.is_built():
    pytest.skip("the C++ library is not built", allow_module_level=True)
pytest.importorskip("xgrammar")

import numpy as np

from grammar_guard.constraints import build
from grammar_guard.constraints.ir import Alt, Both, Chars, Grammar, Lexeme, Ref, Repeat, Seq, Text
from grammar_guard.constraints.prune import prune
from grammar_guard.errors import GuardError
from grammar_guard.matcher import memo as memo_module
from grammar_guard.matcher import routing
from grammar_guard.matcher.ebnf import write_ebnf
from grammar_guard.matcher.graph import Graph
from grammar_guard.matcher.lark import write_lark
from grammar_guard.matcher.lexing import mark_lexemes
from grammar_guard.matcher.llg import LLGuidance
from grammar_guard.matcher.memo import MaskMemo, state_table
from grammar_guard.matcher.xgr import XGrammar
from grammar_guard.settings import Settings
from grammar_guard_kernel.memo import MaskStore
from support.masks import allowed
from support.vocabularies import toy

LETTERS = "ab1()é€"
PIECES = [*LETTERS, "aa", "ab", "ba", "aaaa", "abab", "11", "1)", "))", "(a", "a€", "€€", "é1"]
PIECES += [b"\xc3", b"\xa9", b"\xe2", b"\x82", b"\xac", b"\xe2\x82", b"\xaca", b"a\xe2"]
# Unused ids between some fillers make masks wide enough to be stored in both their forms.
PIECES += [f"z{n // 100}" if n % 100 == 0 else "" for n in range(1200)]
PIECES += ["b1", "1a"]
VOCAB = toy(PIECES, control=["<ab>"])
A, B, ONE, OPEN, CLOSE = range(5)
END = VOCAB.size - 1
ENGINES = {"xgrammar": XGrammar(VOCAB), "llguidance": LLGuidance(VOCAB)}

each_engine = pytest.mark.parametrize("engine", ENGINES)


def compile_bare(grammar, engine="llguidance"):
    graph = Graph(grammar)
    if engine == "xgrammar":
        return ENGINES[engine].compile(routing.xgrammar_plan("ebnf", write_ebnf(graph).source, 0))
    mark_lexemes(graph)
    return ENGINES[engine].compile(routing.llguidance_plan(write_lark(graph)))


def new_memo(budget=None):
    memo = MaskMemo(VOCAB, Settings())
    if budget is not None:  # Less than the setting's unit.
        memo._store = MaskStore(VOCAB.pieces, [VOCAB.is_text(t) for t in range(END + 1)], budget)
    return memo


def both_ways(memo, grammar, engine="llguidance", walks=False):
    bare = compile_bare(grammar, engine)
    return bare, memo.wrap(bare, state_table(grammar), walks)


def random_grammar(rng, intersections):
    count = rng.choice([1, 2, 3])

    def node(depth, refs=True):
        roll = rng.random()
        if depth == 0 or roll < 0.2:
            text = Text("".join(rng.choices(LETTERS, k=rng.randrange(4))))
            chars = Chars(build.ranges_of(rng.sample(LETTERS, rng.randint(1, 3))))
            leaves = [text, chars, chars, build.ANY_CHAR]
            call = Seq((Text("("), Ref(rng.randrange(count)), Text(rng.choice(["", ")", "1"]))))
            return rng.choice(leaves + [call] * refs)
        if roll < 0.65:
            kind = Seq if roll < 0.5 else Alt
            return kind(tuple(node(depth - 1, refs) for _ in range(rng.randint(2, 3))))
        if not refs or rng.random() < 0.4:  # Nested counters take xgrammar minutes.
            return Repeat(node(depth - 1, refs), *rng.choice([(0, 1), (0, None), (1, None)]))
        low = rng.choice([0, 0, 1, 3, 7])
        high = rng.choice([None, low + 1, low + 4, low + 9])
        return Repeat(node(depth - 1, refs=False), low, high)

    rules = tuple(node(3) for _ in range(count))
    if intersections:
        length = Repeat(Chars(build.ranges_of(LETTERS)), rng.randrange(3), rng.randint(5, 9))
        inner = Both((Repeat(node(2, refs=False), 0, None), length))
        rules = (Repeat(Seq((Lexeme(inner), Text("z1"))), 1, 2),)
    try:
        grammar = prune(Grammar(rules), "")
        compile_bare(grammar)
    except GuardError:
        return random_grammar(rng, intersections)
    return grammar


def pick(rng, ids):
    """Mostly an allowed token."""
    likely = sorted(ids)
    others = [-1, END - 1, END, END + 1, *range(32)]
    return rng.choice(likely if likely and rng.random() < 0.85 else others)


def random_tree(rng, bare, size=7):
    """Drafts that mostly follow the grammar, as `[tokens, first children, next siblings]`."""
    tree = np.full((3, size), -1)
    paths = {0: []}
    for node in range(1, size):
        parent = rng.choice([node - 1, rng.randrange(node)])
        taken = sum(map(bare.accept, paths[parent]))
        tree[0, node] = token = pick(rng, allowed(bare, VOCAB)[0])
        bare.rollback(taken)
        paths[node] = [*paths[parent], token]
        tree[2, node], tree[1, parent] = tree[1, parent], node
    return tree, paths


def check_tree(rng, bare, cached):
    tree, paths = random_tree(rng, bare)
    expected = np.full((len(paths) + 2, VOCAB.words), 12345, np.int32)
    mask, outcomes = expected.copy(), []
    for node, path in paths.items():
        taken = next((n for n, token in enumerate(path) if not bare.accept(token)), len(path))
        outcomes.append(1 + bare.fill(expected, 1 + node) if taken == len(path) else 0)
        if outcomes[-1] == 2:
            expected.view(np.uint32)[1 + node, [0, END // 32]] |= np.uint32([1 << B, 1 << END % 32])
        bare.rollback(taken)
    ends = np.int32([B, END, -1, END + 99])
    assert list(cached.fill_tree(*tree, mask, 1, ends)) == outcomes
    assert np.array_equal(mask, expected)


class Request:
    def __init__(self, compiled):
        self.bare, self.cached = (each.matcher() for each in compiled)
        self.length = 0

    def step(self, rng):
        """One random call on both matchers, and often a token after it."""
        roll = rng.random()
        if roll < 0.08:
            count = rng.randint(0, self.length)
            self.bare.rollback(count)
            self.cached.rollback(count)
            self.length -= count
        expected = allowed(self.bare, VOCAB)
        if roll < 0.7:
            assert allowed(self.cached, VOCAB) == expected
        elif roll < 0.8:
            assert self.cached.is_complete() == expected[1]
        elif roll < 0.88:
            check_tree(rng, self.bare, self.cached)
        token = pick(rng, expected[0])
        assert self.cached.accept(token) == self.bare.accept(token) == (token in expected[0])
        self.length += token in expected[0]


@pytest.mark.parametrize(
    ("engine", "intersections"), [("xgrammar", False), ("llguidance", False), ("llguidance", True)]
)
def test_random_grammars(engine, intersections, monkeypatch):
    monkeypatch.setattr(memo_module, "_MAX_LAG", 4)
    memo, held = new_memo(), []  # Held, so that they lend each other masks.
    for seed in range(40):
        rng = random.Random(seed)
        compiled = both_ways(memo, random_grammar(rng, intersections), engine)
        held.append(compiled)
        for _ in range(5):
            request = Request(compiled)
            for _ in range(20):
                request.step(rng)
    assert memo.hits > memo.misses > 40


@each_engine
def test_masks_from_a_walk_of_the_vocabulary(engine):
    memo = new_memo()
    for seed in range(80):
        rng = random.Random(seed)
        grammar = random_grammar(rng, intersections=seed % 8 == 0 and engine == "llguidance")
        compiled = both_ways(memo, grammar, engine, walks=True)
        for _ in range(3):
            request = Request(compiled)
            for _ in range(15):
                request.step(rng)
    assert memo.walks > 200 and memo.misses > 50


def test_masks_lent_between_random_grammars():
    """A few repeats before many continuations, so that many states are nearly alike."""
    items = [Text("a"), Text("ab"), Chars(build.ranges_of("a€")), build.ANY_CHAR]
    rng, memo, held = random.Random(0), new_memo(), []

    def repeat():
        low = rng.choice([0, 0, 1, 5, 6])
        return Repeat(rng.choice(items), low, rng.choice([None, low + 1, low + 4, low + 5]))

    for _ in range(150):
        rest = [Text("".join(rng.choices("1)b", k=rng.randrange(3)))), repeat()]
        grammar = prune(Grammar((Seq((repeat(), *rest[: rng.randrange(3)])),)), "")
        held.append(both_ways(memo, grammar, rng.choice(list(ENGINES))))
        request = Request(held[-1])
        for _ in range(8):
            request.step(rng)
    assert memo.hits > memo.misses


@each_engine
def test_eviction_while_requests_run(engine):
    rng, budget = random.Random(0), 48_000
    memo = new_memo(budget)
    grammars = [both_ways(memo, random_grammar(rng, False), engine, n % 2 == 0) for n in range(16)]
    requests = [Request(compiled) for compiled in grammars]
    sizes = []
    for _ in range(3000):
        index = rng.randrange(len(requests))
        if rng.random() < 0.1:
            requests[index] = Request(grammars[index])
        requests[index].step(rng)
        sizes.append(memo.size_bytes)
    assert budget * 0.9 < max(sizes) <= budget
    assert (np.diff(sizes) < 0).sum() > 20
    assert memo.hits > 500


def run(compiled, tokens):
    bare, cached = (each.matcher() for each in compiled)
    for token in tokens:
        assert allowed(cached, VOCAB) == allowed(bare, VOCAB)
        assert cached.accept(token) and bare.accept(token)
    assert allowed(cached, VOCAB) == allowed(bare, VOCAB)
    return cached


@each_engine
def test_counters_far_from_their_bounds_share_a_mask(engine):
    # The longest run of `a` in a token is 4, so only the positions near a bound stand apart.
    grammar = Grammar((Seq((Repeat(Text("a"), 20, 60), Text("b"))),))
    memo = new_memo()
    run(both_ways(memo, grammar, engine), [A] * 60)
    assert memo.misses == (1 + 4) + (1 + 4)


def test_states_that_no_token_can_tell_apart_share_a_mask():
    def field(high, after):
        return Grammar((Seq((Repeat(Chars(build.ranges_of("ab")), 0, high), Text(after))),))

    memo, held = new_memo(), []
    # No token holds `)1`, but one holds `))`. The last bound is within reach of `aaaa`.
    for high, after, misses in [(30, ")1", 1), (None, ")1€", 0), (30, "))", 1), (3, ")1", 1)]:
        before = memo.misses
        held.append(both_ways(memo, field(high, after)))
        run(held[-1], [])
        assert memo.misses - before == misses
    del held[0]  # The grammar that lent its mask.
    run(held[0], [A, B, CLOSE, ONE])
    held.clear()
    assert memo.size_bytes == 0


def test_nested_counters():
    word = Seq((Text("("), Repeat(Chars(build.ranges_of("a€")), 7, 14), Text(")")))
    grammar = Grammar((Repeat(Alt((word, Text("1"))), 6, 13),))
    rng, memo = random.Random(0), new_memo()
    compiled = both_ways(memo, grammar)
    for _ in range(30):
        request = Request(compiled)
        for _ in range(60):
            request.step(rng)
    assert memo.hits > 3 * memo.misses


def test_a_second_request_needs_no_engine():
    nested = Grammar((Alt((Text("1"), Seq((Text("("), Ref(0), Text(")"))))),))
    memo, tokens = new_memo(), [OPEN, OPEN, ONE, CLOSE, CLOSE]
    bare, cached = both_ways(memo, nested)
    run((bare, cached), tokens)
    cached._compiled = None
    assert run((bare, cached), tokens).is_complete()
    assert (memo.hits, memo.misses) == (6, 6)


class Counting:
    """A compiled grammar, and its one matcher, which counts the tokens that it is given."""

    def __init__(self, compiled):
        self._inner = compiled.matcher()
        self.fill, self.rollback = self._inner.fill, self._inner.rollback
        self.accepts = 0

    def matcher(self):
        return self

    def accept(self, token):
        self.accepts += 1
        return self._inner.accept(token)


@pytest.mark.parametrize(("loop", "total"), [([A], 1), ([A, B], 1001)])
def test_a_miss_after_many_hits_has_little_to_catch_up_on(loop, total):
    body = Text("ab"[: len(loop)])
    grammar = Grammar((Seq((Repeat(body, 0, None), Text("1"))),))
    engine = Counting(compile_bare(grammar))
    matcher = MaskMemo(VOCAB, Settings()).wrap(engine, state_table(grammar)).matcher()
    for token in [*loop * 500, ONE]:
        allowed(matcher, VOCAB)
        assert matcher.accept(token)
    before = engine.accepts
    assert allowed(matcher, VOCAB) == (set(), True)
    assert engine.accepts - before <= memo_module._MAX_LAG
    assert engine.accepts <= total + 1


GIVEN_UP = {
    "left recursion": (Alt((Seq((Ref(0), Text("a"))), Text("a"))),),
    "ambiguity": (
        Alt(
            (
                Text("a"),
                Seq((Text("a"), Ref(0))),
                Seq((Text("a"), Ref(0), Text("b"))),
                Seq((Text("a"), Ref(0), Text("1"))),
            )
        ),
    ),
}


@pytest.mark.parametrize("rules", GIVEN_UP.values(), ids=GIVEN_UP)
def test_the_engine_takes_over_where_the_automaton_gives_up(rules):
    memo = new_memo()
    compiled = both_ways(memo, Grammar(rules))
    run(compiled, [A] * 30)
    misses = memo.misses
    matcher = run(compiled, [A] * 30)
    assert memo.misses - misses > 15
    assert memo.size_bytes < 8 << 20
    matcher.rollback(30)
    assert allowed(matcher, VOCAB) == allowed(compiled[0].matcher(), VOCAB)


def test_malformed_tree_links_reach_nothing():
    grammar = Grammar((Repeat(Text("a"), 0, None),))
    matcher = both_ways(new_memo(), grammar)[1].matcher()
    mask = np.zeros((6, VOCAB.words), np.int32)
    #         0 -> 1 -> 0 (a loop), with siblings 1, 2, 3, 4, 2 (another); nothing leads to 5.
    tokens = [-7, A, A, 1 << 32, -1, A]
    first_child = [1, 0, 99, 5, 5, -1]
    next_sibling = [5, 2, 3, 4, 2, -(1 << 40)]
    assert list(matcher.fill_tree(tokens, first_child, next_sibling, mask, 0)) == [2, 2, 2, 0, 0, 0]
    assert not mask[3:].any()


def test_bad_arguments_are_refused():
    matcher = both_ways(new_memo(), Grammar((Text("a"),)))[1].matcher()
    mask = np.zeros((2, VOCAB.words), np.int32)
    for call in (
        lambda: matcher.fill(mask, 2),
        lambda: matcher.fill(mask, -1),
        lambda: matcher.fill(mask[:, 1:], 0),
        lambda: matcher.fill(mask.astype(np.int16), 0),
        lambda: matcher.fill_tree([A, A], [1, -1], [-1, -1], mask, 1),
        lambda: matcher.fill_tree([A, A], [1], [-1, -1], mask, 0),
        lambda: matcher.rollback(1),
    ):
        with pytest.raises(ValueError):
            call()
    assert not mask.any()


def test_equal_masks_are_stored_once_and_freed_with_their_grammars():
    memo, sizes = new_memo(), []
    grammars = [both_ways(memo, Grammar((build.ANY_CHAR,))) for _ in range(2)]
    for compiled in grammars:
        run(compiled, [A])
        sizes.append(memo.size_bytes)
    assert sizes[1] - sizes[0] < sizes[0]
    matcher = run(grammars[0], [])
    del grammars, compiled
    gc.collect()
    assert memo.size_bytes == sizes[0]
    del matcher
    assert memo.size_bytes == 0


def test_reuse_can_be_turned_off():
    grammar = Grammar((Text("a"),))
    bare = compile_bare(grammar)
    assert MaskMemo(VOCAB, Settings(mask_cache_mb=0)).wrap(bare, state_table(grammar)) is bare
    assert new_memo().wrap(bare, None) is bare

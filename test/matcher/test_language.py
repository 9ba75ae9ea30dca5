"""Both engines give exactly the grammar's language, token for token."""

import random

import numpy as np
import pytest

from grammar_guard.constraints import build
from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Alt, Chars, Grammar, Ref, Repeat, Seq, Text
from grammar_guard.constraints.prune import prune
from grammar_guard.errors import GuardError
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support import naive
from support.masks import allowed
from support.vocabularies import toy

LETTERS = "abt ,é"
WORDS = [*LETTERS, "aa", "ab", "ba", "tt", " t", "a,", ", ", "éa", "bé", "aab", "atab", "t t", "  "]
WIDE = build.chars([(ord("a"), ord("z"))])
BYTES = toy([bytes([byte]) for byte in range(256)])


@pytest.fixture(scope="module", params=["automaton", "xgrammar"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def bytewise(engine):
    return Engines(BYTES, Settings(engine=engine))


def compiled_by(engines, grammar):
    return engines.compile(engines.plan(Reading(grammar)))


def takes(compiled, data):
    matcher = compiled.matcher()
    return all(map(matcher.accept, data)) and matcher.is_complete()


def random_grammar(rng):
    count = rng.choice([1, 1, 2, 3])
    made = []

    def node(depth):
        roll = rng.random()
        if made and roll < 0.1:
            return rng.choice(made)
        if depth == 0 or roll < 0.25:
            return rng.choice(
                [
                    Text("".join(rng.choices(LETTERS, k=rng.randrange(4)))),
                    Chars(build.ranges_of(rng.sample(LETTERS, 2))),
                    rng.choice([WIDE, build.ANY_CHAR, Text("a")]),
                    Ref(rng.randrange(count)) if count > 1 else Text(rng.choice(LETTERS)),
                ]
            )
        if roll < 0.75:
            kind = Seq if roll < 0.55 else Alt
            made.append(kind(tuple(node(depth - 1) for _ in range(rng.randint(2, 3)))))
        else:
            low = rng.choice([0, 0, 1, 2])
            high = rng.choice([None, None, low + 1, low + 3, max(low, 1)])
            made.append(Repeat(node(depth - 1), low, high))
        return made[-1]

    try:
        return prune(Grammar(tuple(node(3) for _ in range(count))))
    except GuardError:
        return random_grammar(rng)


def check_random_walks(engines, vocab, engine, seed):
    rng = random.Random(seed)
    grammar = random_grammar(rng)
    plan = engines.plan(Reading(grammar))
    assert plan.engine == engine
    matcher = engines.compile(plan).matcher()
    taken = []
    for _ in range(10):
        text = "".join(WORDS[token] for token in taken)
        place = f"seed {seed}, after {text!r}:\n{grammar}"
        legal = {t for t, word in enumerate(WORDS) if naive.viable(grammar, text + word)}
        assert allowed(matcher, vocab) == (legal, naive.matches(grammar, text)), place
        assert matcher.is_complete() == naive.matches(grammar, text), place
        illegal = sorted(set(range(-1, vocab.size + 1)) - legal)
        assert not matcher.accept(rng.choice(illegal)), place
        if taken and (not legal or len(text) > 8 or rng.random() < 0.3):
            count = rng.randint(1, len(taken))
            matcher.rollback(count)
            del taken[-count:]
            text = "".join(WORDS[token] for token in taken)
            legal = {t for t, word in enumerate(WORDS) if naive.viable(grammar, text + word)}
        if legal:
            taken.append(rng.choice(sorted(legal)))
            assert matcher.accept(taken[-1]), place


def test_random_grammars_match_the_naive_matcher(engine):
    vocab = toy(WORDS, control=["<c>"])
    engines = Engines(vocab, Settings(engine=engine))
    for seed in range(200 if engine == "automaton" else 100):
        check_random_walks(engines, vocab, engine, seed)


def test_classes_hold_exactly_their_characters(bytewise):
    rng = random.Random(0)
    edges = [0, 0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]
    for _ in range(30):
        points = sorted(rng.sample([*edges, *(rng.randrange(1 << n) for n in range(7, 21))], 4))
        ranges = build.union([points[:2], points[2:]])
        compiled = compiled_by(bytewise, Grammar((Chars(ranges),)))
        for point in {p + step for p in points + edges for step in (-64, -1, 0, 1, 64)}:
            if 0 <= point <= 0x10FFFF:
                expected = any(low <= point <= high for low, high in ranges)
                assert takes(compiled, chr(point).encode("utf-8", "surrogatepass")) == expected


@pytest.mark.parametrize(
    "data", [b"\x80", b"\xc0", b"\xc1", b"\xe0\x9f", b"\xed\xa0", b"\xf0\x8f", b"\xf4\x90", b"\xf5"]
)
def test_invalid_utf8_cannot_even_begin(bytewise, data):
    matcher = compiled_by(bytewise, Grammar((build.ANY_TEXT,))).matcher()
    assert all(map(matcher.accept, data[:-1]))
    assert data[-1] not in allowed(matcher, BYTES)[0]
    assert not matcher.accept(data[-1])


def test_text_stays_text(bytewise):
    text = "".join(map(chr, range(130))) + '\0 0 \\x41 "\nroot ::= <[1]> /./i \u2028\ufeff😀'
    compiled = compiled_by(bytewise, Grammar((Text(text),)))
    assert takes(compiled, text.encode())
    assert not takes(compiled, text.replace("\0", "").encode())


@pytest.mark.parametrize("low, high", [(0, 130), (129, 131), (130, None), (127, 129), (3, 128)])
@pytest.mark.parametrize("item", ["a", "ab"])
def test_long_repeats_count_exactly(bytewise, item, low, high):
    grammar = Grammar((Seq((Repeat(Text(item), low, high), Text(";"))),))
    compiled = compiled_by(bytewise, grammar)
    for count in (0, 2, 3, *range(126, 134)):
        expected = low <= count <= (high or count)
        assert takes(compiled, (item * count + ";").encode()) == expected


def test_a_mask_after_a_rollback_is_not_the_one_before(engine):
    # Both branches reach the same lexeme at the same depth, and differ only in what follows it.
    vocab = toy(["(", "[", "a", ")", "]"])
    word = Repeat(Text("a"), 1, None)
    grammar = Grammar((Alt(tuple(Seq((Text(o), word, Text(c))) for o, c in ("()", "[]"))),))
    matcher = compiled_by(Engines(vocab, Settings(engine=engine)), grammar).matcher()
    for opening, closing in ((0, 3), (1, 4)):
        assert matcher.accept(opening) and matcher.accept(2)
        assert allowed(matcher, vocab)[0] == {2, closing}
        matcher.rollback(2)


def test_bytes_that_no_token_has_give_an_empty_mask(engine):
    vocab = toy(["a", "c"])
    grammar = Grammar((Alt((Text("ab"), Text("c"))),))
    matcher = compiled_by(Engines(vocab, Settings(engine=engine)), grammar).matcher()
    assert matcher.accept(0)
    assert allowed(matcher, vocab) == (set(), False)
    matcher.rollback(1)
    assert allowed(matcher, vocab) == ({0, 1}, False)


def test_fill_writes_its_own_row_only(bytewise):
    mask = np.full((3, BYTES.words), -1, np.int32)
    compiled_by(bytewise, Grammar((Text("!"),))).matcher().fill(mask, 1)
    assert (mask[[0, 2]] == -1).all()
    assert mask[1].tolist() == [0, 2, *[0] * 7]


def test_depth_overflows_no_stack(bytewise):
    depth = 3000
    rules = [Seq((Text("["), Repeat(Ref(n + 1), 0, 1), Text("]"))) for n in range(depth)]
    compiled = compiled_by(bytewise, Grammar((*rules, Text("0"))))
    assert takes(compiled, b"[[[]]]")
    assert takes(compiled, b"[" * depth + b"0" + b"]" * depth)
    assert not takes(compiled, b"[[0]]")


def test_shared_parts_are_written_once(bytewise):
    node = Alt((Text("ab"), WIDE))
    for _ in range(60):
        node = Alt((Seq((Text("("), node, node)), WIDE))
    plan = bytewise.plan(Reading(Grammar((node,))))
    assert len(plan.source or plan.table) < 100_000

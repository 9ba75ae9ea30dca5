"""Our reading of Lark agrees with the `lark` package's Earley parser, in both directions."""

import random
from itertools import product
from pathlib import Path

import lark
import pytest

from grammar_guard.errors import Cause, GuardError
from support.schemas import Served, reading_of
from support.sentences import sentence

FILES = sorted((Path(__file__).parents[1] / "cases/lark").glob("*.lark"))


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    except RuntimeError as error:  # It has found a parse, and then found it again.
        assert "multiple start symbol items" in str(error)
    return True


def earley(source):
    return lark.Lark(source, lexer="dynamic_complete", ambiguity="forest")


def mutated(text, rng):
    at = rng.randrange(len(text) + 1)
    inserted = rng.choice(["", " ", "\n", "#", '"', "--", "/*", "*/", "1", "a", text[at - 3 : at]])
    return text[:at] + inserted + text[at + rng.choice([0, 0, 1, 2]) :]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_realistic_grammar(path):
    source, rng = path.read_text("utf-8"), random.Random(0)
    reading, parser = reading_of(source, "ebnf"), earley(source)
    served, verdicts = Served(reading), []
    assert reading.check is None
    while len(verdicts) < 300:
        if (text := sentence(reading.form, rng, steps=600)) is not None and len(text) < 80:
            for each in (text, mutated(text, rng), mutated(text, rng)):
                verdicts.append(served.verdict(each) == "ok")
                assert verdicts[-1] == parses(parser, each), each
    assert 100 < sum(verdicts) < 280


# Each matches, at any place, all of the texts that it matches whole, as Lark's parser needs.
_TERMINALS = ['"a"', '"b"', '"ab"', '" "', '"B"i', '"a".."b"', "/a+/", "/[ab]{1,2}/", "/a.*?b/"]
_TERMINALS += ["/[^b]+/", "/b ?/"]
_IGNORED = ["", "", '" "', "/ +/", "/b[^ ]*/", '/ a?/\n%ignore "bb"']


def random_grammar(rng):
    def choice(depth, atoms):
        return " | ".join(
            " ".join(item(depth, atoms) for _ in range(rng.choice([1, 1, 2, 2, 3])))
            for _ in range(rng.randint(1, 2))
        )

    def item(depth, atoms):
        if depth and rng.random() < 0.2:
            return rng.choice(["({})", "[{}]"]).format(choice(depth - 1, atoms))
        return rng.choice(atoms) + rng.choice(["", "", "", "", "?", "+", "*", "~2", "~1..2"])

    atoms = [*rng.sample(_TERMINALS, 3), "x", "x", "T", "start", "pair{T}", 'pair{"a"}']
    lines = [f"{name}: {choice(1, atoms)}" for name in ("start", "x")]
    lines += ["pair{y}: y y", "T: " + rng.choice(['"a" "b"?', '("a" | "b")+', '"b" /.*?/ "a"'])]
    if ignored := rng.choice(_IGNORED):
        lines.append(f"%ignore {ignored}")
    return "\n".join(lines)


def compare(seed):
    rng = random.Random(seed)
    source = random_grammar(rng)
    try:
        parser = earley(source)
    except lark.GrammarError:  # It refuses a rule whose optional parts collide.
        return 0
    texts = ["".join(each) for size in range(4) for each in product("ab ", repeat=size)]
    try:
        reading = reading_of(source, "ebnf")
    except GuardError as error:
        assert error.cause is Cause.UNSATISFIABLE, source
        assert not any(parses(parser, text) for text in texts), source
        return 0
    texts += [text for _ in range(10) if (text := sentence(reading.form, rng)) and len(text) < 9]
    served = Served(reading)
    ours = [text for text in texts if served.verdict(text) == "ok"]
    assert ours == [text for text in texts if parses(parser, text)], source
    return len(ours)


def test_random_grammars():
    assert sum(map(compare, range(60))) > 400

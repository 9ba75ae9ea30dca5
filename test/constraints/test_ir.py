"""The constructors, analyses and automata of the normal form, against the naive matcher."""

import random
from itertools import product

import pytest

from grammar_guard.constraints import automata, build, walk
from grammar_guard.constraints.automata import Budget, TooLarge, to_dfa, to_node
from grammar_guard.constraints.build import NOTHING, alt, one_of, repeat, seq, text
from grammar_guard.constraints.ir import Alt, Both, Chars, Grammar, Ref, Repeat, Seq, Text
from grammar_guard.constraints.prune import prune
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.naive import matches, viable

TEXTS = ["".join(letters) for size in range(6) for letters in product("ab", repeat=size)]


def random_node(rng, depth=3):
    """Built with the bare classes, so that nothing is simplified."""
    roll = rng.random()
    if not depth or roll < 0.1:
        return rng.choice([Text("a"), Text("b"), Text("ab"), Text(""), Chars(((97, 98),))])
    if roll < 0.5:
        low = rng.randint(0, 3)
        high = rng.choice([None, low, low + 1, low + 3])
        return Repeat(random_node(rng, depth - 1), low, high)
    kind = rng.choice([Seq, Seq, Seq, Alt, Alt, Both])
    count = rng.randint(1 if kind is Both else 0, 3)
    return kind(tuple(random_node(rng, depth - 1) for _ in range(count)))


def language(node):
    return {text for text in TEXTS if matches(node, text)}


def accepted(dfa):
    return set(filter(dfa.accepts, TEXTS))


def test_the_naive_matcher():
    sums = Grammar((Alt((Seq((Ref(0), Text("+"), Ref(0))), Text("1"), Seq((Text("x"), NOTHING)))),))
    assert matches(sums, "1+1+1") and not matches(sums, "1+")
    assert viable(sums, "1+") and not viable(sums, "1++") and not viable(sums, "x")


def test_sets_of_characters():
    assert build.union([(5, 9), (0, 4), (0xD000, 0xE000)]) == (
        (0, 9),
        (0xD000, 0xD7FF),
        (0xE000,) * 2,
    )
    assert build.complement(()) == build.ALL and build.complement(build.ALL) == ()
    assert build.subtract(((0, 9),), ((3, 4), (9, 20))) == ((0, 2), (5, 8))
    assert build.chars([(0xD800, 0xDFFF)]) == text("\ud800") == NOTHING


def test_the_constructors_keep_the_language():
    rng = random.Random(0)

    def built(node, parts):
        if isinstance(node, Repeat):
            return repeat(parts[0], node.low, node.high)
        make = {Seq: seq, Alt: alt, Both: build.both}.get(type(node))
        return make(*parts) if make else node

    for _ in range(100):
        node = random_node(rng)
        wanted = language(node)
        assert language(walk.fold(node, built)) == wanted, node
        low, high = walk.length_bounds(node)
        assert all(low <= len(text) and (high is None or len(text) <= high) for text in wanted)


def test_automata_keep_the_language():
    rng = random.Random(1)
    for _ in range(100):
        budget = Budget(10**7)
        nodes = random_node(rng), random_node(rng)
        (left, right), (ours, theirs) = map(language, nodes), [to_dfa(n, budget) for n in nodes]
        shared, extra = (
            automata.intersection(ours, theirs, budget),
            automata.difference(ours, theirs, budget),
        )
        assert (accepted(ours), accepted(shared), accepted(extra)) == (
            left,
            left & right,
            left - right,
        )
        assert accepted(automata.complement(ours, budget)) == set(TEXTS) - left
        assert language(to_node(ours, budget, max_size=10**6)) == left
        assert automata.share_a_string(nodes, budget) != shared.is_empty
        assert automata.share_a_string(nodes[:1], budget, unless=nodes[1]) != extra.is_empty


def test_an_automaton_is_minimal_and_gives_its_count_back():
    word = repeat(one_of("ab"), 1)
    dfa = to_dfa(repeat(seq(word, build.optional(text(" "))), 1, 200), Budget())
    assert len(dfa.moves) == 401
    assert walk.size(to_node(dfa, Budget())) < 20


def test_an_automaton_keeps_to_its_budget():
    with pytest.raises(TooLarge):
        to_dfa(seq(build.ANY_TEXT, text("a"), repeat(build.ANY_CHAR, 30, 30)), Budget(20_000))
    with pytest.raises(TooLarge):
        to_dfa(repeat(text("a"), 0, 10**9), Budget())


def test_pruning_cuts_dead_ends_and_unused_rules():
    root = Alt((Seq((Text("x"), Ref(1))), Seq((Ref(3), Repeat(Ref(1), 0, None))), Chars(())))
    grammar = prune(
        Grammar((root, Seq((Text("y"), Ref(1))), Text("unused"), Text("z"))), Settings()
    )
    assert grammar == Grammar((Ref(1), Text("z")))
    with pytest.raises(GuardError) as caught:
        prune(Grammar((Seq((Ref(1), Text("a"))), Repeat(Ref(0), 1, 2))), Settings())
    assert caught.value.cause is Cause.UNSATISFIABLE


def test_the_roles_of_members():
    def sentences(roles, low=1, high=None):
        node = build.members(zip(map(text, "abc"), roles, strict=True), build.EMPTY, low, high)
        texts = ("".join(each) for size in range(5) for each in product("abc", repeat=size))
        return {each for each in texts if matches(node, each)}

    assert sentences(["skippable", "ordered", "trailing"], 1, 3) == {"b", "ab", "bc", "abc", "bcc"}
    assert sentences(["ordered", "optional", "ordered"]) == {"ac", "bac", "abc", "acb"}
    assert sentences(["required", "required", "repeated"], 1, 2) == {"ab", "ba"}
    assert sentences(["optional"] * 3, 4) == set()


def test_unique_items_differ_as_values():
    scalar = alt(*map(text, ["1", "1.0", "true", '"a"', r'"\u0061"', '"b"']))
    node = build.members([(build.unique(scalar), "repeated")], text(","), taken=("b",))
    assert matches(node, '1,true,"a"') and viable(node, "1,")
    assert not any(matches(node, each) for each in ("1,1.0", r'"a","\u0061"', '"b"'))


def test_pruning_counts_the_members_that_are_left():
    def pruned(roles, low):
        root = build.members(zip((Ref(1), Ref(2)), roles, strict=True), text(","), low)
        return prune(Grammar((root, Text("a"), Seq((Text("b"), Ref(2))))))

    assert pruned(["optional", "optional"], 1).rules[0].items == (Ref(1),)
    assert matches(pruned(["repeated", "optional"], 3), "a,a,a")
    for roles, low in [(["optional", "required"], 1), (["ordered", "repeated"], 2)]:
        with pytest.raises(GuardError):
            pruned(roles, low)


def test_limits_need_no_stack_and_do_not_expand_shared_parts():
    deep = wide = Text("a")
    for _ in range(5000):
        deep = Repeat(deep, 2, 2)
    for _ in range(100):
        wide = Seq((wide, wide))
    chain = (*(Ref(n + 1) for n in range(5000)), Text("a"))
    for rules, setting in [((deep,), "MAX_DEPTH"), ((wide,), "NODES"), (chain, "MAX_REF_DEPTH")]:
        with pytest.raises(GuardError, match=setting):
            prune(Grammar(rules), Settings())

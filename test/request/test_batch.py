import random

import numpy as np
import pytest
import torch

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import Cause
from grammar_guard.step.batch import MaskBuilder
from grammar_guard.step.faults import Fault, StepFaults, repair_ids
from grammar_guard_kernel.library import function
from grammar_guard_kernel.matcher import Pool
from support import naive
from support.masks import guard_of

CPU = torch.device("cpu")


def rows_of(world, mask):
    numbers = enumerate(mask.numbers.tolist())
    return {row: world.names(mask.pool[number]) for row, number in numbers if number >= 0}


def verify(world, batch, *links):
    """A row with no mask allows anything."""
    width, anything = len(links[0][0]), {piece.decode() for piece in world.vocab.pieces}
    unmasked = {row: anything for row in range(len(batch) * width) if batch[row // width]}
    return unmasked | rows_of(
        world, MaskBuilder(world.engines.store).verify(batch, *map(np.array, links), CPU)
    )


def test_a_tree_is_not_a_chain(world):
    #  0 ─┬─ 1 "a" ─── 4 "b" ─── 5 <e>
    #     ├─ 2 "c"   (illegal)
    #     └─ 3 -1    (a placeholder)
    tokens = [0, *world.ids("a", "c"), -1, *world.ids("b"), world.end]
    first_child, next_sibling = [1, 4, -1, -1, 5, -1], [-1, 2, 3, -1, -1, -1]
    links = [[tokens] * 2, [first_child] * 2, [next_sibling] * 2]
    anything = {piece.decode() for piece in world.vocab.pieces}
    assert verify(world, [None, world.guard("ab")], *links) == {
        6: {"a", "ab"},
        7: {"b"},
        8: anything,
        9: anything,
        10: {"<e>"},
        11: anything,
    }


def test_links_that_loop_or_leave_the_tree_are_not_followed(world):
    rows = verify(world, [world.guard("a*")], [[0, 0, 0]], [[1, 1, 99]], [[0, 2, 1]])
    assert rows[0] == rows[1] == {"a", "<e>"}


def random_grammar(rng):
    def part(depth):
        kind = rng.randrange(7 if depth else 2)
        if kind < 2:
            return rng.choice(['"a"', '"b"', '"c"', '"ab"', "[a-c]", '","', "[^a]"])
        if kind == 2:
            return '"(" root ")"' if rng.random() < 0.5 else '"()"'
        if kind < 5:
            return f"({part(depth - 1)} {'|' if kind == 3 else ''} {part(depth - 1)})"
        return f"({part(depth - 1)}){rng.choice(['*', '+', '?', '{1,3}'])}"

    return f'root ::= {part(3)} {part(2)} | "c"'


def random_tree(rng, world, oracle, tokens, width):
    """Mostly legal drafts, and each node's path."""
    drafts, first_child, next_sibling, paths = [0], [-1] * width, [-1] * width, [[]]
    for node in range(1, width):
        parent = rng.randrange(max(node - 3, 0), node)
        legal = sorted(oracle(tokens + paths[parent]) or ())
        wild = [-1, -7, world.vocab.size, 10**6, *range(world.vocab.size)]
        drafts.append(rng.choice(legal if legal and rng.random() < 0.8 else wild))
        first_child[parent], next_sibling[node] = node, first_child[parent]
        paths.append([*paths[parent], drafts[-1]])
    return (drafts, first_child, next_sibling), paths


def make_oracle(world, text, stop_ids, min_tokens):
    """The ids allowed after some tokens; None if those are illegal or have ended the reply."""
    grammar = read(Constraint("ebnf", text), JsonStyle(), world.settings).form
    ends = {world.end, *stop_ids}

    def oracle(tokens):
        so_far = ""
        for length in range(len(tokens) + 1):
            pieces = enumerate(world.pieces)
            as_text = {t for t, piece in pieces if naive.viable(grammar, so_far + piece)}
            may_end = naive.matches(grammar, so_far) and (length >= min_tokens or not as_text)
            if length == len(tokens):
                return as_text | ends if may_end else as_text
            if tokens[length] not in as_text or (may_end and tokens[length] in ends):
                return None
            so_far += world.pieces[tokens[length]]

    return oracle


@pytest.mark.parametrize("seed", range(25))
def test_batches_of_trees_agree_with_a_naive_oracle(world, seed):
    rng = random.Random(seed)
    width, batch, trees, expected = rng.randint(1, 7), [], [], {}
    everything = set(range(world.vocab.size))
    for index in range(rng.randint(1, 4)):
        text, min_tokens = random_grammar(rng), rng.choice([0, 0, 3])
        stop_ids = world.ids(",") * (rng.random() < 0.3)
        oracle = make_oracle(world, text, stop_ids, min_tokens)
        guard = world.guard(text, stop_ids, min_tokens=min_tokens)
        for _ in range(rng.randrange(4)):
            if choices := sorted(oracle(guard.tokens) - guard.rules.ends.ids):
                guard.accept(rng.choice(choices))
        tree, paths = random_tree(rng, world, oracle, guard.tokens, width)
        trees.append(tree)
        batch.append(guard if rng.random() < 0.8 else None)
        for node, path in enumerate(paths if batch[-1] else ()):
            allowed = oracle(guard.tokens + path)
            ids = everything if allowed is None else allowed
            expected[index * width + node] = {world.vocab.pieces[t].decode() for t in ids}

    for _ in range(2):  # The second time, from stored masks and from where the first left off.
        assert verify(world, batch, *zip(*trees, strict=True)) == expected
    roots = {row // width: names for row, names in expected.items() if row % width == 0}
    assert rows_of(world, MaskBuilder(world.engines.store).decode(batch, CPU)) == roots


def test_one_native_call_serves_every_engine_and_tree(world):
    theirs = type(world)(engine="xgrammar")
    plan = theirs.engines.plan(read(Constraint("regex", "cb"), JsonStyle(), theirs.settings))
    other = guard_of(world.engines.compile(plan).matcher, world.vocab, world.settings)
    batch = [world.guard("a+"), None, other]
    links = [[0, *world.ids("a", "c")]] * 3, [[1, -1, -1]] * 3, [[-1, 2, -1]] * 3
    mask = MaskBuilder(world.engines.store).verify(batch, *map(np.array, links), CPU)
    assert plan.engine == "xgrammar"
    assert rows_of(world, mask) == {0: {"a"}, 1: {"a", "<e>"}, 6: {"c"}, 8: {"b"}}


def test_a_failure_inside_the_native_call_is_one_requests_alone(world):
    batch, store = [world.guard("a+"), world.guard("cb")], world.engines.store
    function("matcher_close")(store.object, batch[0].handle)
    mask = MaskBuilder(store).decode(batch, CPU)
    assert (mask.failed, rows_of(world, mask)) == ({0: Cause.INTERNAL}, {1: {"c"}})


def test_a_failure_of_the_whole_call_spares_the_plain_requests(world, monkeypatch):
    monkeypatch.setattr(Pool, "mask_batch", lambda *_: 1 / 0)
    mask = MaskBuilder(world.engines.store).decode([None, world.guard("cb")], CPU)
    assert (mask.failed, rows_of(world, mask)) == ({1: Cause.INTERNAL}, {})


def test_a_step_touches_only_its_constrained_and_faulty_rows(world):
    broken = guard_of(lambda: 1 / 0, world.vocab, world.settings)
    batch = [None, world.guard("c"), broken, None, world.guard("c"), world.guard("c")]
    logits = torch.randn(6, world.vocab.size, generator=torch.Generator().manual_seed(0))
    logits[3, 5] = logits[4, 5] = float("nan")  # The second lies under the mask.
    logits[5, 2] = float("-inf")
    before = logits.clone()

    step = StepFaults()
    step.apply(MaskBuilder(world.engines.store).decode(batch, CPU), logits, None)
    ids = torch.multinomial(logits.softmax(-1), 1).flatten()
    assert torch.equal(logits[0], before[0]) and ids[1] == 2
    ids[0] = -1
    repair_ids(ids, world.vocab.size, step.status)
    step.conclude(step.status[:, None])
    assert ids[0] == 0
    assert step.read()[0] == {
        0: Fault(0, Cause.BAD_TOKEN_ID),
        2: Fault(0, Cause.INTERNAL),
        3: Fault(0, Cause.BAD_LOGITS),
        4: Fault(0, Cause.BAD_LOGITS),
        5: Fault(0, Cause.DEAD_END),
    }

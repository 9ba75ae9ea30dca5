"""Rejection sampling keeps the model's distribution when the grammar corrects a head's drafts."""

import itertools

import numpy as np
import pytest
import torch

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.host.draft_head import replace
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard.step.drafts import Drafts, Running
from support.masks import guard_of
from support.vocabularies import toy

pytestmark = pytest.mark.slow

VOCAB = toy("1abcdex")
SIZE, START = VOCAB.size, 0
ENGINES = Engines(VOCAB, Settings())


def outputs(target, drafts, probs):
    """The exact chance of each pair of tokens, if a chain of two is verified by rejection."""
    found, path, reach = np.zeros((SIZE, SIZE)), (), 1.0
    for token, proposal in zip(drafts, probs, strict=True):
        wanted = target[path]
        accepted = min(1, wanted[token] / proposal[token])
        rest = np.maximum(wanted - proposal, 0)
        rejected = reach * (1 - accepted) * rest / (rest.sum() or 1)
        if path:
            found[path] += rejected
        else:
            found += rejected[:, None] * [target[(first,)] for first in range(SIZE)]
        path, reach = (*path, token), reach * accepted
    found[path] += reach
    return found


@pytest.mark.parametrize("regex", ["1[ab]c", "1c[ab]", "1[a-e][ab]", "1[ab][a-e]", "1(ab|cd|ce)"])
def test_the_output_keeps_its_distribution(regex):
    rng = np.random.default_rng(0)
    plan = ENGINES.plan(read(Constraint("regex", regex), JsonStyle(), Settings()))
    guard = guard_of(ENGINES.compile(plan).matcher, VOCAB, Settings())
    guard.accept(START)
    request, drafts = Running(0, [START], guard.tokens, [], guard), Drafts(ENGINES.store)

    def is_legal(path):
        taken = guard.matcher.accept_all(path)
        guard.matcher.rollback(taken)
        return taken == len(path)

    head, target = {}, {}
    for path in [(), *((token,) for token in range(SIZE))]:
        head[path] = rng.dirichlet(np.ones(SIZE))
        weights = rng.random(SIZE) * [is_legal((*path, token)) for token in range(SIZE)]
        target[path] = weights / (weights.sum() or 1)

    found, changes = np.zeros((SIZE, SIZE)), 0
    for first, second in itertools.product(range(SIZE), repeat=2):
        trees = np.array([[[START, first, second]], [[1, 2, -1]], [[-1] * 3], [[0] * 3]])
        tokens = torch.tensor(trees[0])
        probs = torch.tensor(np.array([[head[()], head[(first,)]]]))
        drafts.correct([request], trees)
        rows, nodes = trees[3].nonzero()
        replace(tokens, probs, *map(torch.from_numpy, (rows, nodes, trees[0, rows, nodes])))
        chain = tokens[0, 1:].tolist()
        changes += chain != [first, second]
        found += head[()][first] * head[(first,)][second] * outputs(target, chain, probs[0].numpy())
    wanted = target[()][:, None] * [target[(first,)] for first in range(SIZE)]
    assert changes > 10
    assert found == pytest.approx(wanted, abs=1e-9)

"""The tree used throughout, as node: token.

0 ─┬─ 1: a ─┬─ 3: b ── 5: a
   │        └─ 4: c
   └─ 2: b
"""

import itertools
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from grammar_guard.cpu import slots, trees

A, B, C, NEVER = range(4)
TOKENS = [C, A, B, B, C, A]
PATHS = [[0], [0, 1], [0, 2], [0, 1, 3], [0, 1, 4], [0, 1, 3, 5]]
FIRST_CHILD = [1, 3, -1, 5, -1, -1]
SIBLING = [-1, 2, -1, 4, -1, -1]
WIDTH = len(TOKENS)
ANCESTRY = torch.tensor([[node in path for node in range(WIDTH)] for path in PATHS])
PREFIXES = torch.tensor([2, 5])


def blank_description():
    return torch.zeros(2 * WIDTH, dtype=torch.long), *torch.zeros(3, 2, WIDTH, dtype=torch.long)


def check_description(positions, rows, first_child, sibling):
    assert positions.tolist() == [n + len(path) - 1 for n in PREFIXES for path in PATHS]
    assert rows.flatten().tolist() == list(range(2 * WIDTH))
    assert (first_child.tolist(), sibling.tolist()) == ([FIRST_CHILD] * 2, [SIBLING] * 2)


def build(selected):
    # With top-k 2, candidates 0-1 follow the root, 2-5 follow 0 and 1, and 6-9 follow 3 and 2.
    origins = torch.tensor([[-1, 0, 1, 3, 2]] * 2)
    mask = torch.ones(WIDTH * int(PREFIXES.sum() + 2 * WIDTH), dtype=torch.bool)
    description = blank_description()
    trees.build(origins, torch.tensor([selected] * 2), PREFIXES, mask, *description, 2, 3, WIDTH, 0)
    return mask, description


def test_builds_eagles_tree():
    mask, description = build([0, 1, 2, 3, 8])
    check_description(*description)
    blocks = [torch.cat([torch.ones(WIDTH, n).bool(), ANCESTRY], 1).flatten() for n in PREFIXES]
    assert torch.equal(mask, torch.cat(blocks))


def test_a_child_selected_without_its_parent_is_unreachable():
    _, (_, _, first_child, sibling) = build([0, 1, 2, 4, 6])
    assert 5 not in first_child and 5 not in sibling


def test_reconstructs_ngrams_tree():
    description = blank_description()
    trees.reconstruct(ANCESTRY.repeat(2, 1).flatten(), PREFIXES, *description, 2, WIDTH)
    check_description(*description)


def verify(count, greedy=None, probs=None):
    """The tokens that each of `count` requests gains."""
    results = {
        "predicts": torch.zeros(count * WIDTH, dtype=torch.int32),
        "accept_index": torch.full((count, 4), -1, dtype=torch.int32),
        "accept_token_num": torch.zeros(count, dtype=torch.int32),
        "candidates": torch.tensor([TOKENS] * count),
    }
    rows = torch.arange(count * WIDTH).view(count, WIDTH)
    first_child, sibling = torch.tensor([FIRST_CHILD] * count), torch.tensor([SIBLING] * count)
    if probs is None:
        trees.verify_greedy(*results.values(), rows, first_child, sibling, torch.tensor(greedy))
    else:
        trees.verify_sampled(
            **results,
            retrive_index=rows,
            retrive_next_token=first_child,
            retrive_next_sibling=sibling,
            uniform_samples=torch.rand(count, WIDTH),
            target_probs=probs.expand(count, -1, -1),
        )
    gained = [results["predicts"][path[path >= 0]].tolist() for path in results["accept_index"]]
    assert (results["accept_token_num"] + 1).tolist() == list(map(len, gained))
    return gained


def test_greedy_verification_follows_the_target():
    choices = [[A, B, 0, A, 0, C], [A, C, 0, 0, B, 0], [B, 0, A, 0, 0, 0], [C, 0, 0, 0, 0, 0]]
    assert verify(4, greedy=choices) == [[A, B, A, C], [A, C, B], [B, A], [C]]


def test_sampled_verification_keeps_the_targets_distribution():
    torch.manual_seed(0)
    # The target is a Markov chain. After b it forbids b, as a grammar might.
    target = torch.tensor([[0.2, 0.5, 0.3, 0], [0.7, 0, 0.3, 0], [0.6, 0.25, 0.15, 0]])
    count, length = 6000, 4
    texts = verify(count, probs=target[TOKENS])
    assert {len(text) for text in texts} == {1, 2, 3, 4}
    for text in texts:
        while len(text) < length:
            text.append(int(torch.multinomial(target[text[-1]], 1)))

    exact = {
        text: float(target.double()[[C, *text[:-1]], list(text)].prod())
        for text in itertools.product((A, B, C), repeat=length)
    }
    possible = [text for text, chance in exact.items() if chance > 0]
    seen = Counter(map(tuple, texts))
    assert set(seen) <= set(possible)
    expected = [count * exact[text] / sum(exact.values()) for text in possible]
    assert chisquare([seen[text] for text in possible], expected).pvalue > 1e-3


def test_a_nan_row_off_the_path_is_never_read():
    probs = torch.full((WIDTH, 4), torch.nan)
    probs[0], probs[2] = torch.eye(4)[[B, C]]
    assert verify(1, probs=probs) == [[B, C]]


def test_bonus_tokens():
    out = torch.zeros(2, dtype=torch.int32)
    trees.bonus_tokens(torch.tensor([[1, 2, 3], [4, 5, 6]]), torch.tensor([3, 1]), out, 3, 2)
    assert out.tolist() == [3, 4]


@pytest.mark.parametrize("ends", [[4, 1, 3], [2, 1, 0]])
def test_slots_are_read_back_as_written(ends):
    table = torch.zeros(4, 6, dtype=torch.int32)
    requests, starts = torch.tensor([3, 0, 1]), torch.tensor([2, 1, 0])
    places = [(r, n) for r, a, b in zip(requests, starts, ends, strict=True) for n in range(a, b)]
    given = torch.arange(len(places)) + 10
    slots.write(requests, table, starts, torch.tensor(ends), given, 3)
    assert [table[place] for place in places] == given.tolist()
    assert table.count_nonzero() == len(places)
    assert torch.equal(slots.read(requests, table, starts, torch.tensor(ends)), given)


def test_accepted_slots_pair_with_the_front_of_each_window():
    window = torch.arange(8) + 10
    source, target = torch.zeros(2, 6, dtype=torch.long)
    slots.pack_accepted(torch.tensor([[0, 2, -1], [4, 5, 7]]), window, source, 6)
    slots.pack_front(torch.tensor([2, 3]), window, target)
    assert source.tolist() == [10, 12, 14, 15, 17, 0]
    assert target.tolist() == [10, 11, 14, 15, 16, 0]

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from grammar_guard.cpu import sampling

ALL = 1 << 30
# Support scattered over several blocks, with a tie, and zeros nearly everywhere.
IDS = [3, 511, 512, 700, 1100, 1299]
PROBS = torch.zeros(1300).index_put_((torch.tensor(IDS),), torch.tensor([1, 6, 2, 3, 2, 6]) / 20)
LIMITS = [(ALL, 1, 0), (1, 1, 0), (4, 1, 0), (ALL, 0.7, 0), (ALL, 1, 0.4), (3, 0.95, 0.2)]


def unused(*_, **__):
    raise AssertionError("fell back to the host")


def naive_truncate(row, top_k, top_p, min_p):
    kept, mass = np.zeros(len(row)), 0.0
    for rank, token in enumerate(sorted(range(len(row)), key=lambda n: -row[n])):
        if rank < top_k and mass <= top_p and row[token] >= min_p * row.max():
            kept[token] = row[token]
        mass += float(row[token])
    return kept


def sample(probs, limits, seeds=None, positions=None, original=unused, **options):
    columns = (torch.tensor([value] * len(probs)) for value in limits)
    return sampling.sample_truncated(original, probs, *columns, True, seeds, positions, **options)


def test_truncation_matches_a_naive_one():
    rng = np.random.default_rng(0)
    for _ in range(200):
        weights = rng.integers(0, 5, 40).astype(np.float32)
        row = weights / weights.sum()
        limits = int(rng.integers(1, 50)), rng.random(), rng.choice([0, 0.3, 0.6, 1])
        assert np.array_equal(sampling.truncate(row, *limits), naive_truncate(row, *limits))


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("seeded", [False, True])
def test_draws_follow_the_truncated_distribution(limits, seeded):
    torch.manual_seed(0)
    count = 2000
    keys = (torch.full((count,), -7), torch.arange(count)) if seeded else ()
    seen = np.bincount(sample(PROBS.expand(count, -1), limits, *keys), minlength=len(PROBS))
    expected = naive_truncate(PROBS.numpy(), *limits)
    support = expected > 0
    assert seen[support].sum() == count
    if support.sum() > 1:
        assert chisquare(seen[support], count * expected[support] / expected.sum()).pvalue > 1e-3


def test_a_seeded_draw_ignores_its_batch_and_the_path_that_the_batch_takes():
    torch.manual_seed(0)
    probs, seeds, positions = torch.randn(8, 2000).softmax(-1), torch.arange(8), torch.arange(8) + 5
    together = sampling.sample(unused, probs, seeds, positions)
    assert len(set(together.tolist())) == 8
    for n in range(8):
        row = slice(n, n + 1)
        assert sample(probs[row], (ALL, 1, 0), seeds[row], positions[row]) == together[n]


def test_reports_the_filtered_distribution():
    tokens, weights, ids, chosen = sample(PROBS[None], (3, 1, 0), return_filtered_probs=True)
    assert set(ids[weights > 0].tolist()) == {511, 700, 1299}
    assert chosen == PROBS[tokens]


def test_renormalising_leaves_its_input_and_unlimited_rows_alone():
    probs = PROBS.repeat(2, 1)
    by_k = sampling.renorm_top_k(probs, torch.tensor([2, ALL]))
    by_p = sampling.renorm_top_p(probs, torch.tensor([0.5, 1]))
    for result in (by_k, by_p):
        assert result[0, [511, 1299]].tolist() == [0.5, 0.5]
        assert torch.equal(result[1], PROBS)
    assert torch.equal(probs[0], PROBS)


@pytest.mark.parametrize("limits", LIMITS)
def test_a_nan_row_harms_no_other_unless_the_guard_is_off(monkeypatch, limits):
    probs = torch.stack([torch.full_like(PROBS, torch.nan), PROBS])
    monkeypatch.setenv("GRAMMAR_GUARD", "on")
    broken, healthy = sample(probs, limits).tolist()
    assert 0 <= broken < len(PROBS) and healthy in IDS
    monkeypatch.setenv("GRAMMAR_GUARD", "off")
    assert sample(probs, limits, original=lambda *_: "stock") == "stock"

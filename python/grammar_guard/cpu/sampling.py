"""Sampling at a cost of a few passes over each row. Rows are NumPy arrays of probabilities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from grammar_guard.settings import guard_enabled

_BLOCK = 512


def sample(
    original: Callable[..., torch.Tensor],
    probs: torch.Tensor,
    sampling_seeds: torch.Tensor | None = None,
    positions: torch.Tensor | None = None,
    *,
    sampling_seed: torch.Tensor | None = None,
) -> torch.Tensor:
    """SGLang's `sampling_from_probs_torch`. Its releases spell the seeds in two ways."""
    seeds = sampling_seed if sampling_seeds is None else sampling_seeds
    if seeds is None and _fails_in_stock(probs):
        return original(probs, seeds, positions)
    rows = zip(_rows(probs), _generators(len(probs), seeds, positions), strict=True)
    return torch.tensor([draw(row, rng) for row, rng in rows], dtype=torch.int32)


def sample_truncated(
    original: Callable[..., Any],
    probs: torch.Tensor,
    top_ks: torch.Tensor,
    top_ps: torch.Tensor,
    min_ps: torch.Tensor,
    need_min_p: bool,
    seeds: torch.Tensor | None,
    positions: torch.Tensor,
    **options: Any,
) -> Any:
    """SGLang's `top_k_top_p_min_p_sampling_from_probs_torch`."""
    if seeds is None and _fails_in_stock(probs):
        return original(probs, top_ks, top_ps, min_ps, need_min_p, seeds, positions, **options)
    rows = _rows(probs)
    limits = list(zip(top_ks.tolist(), top_ps.tolist(), min_ps.tolist(), strict=True))
    rngs = _generators(len(probs), seeds, positions)
    drawn = [
        _draw_truncated(row, rng, *limit)
        for row, rng, limit in zip(rows, rngs, limits, strict=True)
    ]
    tokens = torch.tensor(drawn, dtype=torch.int32)
    if not options.get("return_filtered_probs"):
        return tokens
    kept = torch.from_numpy(np.stack([truncate(r, *n) for r, n in zip(rows, limits, strict=True)]))
    weights, ids = kept.sort(dim=-1, descending=True)
    return tokens, weights, ids.int(), kept[torch.arange(len(kept)), tokens]


def argmax(logits: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(_rows(logits).argmax(-1))


def renorm_top_k(probs: torch.Tensor, top_ks: torch.Tensor) -> torch.Tensor:
    return _renorm(probs, [(top_k, 1.0) for top_k in top_ks.tolist()])


def renorm_top_p(probs: torch.Tensor, top_ps: torch.Tensor) -> torch.Tensor:
    return _renorm(probs, [(probs.shape[1], top_p) for top_p in top_ps.tolist()])


def _renorm(probs: torch.Tensor, limits: list[tuple[int, float]]) -> torch.Tensor:
    result = probs.clone()
    for row, (top_k, top_p) in zip(result.numpy(), limits, strict=True):
        if top_k < len(row) or top_p < 1:
            kept = truncate(row, top_k, top_p)
            np.divide(kept, kept.sum(), out=row)
    return result


def truncate(row: np.ndarray, top_k: int, top_p: float, min_p: float = 0.0) -> np.ndarray:
    """`row` with zeros for the tokens that a limit removes. Ties go to the lower id."""
    ranked = np.sort(row[row > 0])[::-1][:top_k]
    if not len(ranked):
        return row
    count = int(np.count_nonzero(ranked >= ranked[0] * min_p))
    if top_p < 1:
        count = min(count, 1 + int(ranked.cumsum(dtype=np.float64).searchsorted(top_p, "right")))
    last = ranked[count - 1]
    keep = row > last
    keep[np.flatnonzero(row == last)[: count - np.count_nonzero(keep)]] = True
    return row * keep


def _draw_truncated(
    row: np.ndarray, rng: np.random.Generator, top_k: int, top_p: float, min_p: float
) -> int:
    if top_k == 1:
        return int(row.argmax())
    # A first draw from the whole row mostly survives the limits, and then nothing is sorted.
    # Keeping it when it does, and otherwise drawing from the survivors, is exact.
    token = draw(row, rng)
    if top_k >= len(row) and top_p >= 1 and min_p <= 0:
        return token
    ahead = row >= row[token]
    ahead[token:] = row[token:] > row[token]
    if (
        np.count_nonzero(ahead) < top_k
        and (top_p >= 1 or (row * ahead).sum() <= top_p)
        and row[token] >= row.max() * min_p
    ):
        return token
    return draw(truncate(row, top_k, top_p, min_p), rng)


def draw(row: np.ndarray, rng: np.random.Generator) -> int:
    """Picks a block of tokens, then a token in it."""
    start = _BLOCK * _race(np.add.reduceat(row, np.arange(0, len(row), _BLOCK)), rng)
    return start + _race(row[start : start + _BLOCK], rng)


def _race(weights: np.ndarray, rng: np.random.Generator) -> int:
    # The exponential race is hardly affected by rounding in the weights, unlike a search of the
    # running sum. So a seeded draw does not depend on the rest of its batch.
    return int((weights / (rng.standard_exponential(len(weights)) + 1e-30)).argmax())


def _generators(
    count: int, seeds: torch.Tensor | None, positions: torch.Tensor | None
) -> Sequence[np.random.Generator]:
    if seeds is None or positions is None:
        # Torch's generator follows --random-seed, and is in the same state on every rank.
        shared = np.random.default_rng(int(torch.randint(2**62, ())))
        return [shared] * count
    keys = zip(seeds.tolist(), positions.tolist(), strict=True)
    return [np.random.default_rng([seed % 2**64, position]) for seed, position in keys]


def _rows(probs: torch.Tensor) -> np.ndarray:
    return probs.detach().float().numpy()


def _fails_in_stock(probs: torch.Tensor) -> bool:
    """Whether to let SGLang raise on a NaN row, as `GRAMMAR_GUARD=off` promises.

    Otherwise such a row yields some token, as it does in SGLang's GPU kernels.
    """
    # Softmax spreads one NaN over its whole row.
    return bool(probs[:, 0].isnan().any()) and not guard_enabled()

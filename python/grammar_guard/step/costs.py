"""What a step of each batch size and width costs on this hardware, learnt from the steps' times.

A *resting* step neither drafts nor waits for the step before it. Any other step takes a resting
step's time, the *baseline*, times one *factor* for each width up to its own. The first factor is
the cost of drafting and waiting. The baseline moves with the contexts' lengths and the machine's
load, and the factors hardly do.

A Kalman filter on the logarithms tells them apart. Factors with about as many rows are taken to be
alike, so one step teaches it about other widths and batch sizes too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BUCKETS = 11
"""Batches of 1, 2, 4 and so on. Any other counts as the nearest."""

# Before any step, time is taken to grow as a power of the width: 0 if drafts are free, and 1 if
# each costs as much as a request. The power nears `_MOST_POWER` as the rows grow.
_MOST_POWER = 0.9
_CPU_HALFWAY_ROWS, _GPU_HALFWAY_ROWS = 32, 256
"""The rows at which the power is half of that: about where multiplying by a weight takes as long as
reading it. With a CPU's figure, a GPU that starts at a full batch can miss a modest gain. The GPU's
figure is a guess, tested only on made-up clocks.
"""
_PRIOR_DRAFTING = 0.05
"""The logarithm of the first factor."""
_PRIOR_STD = 0.25
"""Of both the power and that logarithm."""
_CORRELATION_LENGTH = 3
"""Factors are alike over about this many doublings of the rows, or of the batch."""

_NOISE_STD, _DRIFT_STD = 0.15, 0.04
"""Of one step's time, and of the baseline from one step to the next."""
_MEMORY = 1500
"""Rounds, after which the factors are about as uncertain as at first."""


class Round(NamedTuple):
    """A step that drafts, and the `rest` resting steps after it. The next round begins with a wait
    for the device, so timing needs no wait of its own.
    """

    requests: int
    width: int
    rest: int


class Costs:
    def __init__(self, widths: Sequence[int], on_gpu: bool) -> None:
        self._widths = list(widths)
        halfway_rows = _GPU_HALFWAY_ROWS if on_gpu else _CPU_HALFWAY_ROWS
        prior_mean, self._prior_covariance = _prior(np.log(widths), halfway_rows)
        # Each bucket's factors, and last the baseline.
        self._mean = np.append(prior_mean, 0)
        self._covariance = np.pad(self._prior_covariance, (0, 1))
        self._covariance[-1, -1] = 100  # Nothing is known of it.
        self._requests = 1

    def estimate(self, requests: int, deviates: NDArray[np.float64]) -> NDArray[np.float64]:
        """The costs of the narrowest widths over a resting step's, one for each deviate.

        Zeros give the likeliest costs, and standard normal deviates a draw from the posterior.
        """
        own = self._factors(requests, len(deviates))
        factors = self._mean[own] + np.linalg.cholesky(self._covariance[own, own]) @ deviates
        # No width is cheaper than a narrower one. This errs towards drafting too little.
        return np.exp(np.maximum(factors, 0).cumsum())

    def record(self, timed: Round, seconds: float) -> None:
        steps, mean, covariance = 1 + timed.rest, self._mean, self._covariance
        # To first order, the factors of one step in `steps` add that share to the mean time.
        observation = np.zeros(len(mean))
        observation[self._factors(timed.requests, self._widths.index(timed.width) + 1)] = 1 / steps
        observation[-1] = 1
        error = math.log(max(seconds, 1e-9) / steps) - observation @ mean

        # The prediction: factors fade, and the baseline drifts and moves with the batch's size.
        covariance[:-1, :-1] += (self._prior_covariance - covariance[:-1, :-1]) / _MEMORY
        covariance[-1, -1] += _DRIFT_STD**2 * steps + math.log(timed.requests / self._requests) ** 2
        self._requests = timed.requests
        # A pause or a compile can slow any step, so the baseline takes the blame for a large error.
        usual_variance = observation @ covariance @ observation + _NOISE_STD**2
        variance = max(usual_variance, error**2)
        covariance[-1, -1] += variance - usual_variance

        cross_covariance = covariance @ observation
        mean += cross_covariance * (error / variance)
        covariance -= np.outer(cross_covariance, cross_covariance / variance)

    def _factors(self, requests: int, count: int) -> slice:
        start = batch_bucket(requests) * len(self._widths)
        return slice(start, start + count)


def batch_bucket(requests: int) -> int:
    """Batches in one bucket share their costs."""
    return min(round(math.log2(requests)), _BUCKETS - 1)


def _prior(
    log_widths: NDArray[np.float64], halfway_rows: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the covariance of the factors' logarithms, before any step."""
    widening = np.tile(np.diff(log_widths, prepend=log_widths[0]), _BUCKETS)
    is_first = widening == 0
    buckets = np.repeat(np.arange(_BUCKETS), len(log_widths))
    rows = 2.0**buckets * np.exp(np.tile(log_widths, _BUCKETS) - widening / 2)
    power = _MOST_POWER * rows / (rows + halfway_rows)
    distance = sum(abs(np.subtract.outer(each, each)) for each in (buckets, np.log2(rows)))
    correlation = np.exp(-distance / _CORRELATION_LENGTH) * np.equal.outer(is_first, is_first)
    std = _PRIOR_STD * np.where(is_first, 1, widening)
    return np.where(is_first, _PRIOR_DRAFTING, widening * power), correlation * np.outer(std, std)

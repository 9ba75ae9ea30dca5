"""How wide a step's draft trees are: the width that gives most tokens a second.

A tree's *width* counts its nodes. Node 0 is the request's last token, so a width of 1 has no draft.
All the trees of a step have one width.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from grammar_guard.step.costs import Costs, Round, batch_bucket

_MARGIN = 1.1
"""What a width has to gain, so that an error in its cost does not slow the batch."""
_PROBING = 0.01
"""Where drafts do not pay, the share of the time that may go on seeing whether they would."""
_RESTS = (4, 32)
"""The fewest and the most resting steps between two such probes."""
_GAIN_WINDOW = 8
"""The drafting steps over which their gain is averaged."""
_EXPLORATION = 0.35
"""Scales a draw's distance from the likeliest costs, and so how often other widths are tried."""


@dataclass(frozen=True)
class Widths:
    """Those that a server has, from narrow to wide."""

    all: tuple[int, ...]
    most_rows: int
    """Logits rows of one step, unless even the narrowest width has more."""

    @classmethod
    def up_to(cls, widest: int, rows: int, has_graphs: bool) -> Widths:
        """There are fewer where each costs memory for its CUDA graphs."""
        rungs = (1, 2, 4, 8, 16, 32) if has_graphs else (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
        return cls((*(each for each in rungs if each < widest), widest), rows)

    @property
    def narrowest(self) -> int:
        return self.all[0]

    def for_batch(self, requests: int) -> tuple[int, ...]:
        return (self.narrowest, *(w for w in self.all[1:] if w * requests <= self.most_rows))

    def batch_sizes(self, width: int, sizes: list[int]) -> list[int]:
        """Those of the sorted graph sizes that a batch of this width can be padded to."""
        if width == self.narrowest:
            return sizes
        return sizes[: 1 + sum(size < self.most_rows // width for size in sizes)]


class Chooser:
    """Picks the best width for costs that are drawn at random from what the steps' times allow
    (Thompson sampling). So other widths are tried for as long as they may be better.
    """

    def __init__(self, widths: Widths, on_gpu: bool) -> None:
        self._widths = widths
        self._costs = Costs(widths.all, on_gpu)
        self._rng = np.random.default_rng(0)
        self._gain = 1.3
        """A moving average of the best width's gain. It starts high, so that drafts are tried."""
        self._reached: Counter[int] = Counter()
        """By bucket: the index of the widest width that a step has had."""
        self._running: tuple[Round, float] | None = None

    def interrupt(self) -> None:
        """Something else, such as a prefill, has come into the last round, so it is not timed."""
        self._running = None

    def choose(self, chances: NDArray[np.float32], now: float) -> Round:
        """`chances[request, node]` is that of the node's being accepted, and 0 for the root."""
        requests = len(chances)
        widths = self._widths.for_batch(requests)
        if len(widths) == 1:
            return Round(requests, widths[0], 0)
        if self._running is not None:
            timed, started = self._running
            self._costs.record(timed, now - started)
        costs = self._costs.estimate(requests, self._rng.normal(0, _EXPLORATION, len(widths)))
        best, gain = _best(1 + chances.cumsum(axis=1)[:, np.array(widths) - 1], costs)
        self._gain += (gain - self._gain) / _GAIN_WINDOW
        if max(gain, self._gain) > costs[0] + _PROBING:  # It outweighs drafting and waiting.
            chosen = Round(requests, widths[self._widen_by_one(best, batch_bucket(requests))], 0)
        else:
            chosen = Round(requests, widths[0], self._rest(requests))
        self._running = chosen, now
        return chosen

    def _widen_by_one(self, best: int, bucket: int) -> int:
        """Widths are first tried in their order, so a wrong guess of their costs loses little."""
        self._reached[bucket] += best > self._reached[bucket]
        return min(best, self._reached[bucket])

    def _rest(self, requests: int) -> int:
        drafting = self._costs.estimate(requests, np.zeros(1))[0] - 1
        return int(np.clip(drafting / _PROBING, *_RESTS))


def _best(tokens: NDArray[np.floating], costs: NDArray[np.float64]) -> tuple[int, float]:
    """The column of `tokens[request, width]` that gives most tokens a second, and its gain.

    A width's *gain* is the mean time for a token under the first, over that under itself. One that
    gains too little is passed over, so that a few lucky requests do not slow all the others.
    """
    times = (costs / tokens).mean(axis=0)
    gains = times[0] / times
    best = int(np.where(gains > _MARGIN, tokens.mean(axis=0) / costs, 0).argmax())
    return best, gains[best]

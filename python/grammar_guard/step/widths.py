"""How wide a step's draft trees are: the width that gives most tokens a second.

A tree's *width* counts its nodes. Node 0 is the request's last token, so a width of 1 has no draft.
All the trees of a step have one width.
"""

from __future__ import annotations

import statistics
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SAMPLES = 9
"""Kept for each batch size and width. Their median counts."""
_MOST_SURPRISE = 1.15
"""How far a sample may lie from a settled estimate, since a pause can make any step slow."""
_FIRST_GUESS = 0.5
"""What a draft is taken to cost before anything is measured, as a share of a step without one."""
_MARGIN = 1.1
"""What drafts have to gain, so that noise does not turn them on."""
_TRIAL_SHARE = 0.005
"""Of all time, what may be lost by trying a width that seems worse."""
_REST = 8
"""Steps that go undrafted after drafts have stopped paying."""
_TRIAL_REST = 3
"""The fewest undrafted steps of which one can be timed."""

RESTING = 0
"""Stands for the width of a step that neither drafts nor waits for the step before it."""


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

    def for_batch(self, requests: int) -> tuple[int, ...]:
        return (self.all[0], *(w for w in self.all[1:] if w * requests <= self.most_rows))

    def batch_sizes(self, width: int, sizes: list[int]) -> list[int]:
        """Those of the sorted graph sizes that a batch of this width can be padded to."""
        if width == self.all[0]:
            return sizes
        return sizes[: 1 + sum(size < self.most_rows // width for size in sizes)]


class Step(NamedTuple):
    started: float
    requests: int
    width: int


class Costs:
    """What a step of each batch size and width costs, against one that drafted and took width 1.

    Only steps that follow each other closely are compared, so the lengths of the contexts and the
    machine's load cancel out.
    """

    def __init__(self) -> None:
        self._samples: dict[int, dict[int, deque[float]]] = defaultdict(dict)
        """By size and width."""
        self._measured_at: dict[tuple[int, int], int] = {}
        self._recent: list[Step] = []
        self._last: tuple[int, Step, float] | None = None
        self._clock = 0

    def interrupt(self) -> None:
        """Something else, such as a prefill, comes before the next step."""
        self._recent.clear()

    def begin(self, step: Step) -> None:
        """A step ends when the next begins, so timing never waits for the device."""
        self._clock += 1
        recent = self._recent = [*self._recent[-2:], step]
        # A resting step is launched while the one before it still runs.
        rests = [each.width == RESTING for each in recent]
        if rests[-2:] == [False, False] or rests == [True, True, True]:
            self._record(recent[-2], max(step.started - recent[-2].started, 1e-9))

    def relative(self, requests: int, widths: tuple[int, ...]) -> NDArray[np.float64]:
        size, wanted = _size_of(requests), np.array(widths, float)
        others = [other for other in self._samples if other != size]
        if others:
            nearest = min(others, key=lambda other: max(other / size, size / other))
            # In a larger batch, a draft's share of the step can grow as fast as the batch.
            extra = _line(self._medians(nearest), wanted) - 1
            grown = np.minimum(extra * max(size / nearest, 1), wanted - 1)
            guess = 1 + np.where(wanted == RESTING, extra, grown)
        else:
            guess = 1 + _FIRST_GUESS * np.maximum(wanted - 1, 0)
        if size not in self._samples:
            return guess
        medians = self._medians(size)
        for width, guessed in zip(widths, guess, strict=True):
            if width > 1 and len(self._samples[size].get(width, ())) == 1:
                medians[width] = min(medians[width], guessed)  # A first step may compile kernels.
        return _line(medians, wanted)

    def measured_at(self, requests: int, width: int) -> int:
        return self._measured_at.get((_size_of(requests), width), 0)

    def _medians(self, size: int) -> dict[int, float]:
        return {width: statistics.median(each) for width, each in self._samples[size].items()}

    def _record(self, step: Step, seconds: float) -> None:
        last, self._last = self._last, (self._clock, step, seconds)
        if last is None:
            return
        at, other, other_seconds = last
        is_near = self._clock - at <= 4 and abs(step.requests - other.requests) <= step.requests / 8
        if not is_near or step.width == other.width:
            return
        own, others = self.relative(step.requests, (step.width, other.width))
        size, surprise = _size_of(step.requests), seconds / other_seconds / (own / others)
        for width, expected, factor in (
            (step.width, own, surprise),
            (other.width, others, 1 / surprise),
        ):
            self._measured_at[size, width] = self._clock
            # Two wider estimates that corrected each other could drift together.
            if width == 1 or RESTING < width < max(step.width, other.width):
                continue
            samples = self._samples[size].setdefault(width, deque(maxlen=_SAMPLES))
            if len(samples) > 1:
                factor = np.clip(factor, 1 / _MOST_SURPRISE, _MOST_SURPRISE)
            bounds = (0.25, 1) if width == RESTING else (1, width)
            samples.append(np.clip(expected * factor, *bounds))


def _size_of(requests: int) -> int:
    """Batches within a factor of two share their costs."""
    return 1 << (requests - 1).bit_length()


def _line(known: dict[int, float], widths: NDArray[np.float64]) -> NDArray[np.float64]:
    """Costs between the known widths, and past them at the widest one's cost for each draft."""
    xs, ys = zip(*sorted(({RESTING: 1, 1: 1} | known).items()), strict=True)
    slope = (ys[-1] - 1) / (xs[-1] - 1) if xs[-1] > 1 else _FIRST_GUESS
    return np.interp(widths, xs, ys) + np.maximum(widths - xs[-1], 0) * slope


class Choice(NamedTuple):
    width: int
    rest: int
    """The steps after this one that draft nothing."""


class Chooser:
    def __init__(self, widths: Widths) -> None:
        self.costs = Costs()
        self._widths = widths
        self._gain = 1.3
        """What drafts have lately multiplied the tokens a second by."""
        self._may_lose = 0.5
        """The time that trials may still lose, in steps."""
        self._since_rest = 0

    def choose(self, chances: NDArray[np.float32]) -> Choice:
        """`chances[request, node]` is that of the node's being accepted, and 0 for the root."""
        requests = len(chances)
        widths = self._widths.for_batch(requests)
        if len(widths) == 1:
            return Choice(widths[0], 0)
        tokens = requests + chances.sum(axis=0).cumsum()[np.array(widths) - 1]
        resting, *costs = self.costs.relative(requests, (RESTING, *widths))
        rates = tokens / costs
        rates[0] *= _MARGIN
        best = int(rates.argmax())
        gain = tokens[best] / costs[best] / (requests / resting)
        self._gain += (gain - self._gain) / 4
        self._may_lose = min(self._may_lose + _TRIAL_SHARE, 1)
        self._since_rest += 1

        pays = max(gain, self._gain) >= _MARGIN
        if pays:
            usual, others = tokens[best] / costs[best], [best - 1] if best > 0 else []
            if best + 1 < len(widths) and tokens[best + 1] > 1.02 * tokens[best]:
                others.append(best + 1)
        else:
            usual, others = requests / resting, [max(best, 1)] if tokens[-1] > requests else []
        if others:
            trial = min(others, key=lambda n: self.costs.measured_at(requests, widths[n]))
            loss = np.clip((costs[trial] - tokens[trial] / usual) / costs[best], 0.05, 1)
            if loss <= self._may_lose:
                self._may_lose -= loss
                return Choice(widths[trial], 0)
        if not pays:
            return self._rest(_REST)
        # Drafting and waiting have a cost too, which shows only beside steps that do neither.
        period = 200 if self.costs.measured_at(requests, RESTING) else 30
        if self._since_rest > period and self._gain < 2:
            return self._rest(_TRIAL_REST)
        return Choice(widths[best], 0)

    def _rest(self, steps: int) -> Choice:
        self._since_rest = 0
        self._may_lose += _TRIAL_SHARE * steps
        return Choice(1, steps)

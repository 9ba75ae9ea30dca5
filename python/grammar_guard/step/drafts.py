"""A tree of draft tokens for each request of a step, and how wide the trees may be.

A tree's width counts its nodes. Node 0 is the request's last token, so a width of 1 has no draft.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grammar_guard import limits
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard_kernel.drafts import Drafter, RequestDrafter
from grammar_guard_kernel.matcher import Store

logger = logging.getLogger("grammar_guard")


class Running(NamedTuple):
    """A request in a decoding batch."""

    key: Hashable
    prompt: Sequence[int]
    output: Sequence[int]
    pending: list[int]
    """The last step's tokens, if the overlap scheduler has not put them in `output` yet."""
    guard: GuardedMatcher | None


class Trees:
    """`tokens` and `parents` are `[requests, width]`. A parent comes before its children, and the
    nodes in use come first. The root and the unused nodes have the parent -1.
    """

    def __init__(self, nodes: NDArray[np.int64]) -> None:
        self.nodes = nodes
        self.tokens, self.parents = nodes

    @classmethod
    def of_roots(cls, batch: Sequence[Running], width: int) -> Trees:
        trees = cls(np.zeros((2, len(batch), width), np.int64))
        trees.tokens[:, 0] = [(each.pending or each.output or each.prompt)[-1] for each in batch]
        trees.parents[:] = -1
        return trees

    def largest(self) -> int:
        return 1 + int((self.parents >= 0).any(axis=0).sum())

    def padded(self, width: int) -> Trees:
        """Unused nodes become a chain below the last. As siblings with one token, they would be
        given that token's probability once each when the accepted path is sampled.
        """
        trees = Trees(self.nodes[:, :, :width].copy())
        np.copyto(trees.parents, np.arange(-1, width - 1), where=trees.parents < 0)
        return trees

    def ancestry(self) -> NDArray[np.bool_]:
        """`[request, node, other]`: whether `other` is the node or lies above it."""
        count, width = self.parents.shape
        above, requests = np.tile(np.eye(width, dtype=bool), (count, 1, 1)), np.arange(count)
        for node in range(1, width):
            above[:, node] |= above[requests, self.parents[:, node]]
        return above


class Widths:
    """The widest tree, halved for as long as a batch's trees would have more than `rows` nodes.

    Up to about that many logits rows, a forward pass is bound by memory bandwidth and a draft is
    nearly free. Past it a draft costs as much as a request's own token, and saves no time.
    """

    def __init__(self, widest: int, most_requests: int, device: str, rows: int) -> None:
        self._rows = rows or (limits.DRAFT_ROWS_CPU if device == "cpu" else limits.DRAFT_ROWS_GPU)
        self.all = [widest]
        # On a GPU each width costs memory for its graphs, so only those that a batch needs exist.
        while self.all[-1] > 1 and (device == "cpu" or self.all[-1] * most_requests > self._rows):
            self.all.append(self.all[-1] // 2)

    def for_batch(self, requests: int) -> int:
        return next((w for w in self.all if w * requests <= self._rows), self.all[-1])

    def holding(self, nodes: int) -> int:
        return min(width for width in self.all if width >= nodes)


@dataclass(slots=True)
class _Followed:
    drafter: RequestDrafter | None
    """None once it has failed."""
    seen: int = 0
    """Tokens of the output that it has been given."""


class Drafts:
    """Keeps the text of the requests in the last batch, and of no others."""

    def __init__(self, store: Store, chains: bool) -> None:
        self._drafter, self._chains = Drafter(store), chains
        self._followed: dict[Hashable, _Followed] = {}

    def grow(self, trees: Trees, batch: Sequence[Running]) -> int:
        """Adds drafts below the roots, and returns how many. It never raises."""
        before, self._followed = self._followed, {}
        count = 0
        for index, request in enumerate(batch):
            followed = before.get(request.key)
            try:
                if followed is None or followed.seen > len(request.output) + len(request.pending):
                    prompt = request.prompt[-limits.DRAFT_PROMPT_TOKENS :]
                    followed = _Followed(self._drafter.follow(prompt))
                nodes = self._draft(followed, request, trees.tokens.shape[1])
            except Exception as error:
                logger.warning("Grammar Guard: a request goes on without drafts: %s", error)
                followed = _Followed(None)
            else:
                trees.nodes[:, index, 1 : 1 + nodes.shape[1]] = nodes
                count += nodes.shape[1]
            self._followed[request.key] = followed
        return count

    def _draft(self, followed: _Followed, request: Running, width: int) -> NDArray[np.int32]:
        guard, output = request.guard, request.output
        has_ended = guard is not None and (guard.end is not None or guard.error is not None)
        if followed.drafter is None or has_ended:
            return np.empty((2, 0), np.int32)
        new = [*output[followed.seen :], *request.pending[max(followed.seen - len(output), 0) :]]
        followed.seen += len(new)
        matcher = None if guard is None else guard.matcher
        return followed.drafter.draft(new, matcher, width - 1, self._chains)

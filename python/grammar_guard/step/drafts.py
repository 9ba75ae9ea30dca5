"""A tree of draft tokens for each request of a step: our own, or a draft head's, corrected."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grammar_guard import limits
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard_kernel.drafts import Drafter, News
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

    @property
    def last_token(self) -> int:
        return (self.pending or self.output or self.prompt)[-1]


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
        trees.tokens[:, 0] = [each.last_token for each in batch]
        trees.parents[:] = -1
        return trees

    def padded(self, width: int) -> Trees:
        """Unused nodes become a chain below the last. As siblings with one token, they would be
        given that token's probability once each when the accepted path is sampled.
        """
        trees = Trees(self.nodes[:, :, :width].copy())
        np.copyto(trees.parents, np.arange(-1, width - 1), where=trees.parents < 0)
        return trees

    def are_chains(self) -> bool:
        """Of padded trees."""
        return bool((self.parents == np.arange(-1, self.parents.shape[1] - 1)).all())

    def ancestry(self) -> NDArray[np.bool_]:
        """`[request, node, other]`: whether `other` is the node or lies above it."""
        count, width = self.parents.shape
        above, requests = np.tile(np.eye(width, dtype=bool), (count, 1, 1)), np.arange(count)
        for node in range(1, width):
            above[:, node] |= above[requests, self.parents[:, node]]
        return above


class Drafts:
    """Keeps the text of the requests in the last batch, and of no others. No method raises."""

    def __init__(self, store: Store) -> None:
        self._drafter = Drafter(store)
        self._keys = itertools.count()
        self._seen: dict[Hashable, tuple[int, int]] = {}
        """By request: the drafter's key for it, and the tokens of its output that it has had."""

    def grow(self, trees: Trees, batch: Sequence[Running], as_chains: bool) -> NDArray[np.float32]:
        """Adds drafts below the roots. Returns each node's chance of being accepted."""
        chances = np.zeros(trees.tokens.shape, np.float32)
        self._call(self._drafter.grow, batch, trees.tokens, trees.parents, chances, as_chains)
        # Under overlap a request runs for one more step after its end.
        chances[[each.guard is not None and each.guard.end is not None for each in batch]] = 0
        return chances

    def correct(self, batch: Sequence[Running], trees: NDArray[np.int64]) -> None:
        """`trees` is `[4, requests, width]`: tokens, first children, next siblings, and zeros.

        It replaces some tokens, and writes 1 in the last part for each node that it *reviewed*,
        that is, could have replaced. Whether it does so never depends on the node's own token.
        """
        self._call(self._drafter.correct, batch, *trees)

    def _call(self, method: Callable[..., int], batch: Sequence[Running], *args: Any) -> None:
        before, self._seen = self._seen, {}
        try:
            if failed := method([self._news(each, before.get(each.key)) for each in batch], *args):
                logger.warning("Grammar Guard: %d requests go on without drafts", failed)
        except Exception as error:
            self._seen = {}
            logger.warning("Grammar Guard: a step goes without drafts: %s", error)

    def _news(self, request: Running, known: tuple[int, int] | None) -> News:
        output, pending = request.output, request.pending
        length = len(output) + len(pending)
        prompt: Sequence[int] = ()
        if known is None or known[1] > length:  # The latter has lost tokens, and starts again.
            known, prompt = (next(self._keys), 0), request.prompt[-limits.DRAFT_PROMPT_TOKENS :]
        key, seen = known
        self._seen[request.key] = key, length
        tokens = [*output[seen:], *pending[max(seen - len(output), 0) :]]
        return News(key, -1 if request.guard is None else request.guard.handle, prompt, tokens)

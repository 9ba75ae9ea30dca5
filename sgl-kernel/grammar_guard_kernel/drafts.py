"""The native drafter. `csrc/drafts/` documents it; this is internal to Grammar Guard."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from grammar_guard_kernel.library import function
from grammar_guard_kernel.matcher import Store


class News(NamedTuple):
    """What has happened to a request since the drafter's last call."""

    key: int
    handle: int
    """Of its matcher, which has to hold `tokens` already; or -1."""
    prompt: Sequence[int]
    """Read only if the key was not in the last call."""
    tokens: Sequence[int]


class Drafter:
    """Each call serves a batch, and forgets the requests that are not in it.

    The arrays are `[requests, width]`, and node 0 is a request's last token. A call returns the
    number of requests that have just failed. They get no more drafts.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._object = function("drafter_new")(store.object)

    def grow(
        self,
        batch: Iterable[News],
        tokens: NDArray[Any],
        parents: NDArray[Any],
        chances: NDArray[Any],
        as_chains: bool,
    ) -> int:
        """Writes drafts from node 1 on, the likeliest first. Other nodes stay as they are."""
        return self._call("drafter_grow", batch, tokens, parents, chances, as_chains)

    def correct(
        self,
        batch: Iterable[News],
        tokens: NDArray[Any],
        first_child: NDArray[Any],
        next_sibling: NDArray[Any],
        is_reviewed: NDArray[Any],
    ) -> int:
        """Replaces some of a draft head's `tokens`, and sets `is_reviewed` where it could have."""
        return self._call("drafter_correct", batch, tokens, first_child, next_sibling, is_reviewed)

    def _call(self, name: str, batch: Iterable[News], *args: Any) -> int:
        words = array("q")
        for key, handle, prompt, tokens in batch:
            words.fromlist([key, handle, len(prompt), len(tokens), *prompt, *tokens])
        self._store.flush()
        return function(name, release_gil=False)(self._object, words.tobytes(), *args)

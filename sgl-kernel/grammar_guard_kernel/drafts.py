"""The native drafter. `csrc/drafts/` documents it; this is internal to Grammar Guard."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from grammar_guard_kernel.library import function
from grammar_guard_kernel.matcher import Matcher, Store


class Drafter:
    """What requests share: how to spell text, and what each grammar's replies have chosen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._object = function("drafter_new")(store.object)

    def follow(self, prompt: Sequence[int]) -> RequestDrafter:
        return RequestDrafter(self._store, function("drafter_follow")(self._object, _pack(prompt)))


class RequestDrafter:
    """Drafts from one request's text, which no other request sees."""

    def __init__(self, store: Store, native: object) -> None:
        self._store, self._object = store, native
        self._draft = function("drafter_draft", release_gil=False)

    def draft(
        self, new_tokens: Sequence[int], matcher: Matcher | None, count: int, as_chain: bool = False
    ) -> NDArray[np.int32]:
        """Up to `count` drafts, as a row of tokens and a row of parents. The root is node 0.

        `new_tokens` is the output since the last call, which the matcher has to hold already.
        """
        self._store.flush()
        handle = -1 if matcher is None else matcher.handle
        found = self._draft(self._object, _pack(new_tokens), handle, count, as_chain)
        return np.frombuffer(found, np.int32).reshape(-1, 2).T


def _pack(tokens: Sequence[int]) -> bytes:
    return array("q", tokens).tobytes()

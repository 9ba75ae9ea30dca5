"""How the native matcher drives another engine; `csrc/matcher/engine_answer.h` is its side."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Engine(Protocol):
    """A position in a grammar. It is given only text tokens and those that the grammar names."""

    row: NDArray[np.int32]
    """A bit for each token. It may be longer than the vocabulary."""

    def fill(self) -> None:
        """Overwrites `row` with the tokens that may come next."""

    def accept(self, token: int) -> bool:
        """Changes nothing if the token is not allowed."""

    def rollback(self, count: int) -> None: ...

    def is_complete(self) -> bool: ...


class EngineCalls:
    """The one guard around an engine. Its failure ends the native call, and is kept in `error`."""

    def __init__(self, engine: Engine) -> None:
        self.error: BaseException | None = None
        self._methods = (
            lambda _: engine.fill(),
            engine.accept,
            engine.rollback,
            lambda _: engine.is_complete(),
        )

    def call(self, method: int, argument: int) -> int:
        try:
            return int(self._methods[method](argument) or 0)
        except BaseException as error:  # A Rust panic is not an `Exception`.
            self.error = error.with_traceback(None)  # Its frames would keep the matcher alive.
            return -1

"""What the scheduler sends to the HTTP layer for a reply's report, inside its finish reason."""

from __future__ import annotations

import base64
import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

EVIDENCE = "grammar_guard_evidence"
"""Its key in the finish reason, where it has to be a string."""

_UNKNOWN = b"\xff" * 12  # Three NaNs.


class Measured:
    """The three numbers of `Measures.of_tokens`, for each token of a reply."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def put(self, start: int, rows: NDArray[np.float32]) -> None:
        """Replaces those from the token `start` on."""
        self._bytes += _UNKNOWN * (start - len(self._bytes) // len(_UNKNOWN))
        self._bytes[start * len(_UNKNOWN) :] = rows.tobytes()

    def first(self, count: int) -> NDArray[np.float32]:
        """NaN for a token that this server did not sample, as under disaggregation."""
        known = bytes(self._bytes).ljust(count * len(_UNKNOWN), b"\xff")
        return np.frombuffer(known, np.float32).reshape(-1, 3)[:count]


class Evidence(NamedTuple):
    kind: str
    """Of the constraint."""
    is_closed: bool
    """Whether `close_in_budget` changed the reply."""
    answer: bytes
    """It ends where the tokens do. Their start may be thinking, and its start may be older."""
    sizes: NDArray[np.int32]
    """The bytes of each token, which are none for the one that ends the reply."""
    measured: NDArray[np.float32]

    def packed(self) -> str:
        parts = (self.answer, self.sizes.tobytes(), self.measured.tobytes())
        return json.dumps([*self[:2], *(base64.b64encode(each).decode() for each in parts)])

    @classmethod
    def unpacked(cls, text: str) -> Evidence:
        kind, is_closed, *parts = json.loads(text)
        answer, sizes, measured = map(base64.b64decode, parts)
        rows = np.frombuffer(measured, np.float32).reshape(-1, 3)
        return cls(kind, is_closed, answer, np.frombuffer(sizes, np.int32), rows)

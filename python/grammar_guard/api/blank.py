"""Removes the *blank*: whitespace between the thinking's end marker and the end of its token.

The scheduler starts the grammar after it (`csrc/matcher/thinking.h`). Only the token ids tell it
from whitespace that starts the answer, and a reasoning parser is given none.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncGenerator
from itertools import accumulate
from typing import Any

from sglang.srt.runtime_context import get_serving

from grammar_guard.api.split import splitter_of
from grammar_guard.api.thinking import frames_answer
from grammar_guard.api.turn import Turn

Messages = AsyncGenerator[Any, None]


def may_have_blank(turn: Turn) -> bool:
    if not (turn.is_constrained and turn.thinks and turn.separates_reasoning):
        return False
    detector = turn.serving._reasoning_detector
    return detector is not None and bool(detector.think_end_token) and not frames_answer(detector)


async def without_blank(turn: Turn, messages: Messages, is_stream: bool) -> Messages:
    is_incremental = is_stream and get_serving().incremental_streaming_output
    choices: dict[int, _Choice] = defaultdict(lambda: _Choice(turn, is_incremental))
    async with contextlib.aclosing(messages):
        async for message in messages:
            if isinstance(message, list):
                yield [choices[index].edit(each) for index, each in enumerate(message)]
            else:
                yield choices[message.get("index", 0)].edit(message)


class _Choice:
    def __init__(self, turn: Turn, is_incremental: bool) -> None:
        self._turn, self._is_incremental = turn, is_incremental
        self._detector = turn.serving._reasoning_detector
        self._text, self._sent = "", 0
        self._ids: list[int] = []
        self._blank: int | None = None
        """Its length, once the marker has been written."""

    def edit(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._blank == 0:
            return message
        if self._is_incremental:
            self._text += message["text"]
            self._ids += message["output_ids"]
        else:
            self._text, self._ids = message["text"], message["output_ids"]
        thinking, marker, rest = self._text.partition(self._detector.think_end_token)
        if marker and self._blank is None:
            self._blank = self._measure()
        text = (thinking + marker + rest[self._blank :])[self._sent :]
        self._sent += len(text) if self._is_incremental else 0
        return message | {"text": text}

    def _measure(self) -> int:
        turn, detector = self._turn, self._detector
        pieces = [_piece(turn.tokenizer, token) for token in self._ids]
        text = "".join(pieces)
        _, answer = splitter_of(turn, detector).feed(text, is_last=True)
        start = len(text) - len(answer)
        if not text.endswith(detector.think_end_token, 0, start):
            return 0  # The marker is inside the answer.
        end = next(end for end in accumulate(map(len, pieces)) if end >= start)
        return end - start if text[start:end].encode().isspace() else 0


@functools.lru_cache(maxsize=1 << 16)
def _piece(tokenizer: Any, token: int) -> str:
    return tokenizer.decode([token], skip_special_tokens=False)

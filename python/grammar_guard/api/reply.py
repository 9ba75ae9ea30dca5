"""Reads one choice of a constrained reply, once: into its thinking, its content and its calls.

A route's parsers are synchronous. This runs one message ahead of them, so that it can await the
sandbox. They then hand on what it found (`parsers.py`), which is also what `tools/check.py` checks.
"""

from __future__ import annotations

import functools
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.runtime_context import get_serving

from grammar_guard.api.split import splits_here, splitter_of
from grammar_guard.api.tools.prose import Prose
from grammar_guard.api.tools.reader import Call, CallReader, Piece
from grammar_guard.api.turn import Turn, outside


class Reply:
    def __init__(self, turn: Turn, is_stream: bool) -> None:
        self.text = ""
        """What the last message added."""
        self.thinking = self.answer = ""
        """What a stream's reasoning parser has not yet taken. Without a stream, all of each."""
        self.pieces: list[Piece] = []
        """The same for the tool parser, which is given the answer."""
        self.calls: list[Call] = []
        self.content = ""

        self._is_stream, self._length = is_stream, 0
        self._is_incremental = is_stream and get_serving().incremental_streaming_output
        self._separates = turn.separates_reasoning
        self._thoughts: list[str] = []
        self._stock = self._splitter = None
        if turn.serving.reasoning_parser:
            parser = turn.unfed_reasoning_parser
            if self._separates and not splits_here(turn, parser):
                self._stock = turn.stock_reasoning_parser()
            else:
                self._splitter = splitter_of(turn, parser.detector, not self._separates)

        self._contract = contract = turn.contract
        self._reader = CallReader(contract, is_stream) if contract else None
        self._prose = None
        if contract and contract.allows_prose:
            given = turn.tools, turn.serving.tool_call_parser, turn.tokenizer
            new_parser = functools.partial(outside, FunctionCallParser, *given)
            self._prose = Prose(new_parser, [tool.function.name for tool in turn.tools], is_stream)

    @property
    def is_thinking(self) -> bool:
        return self._splitter is not None and self._splitter.is_thinking

    async def add(self, message: dict[str, Any], reason: dict[str, Any] | None) -> None:
        self.text = message["text"][self._length :]
        self._length += 0 if self._is_incremental else len(self.text)
        is_last = reason is not None and not (self._is_stream and reason["type"] == "abort")
        has_stopped = reason is not None and reason["type"] == "stop"
        thinking, answer = self._split(self.text, is_last)
        pieces = []
        if self._separates:
            self._thoughts.append(thinking)
            if has_stopped and self.is_thinking and self._prose:  # The model answered at once.
                thinking, answer = thinking if self._is_stream else "", "".join(self._thoughts)
            self.thinking += thinking
            self.answer += answer
        else:
            self.answer, pieces = self.text, [Piece(thinking)]
        if self._reader is not None:
            self._keep([*pieces, *await self._read(self._reader, answer, is_last, has_stopped)])

    def _split(self, text: str, is_last: bool) -> tuple[str, str]:
        if self._splitter is not None:
            return self._splitter.feed(text, is_last)
        if self._stock is None:
            return "", text
        if not self._is_stream:
            return "", self._stock.parse_non_stream(text)[1] or ""
        answer = self._stock.parse_stream_chunk(text)[1] or ""
        return "", answer + ((self._stock.parse_stream_end()[1] or "") if is_last else "")

    async def _read(
        self, reader: CallReader, answer: str, is_last: bool, has_stopped: bool
    ) -> list[Piece]:
        found = await reader.feed(answer, is_last)
        if self._prose is None or self._contract is None:
            return found
        if self._contract.is_implied and has_stopped and reader.unfinished and not self._is_stream:
            found = [piece for piece in found if piece.call is not reader.call]
            found.append(Piece(reader.unfinished))  # No mask held it, so SGLang's parser may try.
        pieces = []
        for piece in found:
            if piece.call is None:
                pieces += self._prose.add(piece.text)
            else:
                pieces += [piece] if piece.text else [*self._prose.flush(), piece]
        return pieces + (self._prose.flush() if is_last else [])

    def _keep(self, pieces: list[Piece]) -> None:
        is_single = self._contract is not None and self._contract.single
        for piece in pieces:
            if piece.call is None:
                self.content += piece.text
            elif not (piece.text or (is_single and self.calls)):
                self.calls.append(piece.call)
            is_kept = piece.call is self.calls[-1] if piece.call else bool(piece.text)
            self.pieces += [piece] if is_kept else []

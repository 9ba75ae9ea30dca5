"""Presents `CallReader` as one of SGLang's tool call detectors."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem

from grammar_guard.api.thinking import ThinkingSplitter
from grammar_guard.api.tools.reader import Call, CallReader, Piece

NO_PARSER = "grammar_guard"
"""The name that `NoToolParser` has among SGLang's parsers."""


class NoToolParser(BaseFormatDetector):
    """For a server that was given no tool parser. It finds no calls, and asks for no grammar."""

    def has_tool_call(self, text: str) -> bool:
        return False

    def detect_and_parse(self, text: str, tools: Any) -> StreamingParseResult:
        return StreamingParseResult(normal_text=text)

    def parse_streaming_increment(self, new_text: str, tools: Any) -> StreamingParseResult:
        return StreamingParseResult(normal_text=new_text)

    def supports_structural_tag(self) -> bool:
        return False

    def structure_info(self) -> Any:
        raise NotImplementedError


class CallDetector(NoToolParser):
    """Reads one reply.

    `stock` is SGLang's own parser, where free text is allowed. It gets the text outside our calls,
    since models also call in ways that no grammar here describes. Those calls come last, and whole.
    """

    def __init__(
        self,
        reader: CallReader,
        stock: Any,
        single: bool,
        inline_thinking: Callable[[], ThinkingSplitter | None],
    ) -> None:
        super().__init__()
        self._reader, self._stock, self._single = reader, stock, single
        self._inline_thinking = inline_thinking
        self._whole: list[Piece] | None = None
        self._prose: list[str] = []
        self._sent: list[str] = []
        """What `stock` has let through of the prose."""
        self._other_calls: list[Call] = []

    @property
    def calls(self) -> list[Call]:
        return [*self._reader.calls, *self._other_calls][: 1 if self._single else None]

    def parses_required_natively(self) -> bool:
        return True

    def has_tool_call(self, text: str) -> bool:
        """SGLang takes the text as it is unless this is true."""
        return self.detect_and_parse(text, None).normal_text != text or bool(self.calls)

    def detect_and_parse(self, text: str, tools: Any) -> StreamingParseResult:
        if self._whole is None:  # SGLang asks several times.
            self._whole = self.read(text, is_last=True, is_stream=False)
        content = "".join(piece.text for piece in self._whole if piece.call is None)
        calls = [
            ToolCallItem(tool_index=index, name=call.name, parameters="".join(call.pieces))
            for index, call in enumerate(self.calls)
            if call.is_whole
        ]
        return StreamingParseResult(normal_text=content.strip() if calls else content, calls=calls)

    def parse_streaming_increment(self, new_text: str, tools: Any) -> StreamingParseResult:
        return self._result(self.read(new_text))

    def parse_streaming_segments(self, new_text: str, tools: Any) -> list[StreamingParseResult]:
        return [self._result([piece]) for piece in self.read(new_text)]

    def finish(self, tools: Any) -> StreamingParseResult:
        return self._result(self.read("", is_last=True))

    def read(self, text: str, is_last: bool = False, is_stream: bool = True) -> list[Piece]:
        """After `NotDecoded`, it goes on where it was when given an empty text."""
        thinking, text = self._splitter.feed(text, is_last) if self._splitter else ("", text)
        pieces = self._reader.feed(text, is_last)
        if self._stock is not None:
            pieces = self._through_stock(pieces, is_last, is_stream)
        count = len(self.calls)
        return [Piece(thinking), *(each for each in pieces if (each.call or 0) < max(count, 1))]

    @cached_property
    def _splitter(self) -> ThinkingSplitter | None:
        return self._inline_thinking()

    def _through_stock(self, pieces: list[Piece], is_last: bool, is_stream: bool) -> list[Piece]:
        self._prose += [piece.text for piece in pieces if piece.call is None]
        if is_stream:
            pieces = [self._stream_prose(each) if each.call is None else each for each in pieces]
        if not is_last:
            return pieces
        content, found, sent = "".join(self._prose), [], "".join(self._sent)
        if self._stock.has_tool_call(content):
            content, found = self._stock.parse_non_stream(content)
        # Many parsers never release the end of a stream that might have started a marker.
        rest = (
            content[len(sent) :] if content.startswith(sent) else self._stock.parse_stream_end()[0]
        )
        pieces = [*(pieces if is_stream else ()), Piece(rest)]
        for index, item in enumerate(found, len(self._reader.calls)):
            self._other_calls.append(Call(item.name, [item.parameters], is_whole=True))
            pieces += [Piece("", index), Piece(item.parameters, index)]
        return pieces

    def _stream_prose(self, piece: Piece) -> Piece:
        self._sent.append(self._stock.parse_stream_chunk(piece.text)[0])
        return Piece(self._sent[-1])

    def _result(self, pieces: list[Piece]) -> StreamingParseResult:
        items = [
            ToolCallItem(
                tool_index=index, name=None if text else self.calls[index].name, parameters=text
            )
            for text, index in pieces
            if index is not None
        ]
        content = "".join(piece.text for piece in pieces if piece.call is None)
        return StreamingParseResult(normal_text=content, calls=items)

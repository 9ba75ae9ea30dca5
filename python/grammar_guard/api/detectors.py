"""Detectors for SGLang's parsers that parse nothing, and hand on what `Reply` has found."""

from __future__ import annotations

from typing import Any

from sglang.srt.entrypoints.openai.protocol import ResponsesRequest
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem
from sglang.srt.parser import reasoning_parser

from grammar_guard.api.reply import Reply
from grammar_guard.api.tools.reader import Piece
from grammar_guard.api.turn import Turn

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
    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self._turn = turn

    def parses_required_natively(self) -> bool:
        return True

    def has_tool_call(self, text: str) -> bool:
        """SGLang takes the text as it is unless this is true."""
        reply = _whole_reply(self._turn, "answer", text)
        return reply.content != text or bool(reply.calls)

    def detect_and_parse(self, text: str, tools: Any) -> StreamingParseResult:
        """Only `/v1/responses` can say that a call is incomplete, so the others leave it out."""
        reply = _whole_reply(self._turn, "answer", text)
        calls = [
            ToolCallItem(tool_index=index, name=call.name, parameters="".join(call.pieces))
            for index, call in enumerate(reply.calls)
            if call.is_whole or isinstance(self._turn.request, ResponsesRequest)
        ]
        content = reply.content.strip() if calls else reply.content
        return StreamingParseResult(normal_text=content, calls=calls)

    def parse_streaming_increment(self, new_text: str, tools: Any) -> StreamingParseResult:
        results = self.parse_streaming_segments(new_text, tools)
        content = "".join(result.normal_text for result in results)
        calls = [call for result in results for call in result.calls]
        return StreamingParseResult(normal_text=content, calls=calls)

    def parse_streaming_segments(self, new_text: str, tools: Any) -> list[StreamingParseResult]:
        reply = self._turn.replies[self._turn.latest]
        pieces, reply.pieces = reply.pieces, []
        return [_segment(reply, piece) for piece in pieces]

    def finish(self, tools: Any) -> StreamingParseResult:
        return self.parse_streaming_increment("", tools)


class ThinkingDetector(reasoning_parser.BaseReasoningFormatDetector):
    def __init__(self, turn: Turn, stock: Any) -> None:
        super().__init__(
            stock.think_start_token, stock.think_end_token, stream_reasoning=stock.stream_reasoning
        )
        self._turn = turn

    def detect_and_parse(self, text: str) -> Any:
        reply = _whole_reply(self._turn, "text", text)
        return reasoning_parser.StreamingParseResult(reply.answer, reply.thinking)

    def parse_streaming_increment(self, new_text: str) -> Any:
        self._in_reasoning = self._turn.replies[self._turn.latest].is_thinking
        waits = self._in_reasoning and not self.stream_reasoning
        return reasoning_parser.StreamingParseResult() if waits else self.finish()

    def finish(self) -> Any:
        reply = self._turn.replies[self._turn.latest]
        result = reasoning_parser.StreamingParseResult(reply.answer, reply.thinking)
        reply.answer = reply.thinking = ""
        return result


def _whole_reply(turn: Turn, part: str, text: str) -> Reply:
    """A route does not tell a parser which choice it is for, but equal texts are read alike."""
    replies = list(turn.replies.values())
    return next(each for each in replies if len(replies) == 1 or getattr(each, part) == text)


def _segment(reply: Reply, piece: Piece) -> StreamingParseResult:
    text, call = piece
    if call is None:
        return StreamingParseResult(normal_text=text)
    index, name = reply.calls.index(call), None if text else call.name
    return StreamingParseResult(calls=[ToolCallItem(tool_index=index, name=name, parameters=text)])

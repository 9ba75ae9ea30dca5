"""Splits a constrained reply where the scheduler starts its grammar, and nowhere else.

SGLang's reasoning parsers also look for their markers in the answer, and so cut a JSON string that
holds `<think>`. `csrc/matcher/thinking.h` is the scheduler's side of the same rule.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector, StreamingParseResult
from sglang.srt.parser.response_template import ResponseTemplateReasoningDetector

Opening = Literal["open", "optional", "closed"]
"""How a reply starts: inside its thinking, with a start marker if it thinks, or with its answer."""


def frames_answer(detector: Any) -> bool:
    """Whether SGLang puts a constraint inside a grammar of the whole turn, which it also reads."""
    return isinstance(detector, ResponseTemplateReasoningDetector) or (
        detector is not None and detector.get_answer_frame() is not None
    )


def tool_start_of(detector: Any) -> str | None:
    """A marker that counts only at the start of a line is left out, as in SGLang's scheduler."""
    has_markers = isinstance(detector, BaseReasoningFormatDetector)
    return None if has_markers and detector.tool_start_at_line_start else detector.tool_start_token


class ThinkingSplitter:
    """The thinking ends with its end marker, or before the marker that starts a tool call."""

    def __init__(self, detector: Any, opening: Opening, keeps_markers: bool = False) -> None:
        self.is_thinking = opening == "open"
        self._start: str = detector.think_start_token if opening != "closed" else ""
        self._label: str = detector.think_start_self_label
        self._end: str = detector.think_end_token
        self._markers = [marker for marker in (self._end, tool_start_of(detector)) if marker]
        self._keeps_markers = keeps_markers
        self._held = ""

    def feed(self, text: str, is_last: bool = False) -> tuple[str, str]:
        """More of the thinking, and more of the answer."""
        text, self._held = self._held + text, ""
        if self._start:
            if (self._start + self._label).startswith(text) and not is_last:
                self._held = text
                return "", ""
            if text.startswith(self._start):
                self.is_thinking = True
                if not self._keeps_markers:
                    text = text.removeprefix(self._start).removeprefix(self._label)
            self._start = ""
        if not self.is_thinking:
            return "", text
        found = [(text.index(marker), marker) for marker in self._markers if marker in text]
        if not found:
            sizes = (n for m in self._markers for n in range(len(m)) if text.endswith(m[:n]))
            cut = len(text) if is_last else len(text) - max(sizes)
            self._held = text[cut:]
            return text[:cut], ""
        self.is_thinking = False
        start, marker = min(found)
        answer = start + len(marker) if marker == self._end else start
        return text[: answer if self._keeps_markers else start], text[answer:]


class ThinkingDetector(BaseReasoningFormatDetector):
    """Takes the place of the reasoning parser's own detector, whose markers it uses."""

    def __init__(self, stock: Any, opening: Callable[[], Opening]) -> None:
        """`opening` is asked at the first text: a stream's parser is made before it is known."""
        super().__init__(
            stock.think_start_token, stock.think_end_token, stream_reasoning=stock.stream_reasoning
        )
        self._stock, self._opening = stock, opening
        self._splitter: ThinkingSplitter | None = None
        self._unsent: list[str] = []

    def detect_and_parse(self, text: str) -> StreamingParseResult:
        return self._split(text, is_last=True)

    def parse_streaming_increment(self, new_text: str) -> StreamingParseResult:
        return self._split(new_text, is_last=False)

    def finish(self) -> StreamingParseResult:
        return self._split("", is_last=True)

    def _split(self, text: str, is_last: bool) -> StreamingParseResult:
        self._splitter = self._splitter or ThinkingSplitter(self._stock, self._opening())
        thinking, answer = self._splitter.feed(text, is_last)
        self._in_reasoning = self._splitter.is_thinking
        self._unsent.append(thinking)
        if self._in_reasoning and not (self.stream_reasoning or is_last):
            return StreamingParseResult()
        thinking, self._unsent = "".join(self._unsent), []
        return StreamingParseResult(normal_text=answer, reasoning_text=thinking)

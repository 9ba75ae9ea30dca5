"""Splits a constrained reply where the scheduler starts its grammar, and nowhere else.

SGLang's reasoning parsers also look for their markers in the answer, and so cut a JSON string that
holds `<think>`. `csrc/matcher/thinking.h` is the scheduler's side of the same rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import regex
from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector
from sglang.srt.parser.response_template import ResponseTemplateReasoningDetector

Opening = Literal["open", "optional", "closed"]
"""How a reply starts: inside its thinking, with a start marker if it thinks, or with its answer."""
Finder = Callable[[str], "regex.Match[str] | None"]
"""Searches a text. A partial match is one that more text may complete."""


def frames_answer(detector: Any) -> bool:
    """Whether SGLang puts a constraint inside a grammar of the whole turn, which it also reads."""
    return isinstance(detector, ResponseTemplateReasoningDetector) or (
        detector is not None and detector.get_answer_frame() is not None
    )


def tool_start_of(detector: Any) -> str | None:
    """A marker that counts only at the start of a line is left out, as in SGLang's scheduler."""
    has_markers = isinstance(detector, BaseReasoningFormatDetector)
    return None if has_markers and detector.tool_start_at_line_start else detector.tool_start_token


def finder_of(marker: str) -> Finder:
    return functools.partial(regex.compile(regex.escape(marker)).search, partial=True)


class ThinkingSplitter:
    """The thinking ends with its end marker, or before the call that `find_call` finds."""

    def __init__(
        self, detector: Any, opening: Opening, find_call: Finder | None, keeps_markers: bool = False
    ) -> None:
        self.is_thinking = opening == "open"
        self._start: str = detector.think_start_token if opening != "closed" else ""
        self._label: str = detector.think_start_self_label
        self._end: str = detector.think_end_token
        self._finders = [each for each in (self._end and finder_of(self._end), find_call) if each]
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
        found = [each for find in self._finders if (each := find(text))]
        found = [each for each in found if not (each.partial and is_last)]
        first = min(found, key=lambda each: (each.start(), each.partial), default=None)
        start = first.start() if first else len(text)
        if first is None or first.partial:
            self._held = text[start:]
            return text[:start], ""
        self.is_thinking = False
        answer = first.end() if first[0] == self._end else start
        return text[: answer if self._keeps_markers else start], text[answer:]

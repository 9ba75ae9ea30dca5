"""For the families that SGLang reads: parses a finished reply as its route is about to.

`check.py` needs the result before the route gets the reply's last message.
"""

from __future__ import annotations

from typing import Any

from sglang.srt.entrypoints.openai.protocol import ResponsesRequest
from sglang.srt.parser.response_template import grammar_holds_calls
from sglang.srt.runtime_context import get_serving

from grammar_guard.api.tools.reader import Call
from grammar_guard.api.turn import Turn

Message = dict[str, Any]
FinishReason = dict[str, Any]


class Reading:
    """The calls and the content that SGLang finds in one choice of a reply."""

    def __init__(self, turn: Turn, is_stream: bool) -> None:
        self.calls: list[Call] = []
        self.content = ""
        self._turn = turn
        self._is_incremental = is_stream and get_serving().incremental_streaming_output

    async def add(self, message: Message, reason: FinishReason | None) -> None:
        raise NotImplementedError

    def _settle(self, calls: list[tuple[str, str]], content: str, reason: FinishReason) -> None:
        """SGLang's parsers may deliver the start of a call that the token limit cut off."""
        self.calls = [Call(name, [text], reason["type"] == "stop") for name, text in calls]
        self.content = content


class StockReading(Reading):
    """Uses SGLang's detector."""

    _text = ""

    async def add(self, message: Message, reason: FinishReason | None) -> None:
        self._text = (self._text if self._is_incremental else "") + message["text"]
        if reason is None:
            return
        turn, serving, request = self._turn, self._turn.serving, self._turn.request
        text = serving._settle_response_template_stop(self._text, reason, request, self._text)
        reasoning = turn.stock_reasoning_parser() if turn.separates_reasoning else None
        if reasoning is not None:
            text = reasoning.parse_non_stream(text)[1]
        calls = None
        if not (
            request._response_parser_json_response_format or serving._answer_started(reasoning)
        ):
            held = request._response_parser_tool_grammar, request._response_parser_grammar_start
            calls, text, _ = serving._process_tool_calls(
                text,
                turn.tools,
                dict(reason),
                "required" if turn.contract and turn.contract.forced else "auto",
                response_parser_prefix=request._response_parser_prefix,
                constrained=grammar_holds_calls(*held),
            )
        self._settle(_from_chat(calls), text, reason)


class TokenReading(Reading):
    """For the families whose replies SGLang reads from their token ids, with no detector."""

    _ids: tuple[int, ...] = ()

    async def add(self, message: Message, reason: FinishReason | None) -> None:
        if self._is_incremental or reason is not None:
            self._ids += tuple(message["output_ids"])
        if reason is None:
            return
        turn, output = self._turn, self._turn.serving._encoding_output()
        reply = {"request": turn.request, "output_ids": [*self._ids], "finish_reason": dict(reason)}
        if isinstance(turn.request, ResponsesRequest):
            _, content, calls = output.parse_responses_output(
                **reply,
                require_reasoning=turn.thinks,
                separate_reasoning=turn.separates_reasoning,
                parse_tool_calls=True,
            )
            self._settle([(call.name, call.parameters) for call in calls], content, reason)
        else:
            _, content, calls, _ = output.parse_chat_response(**reply)
            self._settle(_from_chat(calls), content, reason)


def _from_chat(calls: list[Any] | None) -> list[tuple[str, str]]:
    return [(call.function.name, call.function.arguments) for call in calls or ()]

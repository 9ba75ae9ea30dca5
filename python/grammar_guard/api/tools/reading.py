"""Parses a reply as its route is about to, so that `check.py` can see the result.

A route's parsers are synchronous. This code runs one message ahead of them, so it can also await
the sandbox, which decodes the arguments that they will need.
"""

from __future__ import annotations

from typing import Any

from sglang.srt.entrypoints.openai.protocol import ResponsesRequest
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.parser.response_template import grammar_holds_calls
from sglang.srt.runtime_context import get_serving

from grammar_guard.api.tools import workers
from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.reader import Arguments, Call, NotDecoded
from grammar_guard.api.turn import Turn
from grammar_guard.errors import GuardError

Message = dict[str, Any]
FinishReason = dict[str, Any]


def new_reading(turn: Turn, is_stream: bool) -> Reading:
    assert turn.contract is not None
    if turn.serving._encoding_output() is not None:
        return _TokenReading(turn, turn.contract, is_stream)
    return (_OwnReading if turn.contract.syntaxes else _StockReading)(
        turn, turn.contract, is_stream
    )


class Reading:
    """The calls and the content that the parsers find in one choice of a reply."""

    def __init__(self, turn: Turn, contract: Contract, is_stream: bool) -> None:
        self.calls: list[Call] = []
        self.content: str | None = None
        """The answer, if a parser may have changed it since the scheduler checked it."""
        self.last_fault: GuardError | None = None
        """Why the last arguments could not be decoded."""
        self._turn, self._contract, self._is_stream = turn, contract, is_stream
        self._is_incremental = is_stream and get_serving().incremental_streaming_output

    async def add(self, message: Message, reason: FinishReason | None) -> None:
        raise NotImplementedError

    def _reasoning_parser(self) -> Any:
        turn = self._turn
        if not turn.separates_reasoning:
            return None
        return ReasoningParser(
            turn.serving.reasoning_parser,
            force_reasoning=turn.serving.template_manager.force_reasoning or turn.thinks,
            request=turn.request,
            tokenizer=turn.tokenizer,
            tool_call_parser_active=True,
        )

    def _settle(self, calls: list[tuple[str, str]], content: str, reason: FinishReason) -> None:
        """SGLang's parsers may deliver the start of a call that the token limit cut off."""
        self.calls = [Call(name, [text], reason["type"] == "stop") for name, text in calls]
        self._set_content(content)

    def _set_content(self, content: str) -> None:
        turn = self._turn
        has_thinking = turn.thinks and not turn.separates_reasoning
        self.content = None if turn.continues_message or has_thinking else content


class _OwnReading(Reading):
    """Uses `CallDetector`, fed the same chunks as the route's."""

    def __init__(self, turn: Turn, contract: Contract, is_stream: bool) -> None:
        super().__init__(turn, contract, is_stream)
        self._reasoning, self._length = self._reasoning_parser(), 0
        self._content: list[str] = []
        name = turn.serving.tool_call_parser
        self._detector = FunctionCallParser(turn.tools, name, tokenizer=turn.tokenizer).detector

    async def add(self, message: Message, reason: FinishReason | None) -> None:
        text = message["text"][self._length :]
        self._length += 0 if self._is_incremental else len(text)
        is_last = reason is not None and not (self._is_stream and reason["type"] == "abort")
        if self._reasoning is not None and not self._is_stream:
            text = self._reasoning.parse_non_stream(text)[1]
        elif self._reasoning is not None:
            text = self._reasoning.parse_stream_chunk(text)[1]
            text += self._reasoning.parse_stream_end()[1] if is_last else ""
        while True:
            try:
                pieces = self._detector.read(text, is_last, self._is_stream)
                self.calls = self._detector.calls
                self._content += [piece.text for piece in pieces if piece.call is None]
                if is_last:
                    self._set_content("".join(self._content))
                return
            except NotDecoded as missing:
                self._turn.decoded[hash(missing.arguments)] = await self._decode(missing.arguments)
                text = ""

    async def _decode(self, arguments: Arguments) -> str | None:
        is_loose = arguments.name not in self._contract.strict
        for schema in self._contract.readings(arguments.name):
            try:
                return await workers.decode(schema, arguments.style, arguments.text, is_loose)
            except GuardError as error:
                self.last_fault = error
        return None


class _StockReading(Reading):
    """Uses SGLang's detector, once, when the reply has finished."""

    _text = ""

    async def add(self, message: Message, reason: FinishReason | None) -> None:
        self._text = (self._text if self._is_incremental else "") + message["text"]
        if reason is None:
            return
        turn, serving, request = self._turn, self._turn.serving, self._turn.request
        text = serving._settle_response_template_stop(self._text, reason, request, self._text)
        if (reasoning := self._reasoning_parser()) is not None:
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
                "required" if self._contract.forced else "auto",
                response_parser_prefix=request._response_parser_prefix,
                constrained=grammar_holds_calls(*held),
            )
        self._settle(_from_chat(calls), text, reason)


class _TokenReading(Reading):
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

"""The *turn*: what the hooks of one HTTP request know of it, from its fields to its reply.

SGLang passes little between those places, so the turn is in a context variable.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

from grammar_guard.api.tools.contract import Contract
from grammar_guard.api.tools.syntax import SYNTAXES
from grammar_guard.errors import Cause, GuardError
from grammar_guard.request.hints import Hints
from grammar_guard.settings import Settings


@dataclass(eq=False)
class Turn:
    schema_defaults: dict[str, Any] = field(default_factory=dict)
    """What the request's other fields say of each of its schemas, as `options.marked` takes it."""
    options: Any = None
    bad_words: Any = None
    """The body's fields `x-grammar-guard` and `bad_words`, as they were sent."""
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By choice, once it has finished."""
    same_tokens: bool = False
    """Whether it is greedy or seeded, so that another try would give the same reply."""
    cause: Cause | None = None
    """Why it failed."""

    # The rest is set on the chat routes alone.
    serving: Any = None
    request: Any = None
    tools: list[Any] = field(default_factory=list)
    allowed: frozenset[str] | None = None
    """The names in a choice of `allowed_tools`."""
    doubtful_tools: list[int] = field(default_factory=list)
    """The tools whose schemas are not valid in the draft that SGLang checks them by."""

    is_settled: bool = False
    """Whether its sampling parameters have been made, and with them the next four fields."""
    contract: Contract | None = None
    is_constrained: bool = False
    is_exact: bool = False
    """Whether a grammar covers all of the answer, with no free text."""
    hints: Hints = field(default_factory=Hints)

    thinks: bool = False
    """Whether the scheduler waits for the thinking to end before it starts the grammar."""
    replies: dict[int, Any] = field(default_factory=dict)
    """By choice: a `Reply`, or a `Reading` where SGLang reads it."""
    latest: int = 0
    """The choice whose message the route was given last."""

    @property
    def tokenizer(self) -> Any:
        return self.serving.tokenizer_manager.tokenizer

    @property
    def tool_detector(self) -> type:
        return FunctionCallParser.ToolCallParserEnum[self.serving.tool_call_parser]

    @property
    def separates_reasoning(self) -> bool:
        wanted = getattr(self.request, "separate_reasoning", True)
        return wanted and bool(self.serving.reasoning_parser)

    @property
    def continues_message(self) -> bool:
        wanted = getattr(self.request, "continue_final_message", False)
        return wanted and self.request.messages[-1].role == "assistant"

    @property
    def is_read_from_ids(self) -> bool:
        """SGLang reads some families' replies from their token ids, with no parser."""
        return self.serving._encoding_output() is not None

    @functools.cached_property
    def unfed_reasoning_parser(self) -> Any:
        """One to ask for its markers and modes, once `thinks` is set. It is given no text."""
        return self.stock_reasoning_parser()

    def stock_reasoning_parser(self) -> Any:
        """As the route would make it without the guard."""
        return outside(
            ReasoningParser,
            self.serving.reasoning_parser,
            force_reasoning=self.serving.template_manager.force_reasoning or self.thinks,
            request=self.request,
            tokenizer=self.tokenizer,
            tool_call_parser_active=self.contract is not None,
        )


settings = functools.cache(Settings.from_env)

_CURRENT: ContextVar[Turn | None] = ContextVar("grammar_guard_turn", default=None)


def begin() -> Turn:
    """The server runs each HTTP request in a context of its own."""
    _CURRENT.set(turn := Turn())
    return turn


def enter() -> Turn:
    """For a route's handler, which a program may also call itself, and more than once."""
    turn = _CURRENT.get()
    return turn if turn and turn.request is None else begin()


def current() -> Turn:
    """Outside an HTTP request, as under the offline `Engine`, it gives a new, unshared one."""
    return _CURRENT.get() or Turn()


def outside(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls it with no turn, so that our hooks leave what it makes as it is."""
    context = copy_context()
    context.run(_CURRENT.set, None)
    return context.run(function, *args, **kwargs)


def failure(error: GuardError) -> ValueError:
    """For a fault in the tools or their calls. Each route turns a `ValueError` into a 400."""
    current().cause = error.cause
    return ValueError(error.message("tools"))


def family_of(detector: type) -> str:
    """Its key in `SYNTAXES`, if any. A parser's name is a flag, and so outlasts its class's."""
    named = FunctionCallParser.ToolCallParserEnum
    return next((name for name in SYNTAXES if named.get(name) is detector), "")

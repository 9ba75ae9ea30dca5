"""State that the hooks of one HTTP request share, where SGLang passes no argument for it."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from grammar_guard.errors import Cause


@dataclass
class Exchange:
    schema_defaults: dict[str, Any] = field(default_factory=dict)
    """What the request's other fields say of each of its schemas, as `options.marked` takes it."""
    same_tokens: bool = False
    """Whether it is greedy or seeded, so that another try would give the same reply."""
    cause: Cause | None = None
    """Why it failed, for an error response whose message does not name the cause."""


_CURRENT: ContextVar[Exchange] = ContextVar("grammar_guard_exchange")


def begin() -> Exchange:
    """The server runs each HTTP request in a context of its own."""
    _CURRENT.set(exchange := Exchange())
    return exchange


def current() -> Exchange:
    """Outside an HTTP request, as under the offline `Engine`, it gives a new, unshared one."""
    return _CURRENT.get(None) or Exchange()

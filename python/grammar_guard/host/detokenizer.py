"""Trims a reply at the stop that the scheduler chose."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from grammar_guard.request.stops import trim

FROM_END = "grammar_guard_from_end"
"""The key under which a finish reason carries `Stop.from_end` this far."""


def trim_matched_stop(
    original: Callable[..., Any],
    manager: Any,
    output: str | list[int],
    finished_reason: dict[str, Any] | None,
    no_stop_trim: bool,
) -> Any:
    if finished_reason and FROM_END in finished_reason and isinstance(output, str):
        return trim(output, finished_reason["matched"], finished_reason.pop(FROM_END), no_stop_trim)
    return original(manager, output, finished_reason, no_stop_trim)

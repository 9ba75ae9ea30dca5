"""Trims a reply at the stop that the scheduler chose."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from grammar_guard.hooks import hook
from grammar_guard.request.stops import trim

FROM_END = "grammar_guard_from_end"
"""The key under which a finish reason carries `Stop.from_end` this far."""
KEEP = "grammar_guard_keep"
"""The key that says that the matched string or token is part of the reply."""


@hook("sglang.srt.managers.detokenizer_manager.DetokenizerManager.trim_matched_stop")
def trim_matched_stop(
    original: Callable[..., Any],
    manager: Any,
    output: str | list[int],
    finished_reason: dict[str, Any] | None,
    no_stop_trim: bool,
) -> Any:
    """A reply is cut at a stop string's first occurrence, even one that was passed over."""
    reason = finished_reason or {}
    if not isinstance(output, str):  # A reply's ids are trimmed first, and then its text.
        return original(manager, output, finished_reason, no_stop_trim or KEEP in reason)
    keep = reason.pop(KEEP, no_stop_trim)
    if FROM_END in reason:
        return trim(output, reason["matched"], reason.pop(FROM_END), keep)
    return original(manager, output, finished_reason, keep)

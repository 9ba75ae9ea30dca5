"""SGLang's frontend DSL, in the client's own process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from grammar_guard.hooks import hook


@hook("sglang.lang.backend.runtime_endpoint.RuntimeEndpoint.generate_stream")
def generate_stream(
    original: Callable[..., Iterator[Any]], *args: Any, **kwargs: Any
) -> Iterator[Any]:
    """Raises what the same `gen` raises without streaming."""
    for text, meta_info in original(*args, **kwargs):
        reason = meta_info.get("finish_reason") or {}
        if reason.get("type") == "abort" and reason.get("status_code"):
            error = {key: reason[key] for key in ("message", "cause") if key in reason}
            raise RuntimeError({"error": error})
        yield text, meta_info

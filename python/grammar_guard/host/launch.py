"""Refuses the way of launching in which the guard would not load."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def refuse_ray(original: Callable[..., Any], engine: type, *args: Any, **kwargs: Any) -> Any:
    if any(base.__module__.startswith("sglang.srt.ray.") for base in engine.__mro__):
        raise RuntimeError(
            "Grammar Guard cannot start: SGLang loads no plugins in Ray's scheduler actors. "
            "Launch without Ray, or set GRAMMAR_GUARD=off to serve unguarded."
        )
    return original(engine, *args, **kwargs)

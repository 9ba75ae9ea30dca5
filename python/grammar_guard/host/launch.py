"""The ways of launching in which SGLang would not load the guard, or not in time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def load_plugins_first(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    from sglang.srt.plugins import load_plugins

    load_plugins()
    return original(*args, **kwargs)


def refuse_ray(original: Callable[..., Any], engine: type, *args: Any, **kwargs: Any) -> Any:
    if any(base.__module__.startswith("sglang.srt.ray.") for base in engine.__mro__):
        raise RuntimeError(
            "Grammar Guard cannot start: SGLang loads no plugins in Ray's scheduler actors. "
            "Launch without Ray, or set GRAMMAR_GUARD=off to serve unguarded."
        )
    return original(engine, *args, **kwargs)

"""Lets a trainer pause the server and replace its weights while constraints are in use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from grammar_guard.host import runtime


def keep_grammars(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Wraps a call that flushes the caches because the weights change."""
    state = runtime.active
    if state is None:
        return original(*args, **kwargs)
    state.updates_weights = True
    try:
        return original(*args, **kwargs)
    finally:
        state.updates_weights = False


def is_fully_idle(original: Callable[..., bool], scheduler: Any, *args: Any, **kwargs: Any) -> bool:
    """A request that waits for its grammar holds no more memory than one in the waiting queue."""
    if runtime.active is None or not kwargs.get("ignore_waiting"):
        return original(scheduler, *args, **kwargs)
    manager = scheduler.grammar_manager
    queue, manager.grammar_queue = manager.grammar_queue, []
    try:
        return original(scheduler, *args, **kwargs)
    finally:
        manager.grammar_queue = queue

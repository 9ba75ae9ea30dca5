"""Lets a trainer pause the server and replace its weights while constraints are in use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from grammar_guard.hooks import hook
from grammar_guard.host import release, runtime

_UPDATER = "sglang.srt.managers.scheduler_components.weight_updater.SchedulerWeightUpdaterManager"


@hook(f"{_UPDATER}.flush_cache_after_weight_update", f"{_UPDATER}.release_memory_occupation")
def keep_grammars(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A weight update empties the cache of compiled grammars."""
    state = runtime.active
    if state is None:
        return original(*args, **kwargs)
    state.updates_weights = True
    try:
        return original(*args, **kwargs)
    finally:
        state.updates_weights = False


@hook(f"{release.SCHEDULER}.is_fully_idle")
def is_fully_idle(original: Callable[..., bool], scheduler: Any, *args: Any, **kwargs: Any) -> bool:
    """In a pause, a request in the grammar queue makes a flush fail, though it holds no memory."""
    if runtime.active is None or not kwargs.get("ignore_waiting"):
        return original(scheduler, *args, **kwargs)
    manager = scheduler.grammar_manager
    queue, manager.grammar_queue = manager.grammar_queue, []
    try:
        return original(scheduler, *args, **kwargs)
    finally:
        manager.grammar_queue = queue

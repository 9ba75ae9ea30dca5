"""The launches in which SGLang would not load the guard, or not in time, or not on every rank."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from grammar_guard.hooks import hook
from grammar_guard.host import fingerprints
from grammar_guard.settings import BACKEND


def load_plugins_first(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`Runtime` resolves its flags before it loads plugins, and 0.5.23's HTTP workers load none."""
    from sglang.srt.plugins import load_plugins

    load_plugins()
    return original(*args, **kwargs)


@hook("sglang.srt.entrypoints.engine.Engine._launch_subprocesses")
def refuse_unguarded(original: Callable[..., Any], engine: type, *args: Any, **kwargs: Any) -> Any:
    """Ray's scheduler actors load no plugins, and MLX's worker samples by itself."""
    from sglang.srt.environ import envs

    if any(base.__module__.startswith("sglang.srt.ray.") for base in engine.__mro__):
        raise RuntimeError(
            "Grammar Guard cannot start: SGLang loads no plugins in Ray's scheduler actors. "
            "Launch without Ray, or set GRAMMAR_GUARD=off to serve unguarded."
        )
    if envs.SGLANG_USE_MLX.get():
        raise RuntimeError(
            "Grammar Guard cannot start: SGLang's MLX worker samples where the guard cannot check "
            "it. Unset SGLANG_USE_MLX, or set GRAMMAR_GUARD=off to serve unguarded."
        )
    return original(engine, *args, **kwargs)


@hook("sglang.srt.entrypoints.engine._wait_for_scheduler_ready")
def check_schedulers(original: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> list[Any]:
    """Schedulers that lack the guard, or whose settings differ, report that they are ready."""
    from sglang.srt.runtime_context import get_exec

    from grammar_guard.host import agreement

    changed = set(fingerprints.changed())  # While the schedulers load the model.
    handshakes = original(*args, **kwargs)
    reports = agreement.reports_in(handshakes)
    if get_exec().kernel.grammar_backend == BACKEND and (
        why := agreement.first_difference(reports)
    ):
        raise RuntimeError(f"Grammar Guard cannot start: {why}.")
    problems = (f"{n}: {r.kernel_problem}" for n, r in reports if r and r.kernel_problem)
    problem = next(problems, None)
    changed.update(name for _, report in reports if report for name in report.changed_functions)
    if changed:
        fingerprints.refuse_if_required(sorted(changed))
        logging.getLogger("grammar_guard").warning(
            "Grammar Guard: %s", fingerprints.describe(sorted(changed))
        )
    for handshake in handshakes:
        handshake.pop(agreement.REPORTS, None)
        if (info := handshake.get("grammar_guard")) and info["active"]:
            info |= {"kernel_problem": problem, "changed_functions": sorted(changed)}
    return handshakes

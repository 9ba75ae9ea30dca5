"""What a scheduler does once, before it reports that it is ready."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from sglang.srt.constrained.base_grammar_backend import create_grammar_backend
from sglang.srt.environ import envs
from sglang.srt.runtime_context import (
    get_exec,
    get_model,
    get_observability,
    get_parallel,
    get_serving,
)

import grammar_guard_kernel as kernel
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook
from grammar_guard.host import agreement, fingerprints, preload, release, runtime, seams, waiting
from grammar_guard.host.model import load_tokenizer
from grammar_guard.host.ranks import Ranks
from grammar_guard.host.runtime import logger
from grammar_guard.metrics import Metrics
from grammar_guard.settings import BACKEND, Settings

_VERSION = version("sglang-grammar-guard")


def start(manager: Any) -> None:
    scheduler = manager.scheduler
    seams.check_private_names()  # Again, for the modules that loading the model has imported.
    if get_serving().skip_tokenizer_init and get_exec().kernel.grammar_backend == BACKEND:
        _start_with_own_tokenizer(manager, scheduler.model_config)
    state = runtime.active
    ranks = Ranks(release.batch_groups(manager))
    reports = ranks.leads and manager.pp_rank == 0
    if state is None:
        if runtime.unavailable is None and get_exec().kernel.grammar_backend == BACKEND:
            raise RuntimeError(
                f"Grammar Guard cannot start: another plugin has taken the backend {BACKEND}."
            )
        if reports:
            why = runtime.unavailable or f"the grammar backend is not {BACKEND}"
            logger.warning("Grammar Guard is not active: %s", why)
        return
    state.scheduler, state.ranks, state.reports = scheduler, ranks, reports
    state.metrics = Metrics(enabled=ranks.leads and get_observability().enable_metrics)
    # Not `scheduler.rust_server`, which only the first rank has.
    state.has_detokenizer = not envs.SGLANG_RUST_SERVER.get()
    state.is_one_stage = manager.pp_size == 1
    state.bounds_steps = waiting.is_possible(state)
    state.preloaded = preload.compile_and_keep(state)
    state.masks.reserve(scheduler.device)
    state.kernel_problem = kernel.self_check(scheduler.device, state.vocab.size)
    if state.kernel_problem is not None:
        logger.warning(
            "Grammar Guard: the kernel failed its self-check, so the slower torch reference "
            "serves: %s",
            state.kernel_problem,
        )
    if reports:
        logger.info(
            "Grammar Guard %s is active as backend %s, with kernel %s",
            _VERSION,
            BACKEND,
            kernel.kernel_name(scheduler.device),
        )


@hook(f"{release.SCHEDULER}.get_init_info")
def get_init_info(original: Callable[..., dict[str, Any]], scheduler: Any) -> dict[str, Any]:
    """Adds to what `/server_info` and `Engine.get_server_info` return."""
    info: dict[str, Any] = {"active": runtime.active is not None, "version": _VERSION}
    if (state := runtime.active) is not None:
        info["kernel"] = kernel.kernel_name(scheduler.device)
        info["bounds_steps"] = state.bounds_steps
        info["settings"] = dataclasses.asdict(state.settings)
    reports = agreement.exchange(_report(), scheduler.world_group.ranks)
    if (replica := get_parallel().dp_rank) is not None and not get_parallel().attn_dp_enabled:
        reports = [(f"{name} of replica {replica}", report) for name, report in reports]
    return original(scheduler) | {"grammar_guard": info, agreement.REPORTS: reports}


@hook("sglang.srt.managers.data_parallel_controller.DataParallelController.get_init_info")
def pass_on_init_info(original: Callable[..., dict[str, Any]], controller: Any) -> dict[str, Any]:
    """Only the keys that the controller knows travel from the schedulers to `/server_info`."""
    infos = controller._scheduler_init_infos
    return original(controller) | {
        "grammar_guard": infos[0].get("grammar_guard") if infos else None,
        agreement.REPORTS: agreement.reports_in(infos),
    }


def _report() -> agreement.RankReport:
    state, serving = runtime.active, get_serving()
    settings = Settings.from_env() if state is None else state.settings
    values = {"the guard's version": _VERSION, "whether the guard is active": state is not None}
    for name, value in dataclasses.asdict(settings).items():
        if name != "preload":
            values[f"GRAMMAR_GUARD_{name.upper()}"] = value
    for name in ("constrained_json_disable_any_whitespace", "constrained_json_max_whitespace_cnt"):
        values["--" + name.replace("_", "-")] = getattr(serving, name)
    preloaded, problem = (state.preloaded, state.kernel_problem) if state else ({}, None)
    return agreement.RankReport(values, preloaded, problem, fingerprints.changed())


def _start_with_own_tokenizer(manager: Any, config: Any) -> None:
    """The guard alone gets this tokenizer: requests and replies remain token ids."""
    serving, model = get_serving(), get_model()
    try:
        tokenizer = load_tokenizer(
            serving.tokenizer_path,
            tokenizer_mode=serving.tokenizer_mode,
            trust_remote_code=model.trust_remote_code,
            revision=model.revision,
        )
    except Exception as error:  # Each kind of tokenizer fails in its own way.
        logger.warning("Grammar Guard: the tokenizer cannot be loaded: %s", error)
        runtime.unavailable = GuardError(
            Cause.UNSUPPORTED,
            "with --skip-tokenizer-init, constraints need a tokenizer in the model's folder or at "
            "--tokenizer-path, and none could be loaded",
        )
        return
    made = create_grammar_backend(
        manager.server_args, tokenizer, config.vocab_size, config.hf_eos_token_id
    )
    manager.grammar_backend = made
    manager._enable_strict_thinking = made is not None and made.enable_strict_thinking

"""What a scheduler does once, before it reports that it is ready."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from sglang.srt.constrained.base_grammar_backend import create_grammar_backend
from sglang.srt.environ import envs
from sglang.srt.runtime_context import get_exec, get_model, get_observability, get_serving

import grammar_guard_kernel as kernel
from grammar_guard.errors import Cause, GuardError
from grammar_guard.host import backend, preload, runtime
from grammar_guard.host.model import load_tokenizer
from grammar_guard.host.ranks import Ranks
from grammar_guard.host.runtime import logger
from grammar_guard.metrics import Metrics

_VERSION = version("sglang-grammar-guard")


def start(original: Callable[..., None], manager: Any, scheduler: Any) -> None:
    original(manager, scheduler)
    if get_serving().skip_tokenizer_init and get_exec().kernel.grammar_backend == backend.NAME:
        _start_with_own_tokenizer(manager, scheduler.model_config)
    state = runtime.active
    groups = (scheduler.dp_tp_group, getattr(manager, "grammar_sync_cp_group", None))
    ranks = Ranks(groups)
    reports = ranks.leads and manager.pp_rank == 0
    if state is None:
        if reports:
            why = runtime.unavailable or f"the grammar backend is not {backend.NAME}"
            logger.warning("Grammar Guard is not active: %s", why)
        return
    state.scheduler, state.ranks, state.reports = scheduler, ranks, reports
    state.metrics = Metrics(enabled=ranks.leads and get_observability().enable_metrics)
    # Not `scheduler.rust_server`, which only the first rank has.
    state.has_detokenizer = not envs.SGLANG_RUST_SERVER.get()
    preload.compile_and_keep(state)
    state.masks.reserve(scheduler.device)
    kernel.warm(scheduler.device, state.vocab.size)
    if reports:
        logger.info(
            "Grammar Guard %s is active as backend %s, with kernel %s",
            _VERSION,
            backend.NAME,
            kernel.kernel_name(scheduler.device),
        )


def get_init_info(original: Callable[..., dict[str, Any]], scheduler: Any) -> dict[str, Any]:
    """Adds to what `/server_info` and `Engine.get_server_info` return."""
    info: dict[str, Any] = {"active": runtime.active is not None, "version": _VERSION}
    if (state := runtime.active) is not None:
        info["kernel"] = kernel.kernel_name(scheduler.device)
        info["settings"] = dataclasses.asdict(state.settings)
    return original(scheduler) | {"grammar_guard": info}


def pass_on_init_info(original: Callable[..., dict[str, Any]], controller: Any) -> dict[str, Any]:
    infos = controller._scheduler_init_infos
    return original(controller) | {
        "grammar_guard": infos[0].get("grammar_guard") if infos else None
    }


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

"""Every hook that the platform puts into SGLang."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from grammar_guard import hooks
from grammar_guard.cpu import flags, sampling
from grammar_guard.hooks import Hook

_POOL_TOKENS = 32_768
_POOL_SHARE = 0.25


def _instead(stand_in: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _original, *args, **kwargs: stand_in(*args, **kwargs)


def _supply_flags(original: Callable[..., None], server_args: Any) -> None:
    from sglang.srt.arg_groups.overrides import record_foreign_defaults

    record_foreign_defaults(server_args, "platform:grammar_guard_cpu", flags.supply)
    original(server_args)


def _prepare_scheduler(**_: Any) -> None:
    from sglang.srt.runtime_context import get_parallel

    if "OMP_NUM_THREADS" not in os.environ:
        parallel = get_parallel()
        ranks = parallel.dp_size * parallel.tp_size * parallel.pp_size // parallel.nnodes
        torch.set_num_threads(max(1, torch.get_num_threads() // max(1, ranks)))
    # The host compiles small helpers on first use, which needs a C++ compiler and stalls a batch.
    torch.compiler.set_stance("force_eager")
    hooks.apply(SCHEDULER)


def _size_pool(original: Callable[..., Any], configurator: Any, budget: int, **kwargs: Any) -> Any:
    from sglang.srt.runtime_context import get_server_args

    given = get_server_args()._raw_input
    if given["max_total_tokens"] is None and given["mem_fraction_static"] is None:
        budget = int(budget * _POOL_SHARE)
        kwargs["cap_tokens"] = min(kwargs.get("cap_tokens") or _POOL_TOKENS, _POOL_TOKENS)
    return original(configurator, budget, **kwargs)


STARTUP = (
    Hook(
        "sglang.srt.arg_groups.serving_hook.handle_missing_default_values",
        _supply_flags,
        "The host picks a device and a backend before it asks the platform for its defaults.",
    ),
    Hook(
        "sglang.srt.distributed.bootstrap._bind_threads_if_cpu",
        _instead(lambda **_: None),
        "The host wants one NUMA node for each rank.",
    ),
    Hook(
        "sglang.srt.distributed.bootstrap._init_cpu_threads_env",
        _instead(_prepare_scheduler),
        "The host sets up threads through sgl_kernel. Only schedulers get here.",
    ),
)

SCHEDULER = (
    Hook(
        "sglang.srt.mem_cache.kv_cache_configurator.KVCacheConfigurator.config_from_budget",
        _size_pool,
        "The host gives the KV pool nearly all of the device's memory, which here is shared.",
    ),
    Hook(
        "sglang.srt.layers.sampler.multinomial_with_seed",
        _instead(sampling.sample_seeded),
        "Seeded sampling hashes in sgl_kernel.",
    ),
    Hook(
        "sglang.srt.layers.sampler.sampling_from_probs_torch",
        sampling.sample,
        "The host draws a random number for every token of the vocabulary.",
    ),
    Hook(
        "sglang.srt.layers.sampler.top_k_top_p_min_p_sampling_from_probs_torch",
        sampling.sample_truncated,
        "The host sorts the whole vocabulary of every row.",
    ),
)

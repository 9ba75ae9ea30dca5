"""Every hook that the platform puts into SGLang."""

from __future__ import annotations

import importlib
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from grammar_guard import hooks, limits
from grammar_guard.cpu import flags, linear, prompts, sampling, slots, trees
from grammar_guard.hooks import Hook

_OPS = "sglang.kernels.ops.speculative"
_UPDATER = "sglang.srt.managers.scheduler_components.weight_updater.SchedulerWeightUpdaterManager"


def _instead(stand_in: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _original, *args, **kwargs: stand_in(*args, **kwargs)


def _supply_flags(original: Callable[..., None], server_args: Any) -> None:
    from sglang.srt.arg_groups.overrides import record_foreign_defaults

    record_foreign_defaults(server_args, "platform:grammar_guard_cpu", flags.supply)
    original(server_args)


def _prepare_scheduler(**_: Any) -> None:
    from sglang.srt.layers.attention.attention_registry import register_attention_backend
    from sglang.srt.runtime_context import get_parallel, get_spec

    from grammar_guard.cpu.attention import Attention

    if "OMP_NUM_THREADS" not in os.environ:
        parallel = get_parallel()
        ranks = parallel.dp_size * parallel.tp_size * parallel.pp_size // parallel.nnodes
        torch.set_num_threads(max(1, torch.get_num_threads() // max(1, ranks)))
    # SGLang compiles small helpers on first use, which needs a C++ compiler and stalls a batch.
    torch.compiler.set_stance("force_eager")
    # Under SGLang's own name, because it picks its other torch fallbacks by that name.
    register_attention_backend(flags.ATTENTION)(Attention)
    hooks.apply(SCHEDULER if flags.is_old_host() else (*SCHEDULER, ARGMAX))
    if get_parallel().attn_dp_enabled:
        hooks.apply(DP_ATTENTION)
    if get_spec().speculative_algorithm:
        fill_missing_kernels()
        hooks.apply(SPECULATION)


def fill_missing_kernels() -> None:
    """Supplies the kernels that SGLang leaves undefined here, so that no hook can wrap them."""
    verify = importlib.import_module("sglang.srt.speculative.eagle_utils")
    for name, stand_in in _VERIFY_KERNELS.items():
        if not hasattr(verify, name):
            raise hooks.HookError(f"cannot supply {verify.__name__}.{name}: it has moved")
        setattr(verify, name, stand_in)

    # NGRAM imports its kernel as it loads. The stub does not stay, lest others find an sgl_kernel.
    stub = types.ModuleType("sgl_kernel.speculative")
    vars(stub)["reconstruct_indices_from_tree_mask"] = trees.reconstruct
    sys.modules[stub.__name__] = stub
    try:
        importlib.import_module(f"{_OPS}.reconstruct_tree")
    finally:
        del sys.modules[stub.__name__]


def _draft_decode_backend(factory: Any) -> Any:
    from grammar_guard.cpu.attention import DraftAttention

    steps = factory.speculative_num_steps
    return DraftAttention(factory.draft_model_runner, factory.topk, steps) if steps > 1 else None


def _copy_rows(*args: Any) -> None:
    from sglang.srt.layers.dp_attention import memcpy_cpu

    memcpy_cpu(*args)


def _size_pool(original: Callable[..., Any], configurator: Any, budget: int, **kwargs: Any) -> Any:
    from sglang.srt.runtime_context import get_server_args

    given = get_server_args()._raw_input
    if given["max_total_tokens"] is None and given["mem_fraction_static"] is None:
        budget = int(budget * limits.CPU_KV_SHARE)
        kwargs["cap_tokens"] = min(
            kwargs.get("cap_tokens") or limits.CPU_KV_TOKENS, limits.CPU_KV_TOKENS
        )
    return original(configurator, budget, **kwargs)


STARTUP = (
    Hook(
        "sglang.srt.arg_groups.serving_hook.handle_missing_default_values",
        _supply_flags,
        "SGLang picks a device and a backend before it asks the platform for its defaults.",
    ),
    Hook(
        "sglang.srt.arg_groups.speculative_hook._disable_overlap_schedule_for_cpu",
        _instead(lambda _server_args: None),
        "SGLang turns the overlap loop off for speculation on a CPU.",
    ),
    Hook(
        "sglang.srt.managers.tokenizer_manager.TokenizerManager._validate_one_request",
        prompts.validate,
        "SGLang lets unknown ids and `input_embeds` reach the model, which raises.",
    ),
    Hook(
        "sglang.srt.distributed.bootstrap._bind_threads_if_cpu",
        _instead(lambda **_: None),
        "SGLang wants one NUMA node for each rank.",
    ),
    Hook(
        "sglang.srt.distributed.bootstrap._init_cpu_threads_env",
        _instead(_prepare_scheduler),
        "SGLang sets up threads through sgl_kernel. Only schedulers get here.",
    ),
)

SCHEDULER = (
    Hook(
        "sglang.srt.mem_cache.kv_cache_configurator.KVCacheConfigurator.config_from_budget",
        _size_pool,
        "SGLang gives the KV pool nearly all of the device's memory, which here is shared.",
    ),
    Hook(
        "sglang.srt.layers.quantization.unquant.UnquantizedLinearMethod.apply",
        linear.apply,
        "Torch's default product is slow for a few rows.",
    ),
    Hook(
        "sglang.srt.layers.logits_processor.LogitsProcessor._compute_lm_head",
        linear.compute_lm_head,
        "The same.",
    ),
    *(  # Every kind of update goes through the first, which times it.
        Hook(f"{_UPDATER}.{name}", linear.drop_packed_weights)
        for name in ("_observe_weight_load", "end_weight_update", "check_weights")
    ),
    Hook(
        "sglang.srt.layers.sampler.sampling_from_probs_torch",
        sampling.sample,
        "SGLang draws a number for every token, and a seeded one in sgl_kernel.",
    ),
    Hook(
        "sglang.srt.layers.sampler.top_k_top_p_min_p_sampling_from_probs_torch",
        sampling.sample_truncated,
        "SGLang sorts the whole vocabulary of every row, and needs sgl_kernel for a seed.",
    ),
)

ARGMAX = Hook(
    "sglang.kernels.ops.sampling.argmax",
    _instead(sampling.argmax),
    "Torch's argmax is not vectorised on the CPU.",
)

_GROUP = "sglang.srt.distributed.parallel_state.GroupCoordinator"

DP_ATTENTION = (
    Hook(
        "sglang.srt.layers.dp_attention.memcpy",
        _instead(_copy_rows),
        "SGLang copies with Triton on any platform but its own CPU engine.",
    ),
    Hook(
        f"{_GROUP}.all_gather_into_tensor",
        _instead(lambda group, output, input: group._all_gather_into_tensor(output, input)),
        "SGLang goes through a custom operator, which it does not register for the CPU.",
    ),
    Hook(
        f"{_GROUP}.reduce_scatter_tensor",
        _instead(lambda group, output, input: group._reduce_scatter_tensor(output, input)),
        "The same.",
    ),
)

_GPU_KERNELS: dict[str, Callable[..., Any]] = {
    f"{_OPS}.spec_tree.build_tree_kernel_efficient_func": trees.build,
    f"{_OPS}.spec_tree.verify_tree_greedy_func": trees.verify_greedy,
    f"{_OPS}.eagle.fill_bonus_tokens_func": trees.bonus_tokens,
    f"{_OPS}.eagle.fill_accept_out_cache_loc_func": slots.pack_accepted,
    f"{_OPS}.cache_locs.fill_front_out_cache_loc_func": slots.pack_front,
    f"{_OPS}.cache_locs.assign_draft_cache_locs_contiguous_func": slots.read_for_draft,
    f"{_OPS}.gather_spec_extras.gather_spec_extras": slots.gather_rows,
    "sglang.srt.mem_cache.allocation.assign_req_to_token_pool_func": slots.write,
}

_VERIFY_KERNELS = {
    "tree_speculative_sampling_target_only": trees.verify_sampled,
    "top_k_renorm_prob": sampling.renorm_top_k,
    "top_p_renorm_prob": sampling.renorm_top_p,
}

SPECULATION = (
    Hook(
        "sglang.srt.speculative.draft_utils.DraftBackendFactory.create_decode_backend",
        _instead(_draft_decode_backend),
        "SGLang has no torch attention for the steps of a draft.",
    ),
    Hook(
        "sglang.srt.speculative.draft_utils.DraftBackendFactory.create_draft_extend_backend",
        _instead(lambda _factory: None),
        "SGLang refuses torch attention here. Given None, the draft model uses its own backend.",
    ),
    Hook(
        "sglang.srt.mem_cache.memory_pool.MHATokenToKVPool._init_kv_copy_and_warmup",
        _instead(lambda _pool: None),
        "SGLang warms up its Triton copy even when told to move the cache with torch.",
    ),
    *(
        Hook(target, _instead(stand_in), "SGLang has only a GPU kernel or sgl_kernel's.")
        for target, stand_in in _GPU_KERNELS.items()
    ),
)

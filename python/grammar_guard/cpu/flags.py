"""The flags that the platform supplies, and those that it refuses."""

from __future__ import annotations

import os
import socket
from importlib import metadata
from typing import Any

ATTENTION = "torch_native"
ALGORITHMS = ("EAGLE", "EAGLE3", "NEXTN", "STANDALONE", "NGRAM", "GRAMMAR")

_SMALL_MODEL = 10**9
"""Parameters."""

_DEFAULTS = {
    "device": "cpu",
    "attention_backend": ATTENTION,
    "chunked_prefill_size": 2048,
    # SGLang's 2,048 costs a gigabyte of token tables for a model with a long context.
    "max_running_requests": 64,
    # SGLang's estimate reserves gigabytes for CUDA, which leaves a small machine nothing.
    "mem_fraction_static": 0.9,
}

_ENVIRONMENT = {
    # Spinning OpenMP threads starve the server's other processes.
    "OMP_WAIT_POLICY": "PASSIVE",
    # With small pages, faulting in a fresh logits tensor costs more than computing it.
    "THP_MEM_ALLOC_ENABLE": "1",
    "SGLANG_NATIVE_MOVE_KV_CACHE": "1",
}

# Flags that are served only when unset, or with one of these values.
_SERVED: dict[str, tuple[Any, ...]] = {
    "device": ("cpu",),
    "attention_backend": (ATTENTION,),
    "prefill_attention_backend": (ATTENTION,),
    "decode_attention_backend": (ATTENTION,),
    "sampling_backend": ("pytorch",),
    "kv_cache_dtype": ("auto",),
    "quantization": (),
    "speculative_algorithm": ALGORITHMS,
    "speculative_draft_attention_backend": (ATTENTION,),
    "speculative_accept_threshold_single": (1.0,),
    "speculative_accept_threshold_acc": (1.0,),
    "speculative_use_rejection_sampling": (),
    "enable_multi_layer_eagle": (),
    "enable_deterministic_inference": (),
    "enable_torch_compile": (),
    "enable_memory_saver": (),
    "enable_unified_memory": (),
    "enable_lora": (),
    "lora_paths": (),
    "enable_watermark": (),
    "enable_hierarchical_cache": (),
}


def supply(args: Any) -> None:
    """Fills in what the user left unset. Raises `ValueError` for what cannot be served."""
    _refuse_unserved(args)
    config = _model_config(args)
    if config.get("quantization_config"):
        raise ValueError("The portable CPU platform cannot serve a quantized checkpoint.")
    for name, value in _DEFAULTS.items():
        if getattr(args, name) is None:
            setattr(args, name, value)
    if args.dtype == "auto" and _prefers_float32(config):
        args.dtype = "float32"
    # An idle scheduler would spin on a core that the model needs.
    args.sleep_on_idle = True
    # Torch attention reads every layer's cache through one table of slots.
    args.disable_hybrid_swa_memory = True

    # The schedulers inherit these.
    for name, setting in _ENVIRONMENT.items():
        os.environ.setdefault(name, setting)
    if args.nnodes == 1 and "lo" in dict(socket.if_nameindex()).values():
        # Gloo otherwise binds to whatever the host name resolves to, if it resolves at all.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def is_old_host() -> bool:
    """Whether this is an SGLang before 1.0, on which the platform does not speculate."""
    return metadata.version("sglang").startswith("0.")


def _refuse_unserved(args: Any) -> None:
    if args.speculative_algorithm and is_old_host():
        raise ValueError(
            f"The portable CPU platform cannot serve --speculative-algorithm "
            f"{args.speculative_algorithm} on an SGLang older than 1.0."
        )
    for name, served in _SERVED.items():
        value = getattr(args, name, None)
        if _is_set(value) and _folded(value) not in map(_folded, served):
            flag = "--" + name.replace("_", "-") + ("" if value is True else f" {value}")
            hint = f" (it serves {', '.join(map(str, served))})" if served else ""
            raise ValueError(f"The portable CPU platform cannot serve {flag}{hint}.")


def _is_set(value: Any) -> bool:
    return bool(value) or isinstance(value, float)


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _model_config(args: Any) -> dict[str, Any]:
    from transformers import PretrainedConfig

    try:
        return PretrainedConfig.get_config_dict(args.model_path, revision=args.revision)[0]
    except (OSError, ValueError):
        return {}  # SGLang has more ways to find a model, and better errors.


def _prefers_float32(config: dict[str, Any]) -> bool:
    """Most CPUs emulate 16-bit arithmetic slowly, but a large model needs the memory more."""
    if "float32" in (config.get("dtype"), config.get("torch_dtype")):
        return True  # SGLang would narrow it to float16.
    sizes = [config.get(key) for key in ("hidden_size", "num_hidden_layers", "vocab_size")]
    if not all(sizes) or any("expert" in key for key in config):
        return False
    hidden, layers, vocab = (int(size or 0) for size in sizes)
    return hidden * (12 * hidden * layers + vocab) <= _SMALL_MODEL

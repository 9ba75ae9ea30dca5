"""Whether GRAMMAR drafts trees or chains, and how wide, for a model and its attention backend.

A backend that ignores the tree mask lets a draft attend to its siblings, which gives wrong text in
silence. A chain needs only the causal mask, so every backend can verify it.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from sglang.srt.arg_groups import model_override_base as flags
from sglang.srt.arg_groups.overrides import declare_resolution
from sglang.srt.configs.hybrid_arch import mambaish_config

from grammar_guard import cpu, limits
from grammar_guard.cpu.flags import ATTENTION as PORTABLE
from grammar_guard.settings import Settings
from grammar_guard.step.widths import Widths

logger = logging.getLogger("grammar_guard")

_SOURCE = "grammar_guard"
_WIDEST = 16
_LINEAR_ATTENTION_DEFAULTS = {"speculative_num_draft_tokens": 4, "max_running_requests": 48}
"""SGLang keeps a state for each node of each request that may run."""
_BYTES_PER_POSITION = {"triton": 9, "flashinfer": 5}
"""These keep an index beside each cell of the mask."""


def propose(server_args: Any) -> None:
    """Runs before SGLang picks its attention backend and checks its flags against the shape."""
    args, model = flags.resolving_view(server_args), flags.model_config_of(server_args)
    is_linear = has_linear_attention(model)
    defaults = (
        _LINEAR_ATTENTION_DEFAULTS if is_linear else {"speculative_num_draft_tokens": _WIDEST}
    )
    unset = {name: value for name, value in defaults.items() if getattr(args, name) is None}
    declare_resolution(server_args, _SOURCE, **unset)
    if args.speculative_eagle_topk is not None:
        return _declare(server_args, args.speculative_eagle_topk > 1 and not is_linear)
    # SGLang's fastest backends are for chains. Trees are not worth giving those up.
    _declare(server_args, has_trees=False)
    default = flags.get_default_attn_backend(server_args, flags.use_mla_backend(server_args), model)
    backends = [backend or default for backend in flags.attention_backends_of(args)]
    if {"fa3", "triton"}.isdisjoint(backends):  # For a tree, they take a slower kernel.
        _declare(server_args, all(honours_trees(server_args, each) for each in backends))


def confirm(server_args: Any) -> None:
    """Runs once the backend and the page size are final."""
    args = flags.resolved_view(server_args)
    unfit = {b for b in flags.attention_backends_of(args) if not honours_trees(server_args, b)}
    if unfit and args.speculative_eagle_topk > 1:
        logger.warning(
            "Grammar Guard: GRAMMAR drafts chains, since the attention backend %s is not known to "
            "verify trees for this model and page size.",
            ", ".join(sorted(map(str, unfit))),
        )
        _declare(server_args, has_trees=False)


def honours_trees(server_args: Any, backend: str) -> bool:
    """By the source of SGLang 1.0.1. Any backend that is not named here gets chains."""
    model = flags.model_config_of(server_args)
    if has_linear_attention(model) or model.attention_chunk_size:
        return False
    is_mla = flags.use_mla_backend(server_args)
    if backend == "flashinfer":
        return not is_mla  # That backend fetches the mask, and drops it.
    if (flags.resolving_view(server_args).page_size or 1) > 1:
        return False
    if backend == PORTABLE:  # SGLang's own backend of this name reads no mask.
        return cpu.platform_class() is not None
    # Triton measures a sliding window by a node's index, and not by its depth.
    return backend in ("triton", "fa3") and not is_mla and not model.sliding_window_size


def has_linear_attention(model: Any) -> bool:
    return mambaish_config(model) is not None or model.attention_arch.name == "SSM"


def graph_bytes_per_row(backends: Iterable[str], model: Any) -> int:
    """Of the attention buffers that each width's CUDA graphs have to themselves."""
    return model.context_len * max(_BYTES_PER_POSITION.get(each, 1) for each in backends)


def widths_of(widest: int, device: str, backends: Iterable[str], model: Any) -> Widths:
    has_graphs, rows = device != "cpu", limits.DRAFT_ROWS
    if has_graphs:
        rows = min(rows, max(limits.DRAFT_GRAPH_BYTES // graph_bytes_per_row(backends, model), 32))
    rows = Settings.from_env().draft_rows or rows
    if has_linear_attention(model):  # Some such backends, as GDP's, lay out state for one width.
        return Widths((widest,), rows)
    return Widths.up_to(widest, rows, has_graphs)


def _declare(server_args: Any, has_trees: bool) -> None:
    """SGLang reserves KV slots for the product of the two."""
    width = flags.resolving_view(server_args).speculative_num_draft_tokens
    topk, steps = (width, 1) if has_trees else (1, width - 1)
    declare_resolution(
        server_args, _SOURCE, speculative_eagle_topk=topk, speculative_num_steps=steps
    )

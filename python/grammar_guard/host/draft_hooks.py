"""Where SGLang takes GRAMMAR for NGRAM, which has one width and waits for every step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups.model_override_base import (
    attention_backends_of,
    model_config_of,
    resolving_view,
)
from sglang.srt.model_executor.cuda_graph_config import Backend
from sglang.srt.runtime_context import (
    attention_backends,
    get_spec,
    max_speculative_num_draft_tokens,
)

from grammar_guard.hooks import hook
from grammar_guard.host import draft_shape, speculation
from grammar_guard.step.widths import Widths

ARE_CHAINS = "grammar_guard_are_chains"
"""The attribute of a verification's input that says that no tree of it branches."""

_GRAPH_MB = 2
"""SGLang's own estimate, for each request of the largest batch that is captured."""
_TOKEN_MB = 1.5
"""The same, for the activations of each token of a step."""


def widths_of(runner: Any) -> Widths:
    widest = max_speculative_num_draft_tokens()
    return draft_shape.widths_of(widest, runner.device, attention_backends(), runner.model_config)


@hook("sglang.srt.arg_groups.memory_hook.reserve_for_graph_mb")
def reserve_for_each_width(original: Callable[..., float], server_args: Any) -> float:
    """SGLang leaves memory for the CUDA graphs of one width."""
    args, reserved = resolving_view(server_args), original(server_args)
    graphs = args.cuda_graph_config.decode
    decodes = graphs.backend != Backend.DISABLED and args.disaggregation_mode != "prefill"
    if not (speculation.is_chosen(args) and decodes):
        return reserved
    model, backends = model_config_of(server_args), attention_backends_of(args)
    widest = args.speculative_num_draft_tokens
    widths = draft_shape.widths_of(widest, args.device, backends, model)
    sizes = sorted({min(size, args.max_running_requests or size) for size in graphs.bs})
    for width in widths.all[1:]:
        requests = widths.batch_sizes(width, sizes)[-1]
        buffers = requests * width * draft_shape.graph_bytes_per_row(backends, model)
        reserved += requests * _GRAPH_MB + buffers / 2**20
    if args.disaggregation_mode == "decode":  # It has counted the widest tree for every request.
        requests = args.max_running_requests or graphs.max_bs
        rows = max(requests * widths.narrowest, widths.most_rows, 2048)
        reserved -= _TOKEN_MB * max(requests * widest - rows, 0)
    rows = min(widths.most_rows, sizes[-1] * widest)
    return reserved + rows * model.vocab_size * 4 / 2**20  # The logits, in float32.


@hook("sglang.srt.arg_groups.model_override_base.is_no_spec_infer_or_topk_one")
def keep_the_backend_for_chains(original: Callable[..., bool], args: Any) -> bool:
    """With pages of several tokens, SGLang gives up its fastest backend even for chains."""
    return original(args) or (speculation.is_chosen(args) and args.speculative_eagle_topk == 1)


@hook("sglang.srt.model_executor.runner.base_cuda_graph_runner.get_batch_sizes_to_capture")
def capture_what_a_width_meets(
    original: Callable[..., Any], model_runner: Any, captured_req_width: int = 1, **kwargs: Any
) -> tuple[list[int], list[int]]:
    """SGLang captures every batch size, although a large batch never has wide trees."""
    captured, compiled = original(model_runner, captured_req_width, **kwargs)
    if speculation.is_chosen(get_spec()):
        captured = widths_of(model_runner).batch_sizes(captured_req_width, captured)
    return captured, [size for size in compiled if size in captured]


@hook("sglang.srt.model_executor.model_runner.ModelRunner._decode_draft_token_counts")
def count_each_width(original: Callable[..., list[int]], runner: Any) -> list[int]:
    """SGLang sizes the graphs' shared logits for the widest trees, which may not have most rows."""
    return list(widths_of(runner).all) if speculation.is_chosen(get_spec()) else original(runner)


@hook("sglang.srt.managers.overlap_utils.decide_needs_cpu_seq_lens")
def ask_only_the_backends(original: Callable[..., bool], *args: Any) -> bool:
    """For NGRAM's attention mask, SGLang waits at every step for the last one's lengths."""
    if not speculation.is_chosen(get_spec()):
        return original(*args)
    with get_spec().override(speculative_algorithm=None):
        return original(*args)


@hook("sglang.srt.speculative.spec_utils.move_accept_tokens_to_target_kvcache")
def leave_chains_in_place(original: Callable[..., None], batch: Any, *args: Any) -> None:
    """NGRAM copies the accepted tokens' KV cache even where it is in its place already."""
    if not getattr(batch.spec_info, ARE_CHAINS, False):
        original(batch, *args)

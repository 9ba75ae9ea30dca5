"""Registers `--speculative-algorithm GRAMMAR`, and supplies or refuses the flags beside it."""

from __future__ import annotations

from typing import Any

from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from grammar_guard import limits
from grammar_guard.host import release

NAME = "GRAMMAR"

_DRAFT_TOKENS = 8
_RUNNING_REQUESTS = 48  # As for SGLang's own algorithms.


class GrammarAlgorithm(CustomSpecAlgo):
    """To the scheduler it is NGRAM: any tree, drafted on the host, with no draft model."""

    def is_ngram(self) -> bool:
        return True

    def has_draft_kv(self) -> bool:
        return False

    def has_draft_model(self) -> bool:
        return False

    def supports_sampling_barrier(self) -> bool:
        """Unlike NGRAM, it keeps the overlap scheduler for batches that hold a constraint."""
        return True

    def build_disagg_draft_input(self, *args: Any, **kwargs: Any) -> Any:
        return SpeculativeAlgorithm.NGRAM.build_disagg_draft_input(*args, **kwargs)

    def handle_server_args(self, args: Any) -> None:
        if obstacle := _obstacle(args):
            raise ValueError(f"--speculative-algorithm {NAME} cannot run {obstacle}.")
        if args.max_running_requests is None:
            args.max_running_requests = _RUNNING_REQUESTS
        if args.speculative_num_draft_tokens is None:
            args.speculative_num_draft_tokens = _DRAFT_TOKENS
        if args.speculative_eagle_topk == 1 or not _verifies_trees(args):
            args.speculative_eagle_topk = 1
            args.speculative_num_steps = args.speculative_num_draft_tokens - 1
        else:  # SGLang reserves KV slots for their product.
            args.speculative_eagle_topk = args.speculative_num_draft_tokens
            args.speculative_num_steps = 1
        args.enable_mixed_chunk = False


def register() -> None:
    SpeculativeAlgorithm.register(NAME, supports_overlap=True, spec_class=GrammarAlgorithm)(_worker)


def _worker(_server_args: Any) -> type:
    from grammar_guard.host.draft_worker import GrammarWorker

    return GrammarWorker


def _obstacle(args: Any) -> str | None:
    if not release.VERIFIES_OUR_DRAFTS:
        return "on an SGLang older than 1.0"
    if args.grammar_backend not in (None, "xgrammar"):
        return f"with --grammar-backend {args.grammar_backend}"
    if args.device not in ("cuda", "cpu", "xpu"):
        return f"on --device {args.device}"
    if args.speculative_draft_model_path is not None:
        return "with --speculative-draft-model-path: it needs no draft model"
    tokens = args.speculative_num_draft_tokens
    if tokens is not None and not 2 <= tokens <= limits.DRAFT_TOKENS:
        return f"with --speculative-num-draft-tokens outside 2 to {limits.DRAFT_TOKENS}"
    from sglang.srt.runtime_context import attn_dp_enabled_of

    return "with DP attention" if attn_dp_enabled_of(args) else None


def _verifies_trees(args: Any) -> bool:
    """With pages of several tokens, the other attention backends can verify only a chain."""
    return (args.page_size or 1) == 1 or args.attention_backend == "flashinfer"

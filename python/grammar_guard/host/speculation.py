"""Registers `--speculative-algorithm GRAMMAR`, and supplies or refuses the flags beside it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from grammar_guard import limits
from grammar_guard.host import release

NAME = "GRAMMAR"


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
        args.enable_mixed_chunk = False


def register() -> None:
    SpeculativeAlgorithm.register(NAME, supports_overlap=True, spec_class=GrammarAlgorithm)(_worker)
    if release.VERIFIES_OUR_DRAFTS:
        from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

        from grammar_guard.host import draft_shape

        register_resolution_hook("handle_model_specific_adjustments")(_before(draft_shape.propose))
        register_resolution_hook("handle_speculative_decoding")(_before(draft_shape.confirm))


def is_chosen(args: Any) -> bool:
    """`args` is any view of the server's flags."""
    return (args.speculative_algorithm or "").upper() == NAME


def _before(ours: Callable[[Any], None]) -> Callable[..., None]:
    from sglang.srt.arg_groups.model_override_base import resolving_view

    def step(server_args: Any, theirs: Callable[[Any], None]) -> None:
        if is_chosen(resolving_view(server_args)):
            ours(server_args)
        theirs(server_args)

    return step


def _worker(_server_args: Any) -> type:
    from grammar_guard.host.draft_worker import GrammarWorker

    return GrammarWorker


def _obstacle(args: Any) -> str | None:
    if not release.VERIFIES_OUR_DRAFTS:
        return "on an SGLang older than 1.0"
    from sglang.srt.runtime_context import attn_dp_enabled_of
    from sglang.srt.utils import is_cpu, is_hip

    if args.grammar_backend not in (None, "xgrammar"):
        return f"with --grammar-backend {args.grammar_backend}"
    if args.device == "xpu" or is_hip() or is_cpu():
        where = "ROCm" if is_hip() else "SGLang's own CPU engine" if is_cpu() else "--device xpu"
        return f"on {where}, where SGLang's verification would make every request greedy"
    if args.device not in ("cuda", "cpu"):
        return f"on --device {args.device}"
    if args.speculative_draft_model_path is not None:
        return "with --speculative-draft-model-path: it needs no draft model"
    if args.speculative_use_rejection_sampling:
        return "with --speculative-use-rejection-sampling: its drafts have no distribution"
    if not 2 <= args.speculative_num_draft_tokens <= limits.DRAFT_TOKENS:
        return f"with --speculative-num-draft-tokens outside 2 to {limits.DRAFT_TOKENS}"
    return "with DP attention" if attn_dp_enabled_of(args) else None

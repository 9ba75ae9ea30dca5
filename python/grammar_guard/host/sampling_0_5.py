"""Where SGLang 0.5.23 builds its masks and verifies drafts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from grammar_guard.hooks import hook
from grammar_guard.host import sampling


@hook("sglang.srt.sampling.sampling_batch_info.SamplingBatchInfo.update_regex_vocab_mask")
def update_regex_vocab_mask(original: Callable[..., None], info: Any) -> None:
    """An exception in one request's fill kills the scheduler, and empty rows go unnoticed."""
    if sampling.is_guarded(info.grammars):
        info.grammar_mask = sampling.decode_mask(info.grammars, info.device)
    else:
        original(info)


@hook("sglang.srt.speculative.spec_utils.build_grammar_vocab_mask")
def build_tree_mask(
    original: Callable[..., Any],
    *,
    reqs: list[Any],
    tree: Any,
    sampling_info: Any,
    device: Any,
    barrier: Callable[[], None] | None,
) -> Any:
    """The tree walk trusts draft ids, catches too little, and can empty a parent's row."""
    grammars = [req.grammar for req in reqs]
    if not sampling.is_guarded(grammars):
        return original(
            reqs=reqs, tree=tree, sampling_info=sampling_info, device=device, barrier=barrier
        )
    if barrier is not None:
        barrier()
    sampling_info.grammar_mask = None  # The prefill's would be applied instead.
    # Here the mask is the last stage before verification.
    mask = sampling.verify_mask(grammars, tree, device, is_last_stage=True)
    # DFlash and DSpark accept one chain for each request, and not through `eagle_sample`.
    if mask.state.scheduler.spec_algorithm.is_dflash_family():
        mask.chains = len(reqs)
    return mask


@hook("sglang.srt.speculative.eagle_utils.eagle_sample")
def eagle_sample(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Only the faults on the accepted path count, and its ids are not checked."""
    tokens, _, accept_index = result = original(*args, **kwargs)
    if sampling.has_faults_to_conclude():
        sampling.conclude_accepted(tokens, accept_index, accept_index >= 0)
    return result

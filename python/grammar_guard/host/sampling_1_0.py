"""Where SGLang 1.0 builds its masks and verifies drafts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sglang.srt.sampling.verify_accept import BlockAccept

from grammar_guard.hooks import hook
from grammar_guard.host import sampling
from grammar_guard.host.sampling import BARRIER, Grammars


@hook("sglang.srt.sampling.grammar_mask.build_grammar_mask")
def build_decode_mask(
    original: Callable[..., Any], grammars: Grammars, *, vocab_size: int, device: Any
) -> Any:
    """An exception in one request's fill kills the scheduler, and empty rows go unnoticed."""
    if sampling.is_guarded(grammars):
        return sampling.decode_mask(grammars, device)
    return original(grammars, vocab_size=vocab_size, device=device)


@hook("sglang.srt.sampling.grammar_mask.build_verify_grammar_mask")
def build_verify_mask(
    original: Callable[..., Any], *, grammars: Grammars, tree: Any, vocab_size: int, device: Any
) -> Any:
    """The tree walk trusts draft ids, catches too little, and can empty a parent's row."""
    if sampling.is_guarded(grammars):
        return sampling.verify_mask(grammars, tree, device)
    return original(grammars=grammars, tree=tree, vocab_size=vocab_size, device=device)


@hook("sglang.srt.sampling.sampling_pipeline.VerifyStep.adjust")
def screen_verify(
    original: Callable[..., Any], step: Any, *args: Any, barrier: Any, **kwargs: Any
) -> Any:
    """Verification has no sampler to screen at, and ranks do not agree on it."""
    # NGRAM's worker passes none, but under GRAMMAR custom logit processors need what it returns.
    barrier = barrier or getattr(step.batch.spec_info, BARRIER, None)
    logits, _ = result = original(step, *args, barrier=barrier, **kwargs)
    if sampling.has_faults_to_conclude():
        sampling.agree_before_verify(logits)
    return result


@hook("sglang.srt.sampling.sampling_pipeline.VerifyStep.commit")
def conclude_verify(original: Callable[..., Any], step: Any, accept: Any, **kwargs: Any) -> Any:
    """Only the faults on the accepted path count, and its ids are not checked."""
    if sampling.has_faults_to_conclude():
        sampling.conclude_accepted(accept.tokens, accept.accept_rows(), accept.accept_mask())
        if isinstance(accept, BlockAccept):
            accept.bonus_tokens.clamp_(0, step.batch.sampling_info.vocab_size - 1)
    return original(step, accept, **kwargs)

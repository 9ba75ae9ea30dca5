"""Everything that differs between the supported releases of SGLang."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from grammar_guard.hooks import Hook

# Detected by a module and not by the version, since vendor builds set their own versions.
_IS_1_0 = find_spec("sglang.srt.sampling.sampling_pipeline") is not None

_MANAGERS = "sglang.srt.managers"
REQ = f"{_MANAGERS}.req.Req" if _IS_1_0 else f"{_MANAGERS}.schedule_batch.Req"
FINISH_REASONS = f"{_MANAGERS}.req_types" if _IS_1_0 else f"{_MANAGERS}.schedule_batch"
HF_LOADERS = "sglang.srt.hf_transformers" if _IS_1_0 else "sglang.srt.utils.hf_transformers_utils"
VERIFIES_OUR_DRAFTS = _IS_1_0
"""Whether NGRAM's worker has the form that GRAMMAR's is derived from."""

CAN_SET_ASIDE = _IS_1_0
"""Whether a request that moves to another list loses the tokens of its steps under way."""

_DECODE = "An exception in one request's fill kills the scheduler, and empty rows go unnoticed."
_TREE = "The tree walk trusts draft ids, catches too little, and can empty a parent's row."
_ACCEPT = "Only the faults on the accepted path count, and its ids are not checked."


def mask_hooks() -> list[Hook]:
    from grammar_guard.host import sampling, waiting

    if _IS_1_0:
        masks = "sglang.srt.sampling.grammar_mask"
        step = "sglang.srt.sampling.sampling_pipeline.VerifyStep"
        return [
            Hook(f"{masks}.build_grammar_mask", sampling.build_decode_mask, _DECODE),
            Hook(f"{masks}.build_verify_grammar_mask", sampling.build_verify_mask, _TREE),
            Hook(
                f"{step}.adjust",
                sampling.screen_verify,
                "Verification has no sampler to screen at, and ranks do not agree on it.",
            ),
            Hook(f"{step}.commit", sampling.conclude_verify, _ACCEPT),
            Hook(
                "sglang.srt.constrained.grammar_manager.GrammarManager._abort",
                waiting.abort,
                "A request in the grammar queue is taken to have no output yet.",
            ),
        ]
    info = "sglang.srt.sampling.sampling_batch_info.SamplingBatchInfo"
    speculative = "sglang.srt.speculative"
    return [
        Hook(f"{info}.update_regex_vocab_mask", _update_regex_vocab_mask, _DECODE),
        Hook(f"{speculative}.spec_utils.build_grammar_vocab_mask", _build_tree_mask, _TREE),
        Hook(f"{speculative}.eagle_utils.eagle_sample", _eagle_sample, _ACCEPT),
    ]


def thinking_openers(reasoner: Any) -> tuple[int | None, int | None]:
    """The token that may start a reply's thinking, and the one that may start more of it."""
    if not _IS_1_0:
        return None, None
    return reasoner.think_start_id, reasoner.think_open_id if _is_ergo(reasoner) else None


def forbids_empty_thinking(reasoner: Any) -> bool:
    return _IS_1_0 and _is_ergo(reasoner)


def _is_ergo(reasoner: Any) -> bool:
    from sglang.srt.constrained.reasoner_grammar_backend import ErgoReasonerGrammarObject

    return isinstance(reasoner, ErgoReasonerGrammarObject)


def checks_own_stops(req: Any) -> bool:
    """False for beam search and diffusion, whose output does not grow token by token."""
    return req.dllm_config is None and not (_IS_1_0 and req.beam_group is not None)


def enqueue(manager: Any, req: Any) -> None:
    """Puts a request in the grammar queue."""
    if _IS_1_0:
        from sglang.srt.managers.scheduler_components.request_list import move

        move([req], manager.grammar_queue)
    else:
        manager.grammar_queue.append(req)


def dequeue(manager: Any, reqs: list[Any]) -> None:
    """From 1.0 on, the scheduler itself moves the requests that it is handed."""
    if reqs and not _IS_1_0:
        gone = set(reqs)
        manager.grammar_queue = [req for req in manager.grammar_queue if req not in gone]


# The hooks of 0.5.23.


def _update_regex_vocab_mask(original: Callable[..., None], info: Any) -> None:
    from grammar_guard.host import sampling

    if sampling.is_guarded(info.grammars):
        info.grammar_mask = sampling.decode_mask(info.grammars, info.device)
    else:
        original(info)


def _build_tree_mask(
    original: Callable[..., Any],
    *,
    reqs: list[Any],
    tree: Any,
    sampling_info: Any,
    device: Any,
    barrier: Callable[[], None] | None,
) -> Any:
    from grammar_guard.host import sampling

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


def _eagle_sample(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    from grammar_guard.host import sampling

    tokens, _, accept_index = result = original(*args, **kwargs)
    if sampling.has_faults_to_conclude():
        sampling.conclude_accepted(tokens, accept_index, accept_index >= 0)
    return result

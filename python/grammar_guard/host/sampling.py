"""One step: mask the logits, screen them, check the sampled ids, and share the faults among ranks.

To *screen* is to find and repair the rows that hold NaN, +inf or nothing finite.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from grammar_guard.errors import GuardError
from grammar_guard.hooks import hook
from grammar_guard.host import release, runtime, waiting
from grammar_guard.host.grammar import RequestGrammar, apply_stock_kernel
from grammar_guard.host.runtime import Runtime
from grammar_guard.step.batch import Batch, BatchMask
from grammar_guard.step.faults import StepFaults, repair_ids

Grammars = list[RequestGrammar | None]

FAULTS = "grammar_guard_faults"
"""The attribute of a step's result, and the key in a pipeline message, that holds its faults."""
_MEASURED = "grammar_guard_measured"
BARRIER = "grammar_guard_barrier"
"""The attribute of a GRAMMAR verification's input that holds SGLang's sampling barrier."""


@dataclass(slots=True)
class StepMask:
    """Stands in for SGLang's `GrammarMask`."""

    state: Runtime
    mask: BatchMask
    is_last_stage: bool = False
    chains: int = 0
    """The number of requests, if each verifies a chain and no later hook sees what is accepted."""

    def apply(self, logits: torch.Tensor) -> None:
        self.state.step.apply(self.mask, logits, apply_stock_kernel)
        if self.is_last_stage:
            agree_before_verify(logits)
        if self.chains:
            # Here, in the forward stream. A chain's row n yields its token n, and the finish check
            # ignores a fault beyond the accepted tokens.
            self.state.step.conclude(self.state.step.status.view(self.chains, -1))  # type: ignore[union-attr]


def is_guarded(grammars: Grammars | None) -> bool:
    return bool(grammars) and runtime.active is not None


def decode_mask(grammars: Grammars, device: Any) -> StepMask:
    state, started = _active(), time.perf_counter()
    mask = state.masks.decode(_guards(grammars), torch.device(device))
    state.metrics.mask_seconds.observe(time.perf_counter() - started)
    return StepMask(state, mask)


def verify_mask(
    grammars: Grammars, tree: Any, device: Any, is_last_stage: bool = False
) -> StepMask:
    first_child, next_sibling, tokens = (
        part.long().contiguous().numpy() for part in tree.resolve()
    )
    state, started = _active(), time.perf_counter()
    guards = _guards(grammars)
    mask = state.masks.verify(guards, tokens, first_child, next_sibling, torch.device(device))
    state.metrics.mask_seconds.observe(time.perf_counter() - started)
    return StepMask(state, mask, is_last_stage)


def has_faults_to_conclude() -> bool:
    """Whether the step under way has been masked, that is, holds a constraint."""
    state = runtime.active
    return state is not None and state.step.status is not None and state.step.by_token is None


@hook("sglang.srt.layers.sampler.Sampler.__call__")
def screen_sampler(
    original: Callable[..., torch.Tensor], sampler: Any, output: Any, *args: Any, **kwargs: Any
) -> torch.Tensor:
    """One row with a NaN or no finite logit makes the sampler raise for the whole batch."""
    if not has_faults_to_conclude():
        return original(sampler, output, *args, **kwargs)
    state = _active()
    # Again, since biases and custom processors come after the mask.
    state.step.screen(output.next_token_logits)
    ids = original(sampler, output, *args, **kwargs)
    repair_ids(ids, state.vocab.size, state.step.status)  # The penalties index by them next.
    return ids


@hook("sglang.srt.model_executor.model_runner.ModelRunner.sample")
def conclude_decode(original: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> Any:
    """Under overlap a bad id reaches the embedding before the scheduler has seen it."""
    ids = original(*args, **kwargs)
    state = runtime.active
    if state is None:
        return ids
    status = state.step.status
    if status is not None and has_faults_to_conclude():
        repair_ids(ids, state.vocab.size, status)  # A fused path goes round the sampler.
        state.ranks.highest_on_device(status)
    elif ids.is_cpu and not all(0 <= token < state.vocab.size for token in ids.tolist()):
        # An unconstrained batch is checked here only on the CPU, where that needs no device sync.
        status = torch.zeros(len(ids), dtype=torch.int32)
        repair_ids(ids, state.vocab.size, status)
    else:
        return ids
    rows = None if state.step.measures is None else torch.arange(len(ids), device=ids.device)
    state.step.conclude(
        status[:, None], None if rows is None else state.step.measure(rows[:, None], ids)
    )
    return ids


def conclude_accepted(tokens: torch.Tensor, rows: torch.Tensor, accepted: torch.Tensor) -> None:
    """`tokens` has an id for each logits row, and `rows` is each request's path among those."""
    state = _active()
    repair_ids(tokens, state.vocab.size, state.step.status)
    by_token = state.step.status[rows.long()] * accepted  # type: ignore[index]
    state.ranks.highest_on_device(by_token)
    state.step.conclude(by_token, state.step.measure(rows.long(), tokens))


@hook(f"{release.SCHEDULER}.run_batch")
def run_batch(
    original: Callable[..., Any],
    scheduler: Any,
    batch: Any,
    pp_proxy_tensors: Any = None,
    **kwargs: Any,
) -> Any:
    """A step's result has no place for the faults of its rows."""
    state = runtime.active
    if state is None:
        return original(scheduler, batch, pp_proxy_tensors, **kwargs)
    if pp_proxy_tensors is not None:
        for index, error in pp_proxy_tensors.tensors.pop(FAULTS, ()):
            if isinstance(grammar := batch.reqs[index].grammar, RequestGrammar):
                grammar.guard.fail(error)
    waiting.begin_step(state, batch)
    # It stays current after the return, since 0.5.23 samples only then under overlap.
    state.step = step = StepFaults()
    result = original(scheduler, batch, pp_proxy_tensors, **kwargs)
    setattr(result, FAULTS, step)
    if scheduler.is_generation and (sent := result.pp_hidden_states_proxy_tensors) is not None:
        # Only the last pipeline stage samples, so only it can end a request on every stage.
        guards = enumerate(_guards([req.grammar for req in batch.reqs]))
        if failed := [(i, GuardError(*g.error.args)) for i, g in guards if g and g.error]:
            result.pp_hidden_states_proxy_tensors = type(sent)(sent.tensors | {FAULTS: failed})
    return result


@hook("sglang.srt.managers.scheduler_pp_mixin.SchedulerPPMixin._pp_prepare_tensor_dict")
def send_faults(original: Callable[..., Any], scheduler: Any, result: Any, batch: Any) -> Any:
    """Only tokens travel from the last pipeline stage to the others."""
    tensors = original(scheduler, result, batch)
    step = getattr(result, FAULTS, None)
    if step is not None and step.by_token is not None:
        tensors[FAULTS] = step.by_token.contiguous()
        if step.measured is not None:
            tensors[_MEASURED] = step.measured
    return tensors


@hook("sglang.srt.managers.scheduler_pp_mixin.SchedulerPPMixin._pp_prep_batch_result")
def receive_faults(
    original: Callable[..., Any], scheduler: Any, batch: Any, mb_metadata: Any, pp_outputs: Any
) -> Any:
    """The other stages do not read the faults that the last one sends."""
    result = original(scheduler, batch, mb_metadata, pp_outputs)
    if (by_token := pp_outputs.tensors.get(FAULTS)) is not None:
        setattr(result, FAULTS, step := StepFaults())
        step.conclude(by_token, pp_outputs.tensors.get(_MEASURED))
    return result


def agree_before_verify(logits: torch.Tensor) -> None:
    state = _active()
    state.step.screen(logits)
    if state.ranks.shares_batch:
        # Greedy verification is not synchronised, and ranks that accept different lengths hang.
        state.ranks.highest_on_device(state.step.status)
        state.step.force_faulty_rows(logits)


def _guards(grammars: Grammars) -> Batch:
    return [None if g is None or g.finished else g.guard for g in grammars]


def _active() -> Runtime:
    assert runtime.active is not None
    return runtime.active

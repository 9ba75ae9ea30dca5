"""Lets a request with a costly mask wait outside the batch, so that the others go on.

A step skips such a request, and says so to every rank among its faults. The request then loses that
step's token and is retracted, with its KV cache left in the prefix cache. It waits in the grammar
queue, where each step spends a bounded amount of work on it, and comes back through a prefill of
its last token. A long beginning, and a new constraint's first mask, are prepared there too.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from sglang.srt.runtime_context import get_serving

from grammar_guard import limits
from grammar_guard.host import release
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.host.runtime import Runtime


def is_possible(state: Runtime) -> bool:
    """Whether a retracted request can come back cheaply, and by way of the grammar queue."""
    if not (release.CAN_SET_ASIDE and state.is_one_stage and state.settings.step_work):
        return False
    scheduler, cache = state.scheduler, state.scheduler.tree_cache
    keeps_kv = cache.supports_prefix_sharing() and not cache.supports_mamba()
    is_usual = scheduler.disaggregation_mode.value == "null" and not scheduler.enable_hisparse
    return keeps_kv and is_usual and not get_serving().strip_thinking_cache


def may_wait(state: Runtime, req: Any) -> bool:
    """False for a request that a retraction would cost its output, or a whole new prefill."""
    return (
        state.bounds_steps
        and req.session is None
        and req.input_embeds is None
        and req.beam_group is None
        and not (req.return_hidden_states or req.return_routed_experts)
        and not req.skip_radix_cache_insert
    )


def begin_step(state: Runtime, batch: Any) -> None:
    """Only a decode step skips requests, so one that comes back gets at least one token."""
    state.launched = batch
    is_bounded = state.bounds_steps and batch.forward_mode.is_decode() and len(batch.reqs) > 1
    state.masks.step_work = state.settings.step_work if is_bounded else 0
    if batch.forward_mode.is_extend():  # A pause may have moved a request on before its time.
        for req in batch.reqs:
            finish_preparing(state, req)


def set_aside(state: Runtime, reqs: list[Any], process_result: Callable[[], Any]) -> Any:
    """Processes a step's result without these requests, and retracts them."""
    from sglang.srt.mem_cache.common import release_kv_cache

    scheduler = state.scheduler
    reqs = [req for req in reqs if scheduler.still_in_batch(req) and not req.finished()]
    for req in reqs:
        release.enqueue(scheduler.grammar_manager, req)  # SGLang now drops its steps' tokens.
    result = process_result()
    for req in reqs:
        req.finished_len = len(req.output_ids) - 1  # How much of its KV cache is kept.
        release_kv_cache(req, scheduler.tree_cache, checkpoint=True)
        req.finished_len = None
        req.logprob_start_len = -1  # It has its prompt's logprobs, and need not run that again.
        scheduler.request_retirer.retract(req, evict_for_req_count=0, offload_kv=False)
        req.grammar.take_back(len(req.output_ids))
    for batch in (scheduler.running_batch, state.launched):
        if not set(reqs).isdisjoint(batch.reqs):
            batch.filter_batch(reqs_to_exclude=reqs)
            batch.batch_is_full = False
    if state.reports:
        state.metrics.waits.inc(len(reqs))
    return result


def due(state: Runtime, queue: Sequence[Any]) -> list[Any]:
    """The queued requests that have their grammar, and may be prepared in this step.

    SGLang prefills whenever it can. So retracted ones are passed over until the others have
    decoded again, and until no step under way holds them.
    """
    reqs = [req for req in queue if isinstance(req.grammar, RequestGrammar)]
    if not state.bounds_steps:
        return reqs
    last, running = state.scheduler.last_batch, state.scheduler.running_batch
    decode_is_next = last is not None and last.forward_mode.is_extend() and bool(running.reqs)
    return [r for r in reqs if not (r.output_ids and (decode_is_next or r.inflight_steps))]


def prepare(state: Runtime, reqs: Sequence[Any]) -> set[int]:
    """Spends one step's work on them. Returns the indices of those that are ready on this rank."""
    guards, store = [req.grammar.guard for req in reqs], state.compiler.engines.store
    # What cannot be split may overdraw, and later steps then do less.
    allowance = state.settings.step_work or sys.maxsize
    left = min(state.overdraft + allowance, allowance)
    for guard in sorted(guards, key=lambda guard: guard.waited_work):
        if not guard.is_ready and (left > 0 or guard.waited_work == 0):
            left -= guard.prepare(store, max(left, limits.FIRST_SLICE_WORK))
    state.overdraft = min(left, 0)
    return {index for index, guard in enumerate(guards) if guard.is_ready}


def finish_preparing(state: Runtime, req: Any) -> None:
    """For a request that goes on although this rank is not ready, as on a later pipeline stage."""
    if isinstance(req.grammar, RequestGrammar):
        while not req.grammar.guard.is_ready:
            req.grammar.guard.prepare(state.compiler.engines.store)

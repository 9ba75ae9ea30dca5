"""An SGLang plugin that injects the fault named in a request's id.

The id is `fault/<kind>/<after>/<rank>/<unique>`. The fault strikes once the request has `after`
tokens, on that rank or on `all`.
"""

import dataclasses
import json
import os
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np

from grammar_guard.hooks import Hook, apply
from grammar_guard_kernel.cpu import CpuKernel
from grammar_guard_kernel.library import function

here = SimpleNamespace(reqs=[], rank=0, lengths={})
victims = set()
"""A pipeline stage accepts a batch's tokens after it has launched another batch."""


def fault_of(req, length):
    if not req.rid.startswith("fault/"):
        return None
    _, kind, after, rank, _ = req.rid.split("/")
    return kind if length >= int(after) and rank in ("all", str(here.rank)) else None


def due():
    for index, req in enumerate(here.reqs):
        if kind := fault_of(req, len(req.output_ids)):
            yield index, kind


def spoil_logits(logits):
    width = len(logits) // max(len(here.reqs), 1)
    for index, kind in due():
        rows = logits[index * width : (index + 1) * width]
        if kind == "nan":
            rows.fill_(float("nan"))
        elif kind == "partial-nan":
            rows[:, 77_777] = float("nan")
        elif kind == "inf":
            rows[:, 77_777] = float("inf")
        elif kind == "empty":
            rows.fill_(float("-inf"))


def spoil_ids(ids):
    width = len(ids) // max(len(here.reqs), 1)
    for index, kind in due():
        bad = {"negative-id": -1, "huge-id": 1_000_000, "illegal-id": 128_255}.get(kind)
        if bad is not None:
            ids[index * width : (index + 1) * width] = bad


def lose_matchers(kind, is_called=lambda guard: True):
    """Closes native matchers behind their requests' backs, so that the next native call fails."""
    for req in here.reqs if kind == "fill" else victims:
        guard = getattr(req.grammar, "guard", None)
        if guard and fault_of(req, len(req.output_ids)) == kind and is_called(guard):
            function("matcher_close")(guard.matcher.store.object, guard.matcher.handle)


def on_mask_batch(original, pool, *args):
    pool._store.flush()
    lose_matchers("fill")
    return original(pool, *args)


def on_flush(original, store):
    if store.queue:
        lose_matchers("accept", lambda guard: guard.handle in store.queue[::2])
    original(store)


def on_answer(original, matcher, *args):
    lose_matchers("answer", lambda guard: guard.matcher is matcher)
    return original(matcher, *args)


def on_scheduler(original, scheduler):
    here.rank = scheduler.world_group.rank_in_group
    os.environ["FAULT_RANK"] = str(here.rank)
    if here.rank == 1:
        os.environ.update(json.loads(os.environ.get("FAULT_ENV_OF_RANK_1", "{}")))
        if os.environ.get("FAULT_KERNEL"):
            CpuKernel.mask_and_screen = lambda self, logits, *_: self.screen(logits, None)
    return original(scheduler)


def on_run_batch(original, scheduler, batch, *args, **kwargs):
    here.reqs = list(batch.reqs)
    victims.update(req for req in batch.reqs if req.rid.startswith("fault/"))
    return original(scheduler, batch, *args, **kwargs)


def on_sample(original, runner, output, *args, **kwargs):
    spoil_logits(output.next_token_logits)
    return original(runner, output, *args, **kwargs)


def on_sampler(original, *args, **kwargs):
    ids = original(*args, **kwargs)
    spoil_ids(ids)
    return ids


def on_adjust(original, step, output, **kwargs):
    spoil_logits(output.next_token_logits)
    return original(step, output, **kwargs)


def on_accept(original, *args, **kwargs):
    accept = original(*args, **kwargs)
    spoil_ids(accept.tokens)
    return accept


def on_bind(original, state, req, pending, entry):
    if fault_of(req, 0) == "matcher" and entry.prepared is not None:
        broken = SimpleNamespace(matcher=lambda: 1 / 0)
        entry = dataclasses.replace(
            entry, prepared=dataclasses.replace(entry.prepared, compiled=broken)
        )
    original(state, req, pending, entry)


def on_verify_mask(original, builder, batch, tokens, *args):
    mask = original(builder, batch, tokens, *args)
    width = tokens.shape[1]
    for index, kind in due():
        if kind == "root-mask":  # Every node gets the root's row.
            mine = mask.numbers[index * width : (index + 1) * width]
            mine[:] = int(mine[0])
    return mask


def on_retract(original, req):
    """The CPU platform serves no `input_embeds`, so the request has them only for this call."""
    req.input_embeds = [] if fault_of(req, 0) == "embeds" else None
    original(req)
    req.input_embeds = None


def on_diffusion_check(original, host_check, scheduler, req):
    """The CPU platform serves no diffusion model, so the scheduler has one only for this call."""
    scheduler.dllm_config = object() if fault_of(req, 0) == "diffusion" else None
    try:
        return original(host_check, scheduler, req)
    finally:
        scheduler.dllm_config = None


def on_costs(_original, costs, requests, deviates):
    """So that no test depends on the machine's load."""
    widths = np.array(costs._widths[: len(deviates)])
    return (1 + requests * (widths - 1) / 250) * 1.085


def on_widening(_original, _chooser, best, _bucket):
    """So that no test depends on the batches of those before it."""
    return best


def register():
    if "sglang.srt.managers.scheduler" not in sys.modules:
        return
    from grammar_guard.host.release import REQ

    if os.environ.get("FAULT_NEW_RELEASE"):
        from sglang.srt.managers.req import Req

        tested = Req._check_token_based_finish
        Req._check_token_based_finish = lambda req, tokens, new=None: tested(req, tokens)

    srt = "sglang.srt"
    hooks = {
        f"{REQ}.reset_for_retract": on_retract,
        "grammar_guard.host.admission.refuse_under_diffusion": on_diffusion_check,
        f"{srt}.managers.scheduler.Scheduler.init_grammar_manager": on_scheduler,
        f"{srt}.managers.scheduler.Scheduler.run_batch": on_run_batch,
        f"{srt}.model_executor.model_runner.ModelRunner.sample": on_sample,
        f"{srt}.layers.sampler.Sampler.forward": on_sampler,
        "grammar_guard.host.admission._bind": on_bind,
        "grammar_guard.step.batch.MaskBuilder.verify": on_verify_mask,
        "grammar_guard.step.costs.Costs.estimate": on_costs,
        "grammar_guard.step.widths.Chooser._widen_by_one": on_widening,
        "grammar_guard_kernel.matcher.Pool.mask_batch": on_mask_batch,
        "grammar_guard_kernel.matcher.Store.flush": on_flush,
        "grammar_guard_kernel.matcher.Matcher.answer": on_answer,
    }
    if find_spec(f"{srt}.sampling.sampling_pipeline"):
        hooks[f"{srt}.sampling.sampling_pipeline.VerifyStep.adjust"] = on_adjust
        hooks[f"{srt}.speculative.eagle_worker_common.accept_draft_tree"] = on_accept
    apply(Hook(target, wrapper, "a test") for target, wrapper in hooks.items())

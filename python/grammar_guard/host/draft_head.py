"""`GRAMMAR_GUARD_CORRECT_DRAFTS`: the grammar corrects a draft head's tokens before verification.

The head's own KV cache needs no repair, since it is extended again from the accepted tokens.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from grammar_guard.hooks import hook
from grammar_guard.host import runtime
from grammar_guard.host.grammar import guard_of
from grammar_guard.step.drafts import Running


@hook("sglang.srt.speculative.eagle_worker_common.build_eagle_verify_input")
def correct_drafts(
    original: Callable[..., Any], batch: Any, *args: Any, target_worker: Any, **kwargs: Any
) -> Any:
    """A draft head knows nothing of the grammar, so it drafts tokens that the mask then removes."""
    verify, state = original(batch, *args, target_worker=target_worker, **kwargs), runtime.active
    # A pipeline drafts before its matchers have the last tokens.
    if state is None or not (state.settings.correct_drafts and state.is_one_stage):
        return verify
    rows = [row for row, req in enumerate(batch.reqs) if guard_of(req) is not None]
    if not rows or batch.spec_algorithm.is_uno():
        return verify
    if target_worker.sampling_barrier is not None:
        target_worker.sampling_barrier()  # Gives the last step's tokens to the matchers.

    tokens = verify.draft_token.view(len(batch.reqs), -1)
    trees = np.zeros((4, len(rows), tokens.shape[1]), np.int64)
    if state.ranks.leads:  # For all, since caches differ between ranks.
        parts = torch.stack([tokens, verify.retrieve_next_token, verify.retrieve_next_sibling])
        trees[:3] = parts.cpu().numpy()[:, rows]
        started, before = time.perf_counter(), trees[0].copy()
        state.drafts().correct([_running(batch.reqs[row]) for row in rows], trees)
        state.metrics.drafts_corrected.inc(np.count_nonzero(trees[0] != before))
        state.metrics.draft_seconds.observe(time.perf_counter() - started)
    state.ranks.broadcast(torch.from_numpy(trees))

    among_rows, nodes = trees[3].nonzero()
    reviewed = np.stack([np.array(rows)[among_rows], nodes, trees[0, among_rows, nodes]])
    replace(tokens, verify.draft_probs, *torch.from_numpy(reviewed).to(tokens.device))
    return verify


def replace(
    tokens: torch.Tensor,
    probs: torch.Tensor | None,
    rows: torch.Tensor,
    nodes: torch.Tensor,
    chosen: torch.Tensor,
) -> None:
    """Puts the chosen token in each reviewed node, also where that is the head's own.

    Rejection sampling needs the distribution that each draft came from, which `probs` holds for a
    chain. A reviewed draft is declared certain, which is right however it was chosen. To do that
    only for the drafts that changed would bias the output, as the change depends on the draft.
    """
    tokens[rows, nodes] = chosen.to(tokens.dtype)
    if probs is not None:
        probs[rows, nodes - 1] = 0
        probs[rows, nodes - 1, chosen] = 1


def _running(req: Any) -> Running:
    guard = guard_of(req)
    assert guard is not None
    return Running(req, req.origin_input_ids_unpadded, guard.tokens, [], guard)

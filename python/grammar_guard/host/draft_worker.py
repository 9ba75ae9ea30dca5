"""The worker of `--speculative-algorithm GRAMMAR`: our drafts, and NGRAM's verification."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sglang.srt.model_executor.model_runner_components.attention_backend_setup import (
    build_attention_backends,
)
from sglang.srt.runtime_context import get_spec
from sglang.srt.speculative import ngram_worker
from sglang.srt.speculative.base_spec_worker import BaseSpecWorker

from grammar_guard.host import runtime
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.host.sampling import BARRIER
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.settings import Settings
from grammar_guard.step.drafts import Drafts, Running, Trees, Widths


class _Verifier(ngram_worker.NGRAMWorker):
    """Verifies given trees of one width. It has no corpus, which would be shared by requests."""

    def __init__(self, target_worker: Any, width: int) -> None:
        BaseSpecWorker.__init__(self)
        self._target_worker = target_worker
        self.model_runner = target_worker.model_runner
        self.device = self.model_runner.device
        self.draft_token_num = self.speculative_num_draft_tokens = width
        self.topk = get_spec().speculative_eagle_topk
        self.speculative_num_steps = get_spec().speculative_num_steps
        self.trees: Trees

    def insert_prompt_tails(self, batch: Any) -> None:
        pass

    def clear_cache_pool(self) -> None:
        pass

    def _update_ngram_corpus(self, batch: Any) -> None:
        self._prev_decode_rids: set[str] = set()  # NGRAM would take them out of its corpus next.

    def _prepare_draft_tokens(self, batch: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.trees.tokens.ravel(), self.trees.ancestry().ravel()

    def _prepare_for_speculative_decoding(self, batch: Any) -> None:
        super()._prepare_for_speculative_decoding(batch)
        if batch.forward_mode.is_target_verify():
            verify = batch.spec_info
            setattr(verify, BARRIER, self.target_worker.sampling_barrier)
            if not ngram_worker._is_cpu:  # SGLang's own CPU backend takes the trees alone.
                verify.custom_mask = _with_prefixes(verify.custom_mask, batch, self.draft_token_num)


class GrammarWorker(_Verifier):
    """Drafts, and hands the trees to the verifier of their width."""

    def __init__(self, server_args: Any, gpu_id: int, nccl_port: int, target_worker: Any) -> None:
        super().__init__(target_worker, get_spec().speculative_num_draft_tokens)
        # NGRAM adds the prefixes to the attention mask with several launches for each request.
        ngram_worker.USE_FULL_MASK = False
        self._drafts: Drafts | None = None
        self._verifiers: dict[int, _Verifier] = {}
        self._model_parts: dict[int, dict[str, Any]] = {}

    def init_cuda_graphs(self) -> None:
        """Attention backends and CUDA graphs are made for one width, so each gets its own."""
        runner, rows = self.model_runner, Settings.from_env().draft_rows
        self._widths = Widths(self.draft_token_num, self.max_batch_size, self.device, rows)
        for width in self._widths.all:
            verifier = self._verifiers[width] = _Verifier(self.target_worker, width)
            verifier.alloc_memory_pool()
            verifier.init_attention_backends()
            parts = self._model_parts[width] = {}
            if width < self.draft_token_num:
                with self._narrowed(width):
                    backend = build_attention_backends(model_runner=runner).attn_backend
                    parts["attn_backend"] = backend
                    if (graphs := runner.decode_cuda_graph_runner) is not None:
                        graphs = type(graphs)(runner, attn_backend=backend)
                        parts["decode_cuda_graph_runner"] = graphs

    def clear_cache_pool(self) -> None:
        self._drafts = None

    def forward_batch_generation(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not batch.forward_mode.is_decode():
            return super().forward_batch_generation(batch, *args, **kwargs)
        trees = self._draft(batch)
        width = self._widths.holding(trees.largest())
        verifier = self._verifiers[width]
        verifier.trees = trees.padded(width)
        with self._narrowed(width):
            result = verifier.forward_batch_generation(batch, *args, **kwargs)
        # What the next step reads has one width, whatever this step's was.
        following = result.next_draft_input
        accepted = following.accept_tokens.view(-1, width)
        padding = (0, self.draft_token_num - width)
        following.accept_tokens = torch.nn.functional.pad(accepted, padding).flatten()
        following.draft_token_num = self.draft_token_num
        return result

    def on_verify_complete_cpu(self, accepted: list[int], batch_size: int = 0) -> None:
        if runtime.active is not None:
            runtime.active.metrics.drafts_accepted.inc(sum(accepted))

    def _draft(self, batch: Any) -> Trees:
        running, state = self._running(batch), runtime.active
        trees = Trees.of_roots(running, self._widths.for_batch(len(running)))
        if state is None or trees.tokens.shape[1] == 1:
            return trees
        # One rank drafts for all, so that a local cache or failure cannot make ranks diverge.
        if state.ranks.leads:
            started = time.perf_counter()
            self._drafts = self._drafts or Drafts(state.compiler.engines.store, self.topk == 1)
            state.metrics.drafts.inc(self._drafts.grow(trees, running))
            state.metrics.draft_seconds.observe(time.perf_counter() - started)
        state.ranks.broadcast(torch.from_numpy(trees.nodes))
        return trees

    def _running(self, batch: Any) -> list[Running]:
        """Under overlap, this waits for the last step's tokens, which no request holds yet."""
        if (barrier := self.target_worker.sampling_barrier) is not None:
            barrier()  # Gives them to the matchers.
        pending: list[list[int]] = [[] for _ in batch.reqs]
        if any(req.inflight_steps > 1 for req in batch.reqs):
            tokens = batch.spec_info.accept_tokens.view(len(pending), -1).tolist()
            for index, count in enumerate(batch.spec_info.accept_lens.tolist()):
                if batch.reqs[index].inflight_steps > 1:  # This step is counted too.
                    pending[index] = tokens[index][:count]
        return [
            Running(req, req.origin_input_ids_unpadded, req.output_ids, last, _guard_of(req))
            for req, last in zip(batch.reqs, pending, strict=True)
        ]

    @contextlib.contextmanager
    def _narrowed(self, width: int) -> Iterator[None]:
        steps = width - 1 if self.topk == 1 else 1
        with (
            get_spec().override(speculative_num_draft_tokens=width, speculative_num_steps=steps),
            _replaced(self.model_runner, self._model_parts[width]),
        ):
            yield


def _guard_of(req: Any) -> GuardedMatcher | None:
    return req.grammar.guard if isinstance(req.grammar, RequestGrammar) else None


@contextlib.contextmanager
def _replaced(owner: Any, attributes: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        vars(owner).update(before)


def _with_prefixes(ancestry: torch.Tensor, batch: Any, width: int) -> torch.Tensor:
    """The attention mask: a row for each node, of its request's prefix and then its ancestry."""
    ends = (batch.seq_lens + width).repeat_interleave(width).cumsum(0)
    places = ends[:, None] + torch.arange(-width, 0, device=ends.device)
    mask = ancestry.new_ones(width * int(batch.seq_lens_cpu.sum()) + len(ancestry))
    return mask.index_copy_(0, places.flatten(), ancestry)

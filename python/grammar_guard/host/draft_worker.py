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

from grammar_guard import limits
from grammar_guard.host import draft_hooks, runtime
from grammar_guard.host.grammar import guard_of
from grammar_guard.host.sampling import BARRIER
from grammar_guard.step.drafts import Running, Trees
from grammar_guard.step.widths import Chooser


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
        self.roots: torch.Tensor | None = None
        """If set, these are the trees' first tokens, which the host does not know yet."""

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
            setattr(verify, draft_hooks.ARE_CHAINS, self.trees.are_chains())
            verify.custom_mask = _with_prefixes(verify.custom_mask, batch, self.draft_token_num)
            if self.roots is not None:
                verify.draft_token[:: self.draft_token_num] = self.roots


class GrammarWorker(_Verifier):
    """Drafts, and hands the trees to the verifier of their width."""

    def __init__(self, server_args: Any, gpu_id: int, nccl_port: int, target_worker: Any) -> None:
        super().__init__(target_worker, get_spec().speculative_num_draft_tokens)
        # NGRAM adds the prefixes to the attention mask with several launches for each request.
        ngram_worker.USE_FULL_MASK = False
        self._rest = 0
        """The coming steps that draft nothing. Every rank counts them."""
        self._verifiers: dict[int, _Verifier] = {}
        self._model_parts: dict[int, dict[str, Any]] = {}

    def init_cuda_graphs(self) -> None:
        """Attention backends and CUDA graphs are made for one width, so each gets its own."""
        runner = self.model_runner
        self._widths = draft_hooks.widths_of(runner)
        self._chooser = Chooser(self._widths, on_gpu=self.device != "cpu")
        for width in self._widths.all:
            verifier = self._verifiers[width] = _Verifier(self.target_worker, width)
            verifier.alloc_memory_pool()
            verifier.init_attention_backends()
            parts = self._model_parts[width] = {}
            if width < self.draft_token_num:
                with self._narrowed(width):
                    backend = build_attention_backends(model_runner=runner).attn_backend
                    runner.runner_ids.bind_and_verify_backends([backend])
                    parts["attn_backend"] = backend
                    if (graphs := runner.decode_cuda_graph_runner) is not None:
                        graphs = type(graphs)(runner, attn_backend=backend)
                        parts["decode_cuda_graph_runner"] = graphs

    def forward_batch_generation(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not batch.forward_mode.is_decode():
            return super().forward_batch_generation(batch, *args, **kwargs)
        is_resting = self._rest > 0 or self._widths.for_batch(len(batch.reqs)) == (1,)
        trees = self._undrafted(batch) if is_resting else self._drafted(batch)
        width = trees.tokens.shape[1]
        verifier = self._verifiers[width]
        verifier.trees = trees
        verifier.roots = _roots_on_device(batch, trees) if is_resting else None
        with self._narrowed(width):
            _fetch_lengths_past_graphs(batch, self.model_runner.decode_cuda_graph_runner)
            result = verifier.forward_batch_generation(batch, *args, **kwargs)
        # What the next step reads has one width, whatever this step's was.
        following = result.next_draft_input
        accepted = following.accept_tokens.view(-1, width)
        padding = (0, self.draft_token_num - width)
        following.accept_tokens = torch.nn.functional.pad(accepted, padding).flatten()
        following.draft_token_num = self.draft_token_num
        return result

    def insert_prompt_tails(self, batch: Any) -> None:
        """SGLang calls it for a prefill, also for one that another server has run."""
        self._chooser.interrupt()
        if any(req.grammar is not None for req in batch.reqs):
            self._rest = 0

    def on_verify_complete_cpu(self, accepted: list[int], batch_size: int = 0) -> None:
        if runtime.active is not None:
            runtime.active.metrics.drafts_accepted.inc(sum(accepted))

    def _undrafted(self, batch: Any) -> Trees:
        """It does not wait for the last step."""
        if self._rest > 0:
            self._rest -= 1
        else:  # The batch is too large for any draft.
            self._chooser.interrupt()
        return Trees.of_roots([_running(req, []) for req in batch.reqs], 1)

    def _drafted(self, batch: Any) -> Trees:
        if (barrier := self.target_worker.sampling_barrier) is not None:
            barrier()  # Gives the last step's tokens to the matchers.
        running = list(map(_running, batch.reqs, _pending_tokens(batch)))
        widths, state = self._widths.for_batch(len(running)), runtime.active
        trees = Trees.of_roots(running, widths[-1])
        if state is None:
            return trees.padded(widths[0])
        # One rank drafts and chooses for all, since caches and clocks differ between ranks.
        width = rest = 0
        if state.ranks.leads:
            started = time.perf_counter()
            chances = state.drafts().grow(trees, running, as_chains=self.topk == 1)
            _, width, rest = self._chooser.choose(chances, started)
            state.metrics.drafts.inc(np.count_nonzero(trees.parents[:, :width] >= 0))
            state.metrics.draft_seconds.observe(time.perf_counter() - started)
        message = np.append((width, rest), trees.nodes)
        state.ranks.broadcast(torch.from_numpy(message))
        width, self._rest = message[:2].tolist()
        return Trees(message[2:].reshape(trees.nodes.shape)).padded(width)

    @contextlib.contextmanager
    def _narrowed(self, width: int) -> Iterator[None]:
        steps = width - 1 if self.topk == 1 else 1
        with (
            get_spec().override(speculative_num_draft_tokens=width, speculative_num_steps=steps),
            _replaced(self.model_runner, self._model_parts[width]),
        ):
            yield


def _running(req: Any, pending: list[int]) -> Running:
    return Running(req, req.origin_input_ids_unpadded, req.output_ids, pending, guard_of(req))


def _are_pending(batch: Any) -> list[bool]:
    """Under overlap, a request may not hold the last step's tokens yet. This step counts too."""
    return [req.inflight_steps > 1 for req in batch.reqs]


def _pending_tokens(batch: Any) -> list[list[int]]:
    """It waits for the device."""
    if not any(are_pending := _are_pending(batch)):
        return [[] for _ in batch.reqs]
    tokens = batch.spec_info.accept_tokens.view(len(are_pending), -1).tolist()
    rows = zip(tokens, batch.spec_info.accept_lens.tolist(), are_pending, strict=True)
    return [row[: count * is_pending] for row, count, is_pending in rows]


def _fetch_lengths_past_graphs(batch: Any, graphs: Any) -> None:
    """Outside a graph, a backend that lacks the lengths plans for the longest context."""
    if batch.seq_lens_cpu is None and graphs is not None and len(batch.reqs) > graphs.max_bs:
        batch.seq_lens_cpu = batch.seq_lens.cpu()
        batch.seq_lens_sum = int(batch.seq_lens_cpu.sum())


def _roots_on_device(batch: Any, trees: Trees) -> torch.Tensor | None:
    if not any(_are_pending(batch)):
        return None
    counts = batch.spec_info.accept_lens.long()
    tokens = batch.spec_info.accept_tokens.view(len(counts), -1)
    last = tokens.gather(1, (counts[:, None] - 1).clamp(min=0))[:, 0]
    # A request that has just come from a prefill server has a count of 0.
    known = torch.from_numpy(trees.tokens[:, 0].copy()).to(last.device, non_blocking=True)
    return torch.where(counts > 0, last, known)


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
    if batch.seq_lens_cpu is not None:
        prefixes = int(batch.seq_lens_cpu.sum())
    else:  # The lengths are on the device alone. A mask may be longer than it needs to be.
        most = batch.req_to_token_pool.row_width - width
        prefixes = sum(min(req.seqlen + limits.DRAFT_TOKENS, most) for req in batch.reqs)
    mask = ancestry.new_ones(width * prefixes + len(ancestry))
    return mask.index_copy_(0, places.flatten(), ancestry)

"""Torch attention that batches requests and honours draft trees.

Every kind of forward pass has one shape here: a request's queries see all of its prefix, and those
slots of a short tail that a mask allows. The tail is one token in decoding, a causal run in
prefill, a tree in verification, and parallel branches while drafting.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from torch.nn.functional import scaled_dot_product_attention

from grammar_guard import limits

_SHORT_PREFIX = 127
"""Prefixes up to this length share a group. Longer ones go by powers of two, to bound padding."""


@dataclass(frozen=True)
class Group:
    """G requests that have Q queries each, and at most L keys."""

    queries: torch.Tensor  # [G, Q] rows of the batch
    slots: torch.Tensor  # [G, L]
    visible: torch.Tensor  # [G, Q, L]

    def mask(self, window: int | None) -> torch.Tensor:
        if window is None or window < 0 or window >= self.slots.shape[1]:
            return self.visible
        # A query's visible keys are its path from the first token, in order.
        seen = self.visible.cumsum(-1, dtype=torch.int32)
        return self.visible & (seen[..., -1:] - seen <= window)


def plan(
    table: torch.Tensor,
    requests: torch.Tensor,
    prefix_lens: Sequence[int],
    query_lens: Sequence[int],
    tail_masks: torch.Tensor | None = None,
    tail_slots: torch.Tensor | None = None,
) -> list[Group]:
    """Groups a batch. `table[requests[i]]` holds the cache slots of request i, by position.

    `tail_masks` is [batch, Q, T], by default causal. `tail_slots` is [batch, T], by default the
    slots that follow the prefix in `table`.
    """
    alike = defaultdict(list)
    for index, (prefix, count) in enumerate(zip(prefix_lens, query_lens, strict=True)):
        alike[count, max(prefix, _SHORT_PREFIX).bit_length()].append(index)
    prefixes, counts = torch.tensor(prefix_lens), torch.tensor(query_lens)
    starts = counts.cumsum(0) - counts

    groups = []
    for (count, bits), indices in alike.items():
        for members in torch.tensor(indices).split(
            max(1, limits.CPU_ATTENTION_SLOTS // (count + 2**bits))
        ):
            rows, lens, steps = (
                requests[members, None],
                prefixes[members, None],
                torch.arange(count),
            )
            tail = table[rows, lens + steps] if tail_slots is None else tail_slots[members]
            if tail_masks is None:
                tail_mask = (steps <= steps[:, None]).expand(len(members), -1, -1)
            else:
                tail_mask = tail_masks[members]
            columns = torch.arange(int(lens.max()))
            real = columns < lens
            # Padding points at the request's own slot: a mask does not stop a neighbour's NaN.
            prefix_slots = torch.where(real, table[rows, columns], tail[:, :1])
            groups.append(
                Group(
                    queries=starts[members, None] + steps,
                    slots=torch.cat([prefix_slots, tail], dim=1).long(),
                    visible=torch.cat([real[:, None].expand(-1, count, -1), tail_mask], dim=2),
                )
            )
    return groups


def attend(
    groups: Sequence[Group],
    query: torch.Tensor,
    output: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float | None,
    window: int | None,
) -> None:
    """Fills `output`. All four tensors are [tokens or slots, heads, size]."""

    def gather(source: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        picked = source.index_select(0, index.flatten()).to(query.dtype)
        return picked.unflatten(0, index.shape).transpose(1, 2)

    for group in groups:
        output[group.queries] = scaled_dot_product_attention(
            gather(query, group.queries),
            gather(keys, group.slots),
            gather(values, group.slots),
            attn_mask=group.mask(window)[:, None],
            scale=scale,
            enable_gqa=query.shape[1] != keys.shape[1],
        ).transpose(1, 2)


class Attention(TorchNativeAttnBackend):
    """SGLang's backend still writes the cache, and serves encoders and cross-attention."""

    groups: list[Group] | None = None
    needs_cpu_seq_lens = False  # It reads `seq_lens`, as the backends of GPUs that never wait do.

    def init_forward_metadata(self, forward_batch: Any) -> None:
        super().init_forward_metadata(forward_batch)
        self.groups = self._plan(forward_batch)

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        """DP attention pads a batch with rows of this length, graphs or not."""
        return 1

    def _plan(self, batch: Any) -> list[Group] | None:
        mode, trees = batch.forward_mode, None
        if mode.is_idle() or batch.encoder_lens is not None:
            return None
        if mode.is_target_verify():
            prefixes, width = batch.seq_lens.tolist(), batch.spec_info.draft_token_num
            counts = [width] * len(prefixes)
            trees = _tree_masks(batch.spec_info.custom_mask, prefixes, width)
        elif mode.is_decode():
            prefixes, counts = (batch.seq_lens - 1).tolist(), [1] * len(batch.seq_lens)
        else:
            prefixes, counts = batch.extend_prefix_lens.tolist(), batch.extend_seq_lens.tolist()
        table = self.req_to_token_pool.req_to_token
        return plan(table, batch.req_pool_indices, prefixes, counts, trees)

    def _run_sdpa_forward_extend(self, *tensors: torch.Tensor, **options: Any) -> None:
        if self.groups is None or not options["causal"]:
            super()._run_sdpa_forward_extend(*tensors, **options)
        else:
            _attend(self.groups, tensors, options)

    def _run_sdpa_forward_decode(self, *tensors: torch.Tensor, **options: Any) -> None:
        if self.groups is None:
            super()._run_sdpa_forward_decode(*tensors, **options)
        else:
            _attend(self.groups, tensors, options)


class DraftAttention:
    """One backend for each decoding step of a draft model."""

    def __init__(self, runner: Any, topk: int, steps: int) -> None:
        self._pool, self._topk, self._steps = runner.req_to_token_pool, topk, steps
        self.attn_backends = [Attention(runner) for _ in range(steps - 1)]

    def init_forward_metadata(self, batch: Any) -> None:
        prefixes, topk = batch.seq_lens.tolist(), self._topk
        slots = batch.out_cache_loc.view(len(prefixes), topk, self._steps)
        for done, backend in enumerate(self.attn_backends, start=1):
            own_branch = torch.eye(topk, dtype=torch.bool).repeat_interleave(done, dim=1)
            backend.groups = plan(
                self._pool.req_to_token,
                batch.req_pool_indices,
                prefixes,
                [topk] * len(prefixes),
                own_branch.expand(len(prefixes), -1, -1),
                slots[:, :, :done].flatten(1),
            )


def _attend(groups: list[Group], tensors: Sequence[torch.Tensor], options: dict[str, Any]) -> None:
    query, output, keys, values = tensors[:4]
    attend(groups, query, output, keys, values, options["scaling"], options["sliding_window_size"])


def _tree_masks(flat: torch.Tensor, prefix_lens: list[int], width: int) -> torch.Tensor:
    """SGLang's mask holds a [width, prefix + width] block for each request."""
    sizes = [width * (prefix + width) for prefix in prefix_lens]
    blocks = flat[: sum(sizes)].split(sizes)
    return torch.stack([block.view(width, -1)[:, -width:] for block in blocks])

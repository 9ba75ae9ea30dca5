"""Stand-ins for SGLang's kernels that look up and record KV cache slots during speculation.

Signatures are SGLang's, so most results are written into an argument.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def read(
    req_pool_indices: Tensor,
    req_to_token: Tensor,
    start_offset: Tensor,
    end_offset: Tensor,
    **_: object,
) -> Tensor:
    """The slots of each request's positions from its start to its end, one after another."""
    return req_to_token[_spans(req_pool_indices, start_offset, end_offset)].long()


def write(
    requests: Tensor, table: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, _size: int
) -> None:
    rows, columns = _spans(requests, starts, ends)
    table[rows, columns] = slots[: len(rows)].to(table.dtype)


def read_for_draft(
    requests: Tensor, table: Tensor, seq_lens: Tensor, out: Tensor, topk: int, steps: int, **_: None
) -> None:
    out.copy_(read(requests, table, seq_lens, seq_lens + topk * steps))


def pack_front(counts: Tensor, slots: Tensor, out: Tensor) -> None:
    """The first `counts[i]` of request i's equal share of `slots`."""
    shares = slots.view(len(counts), -1)
    front = shares[torch.arange(shares.shape[1]) < counts[:, None]]
    out[: len(front)] = front


def pack_accepted(accept_index: Tensor, slots: Tensor, out: Tensor, _size: int) -> None:
    accepted = slots[accept_index[accept_index >= 0]]
    out[: len(accepted)] = accepted


def gather_rows(indices: Tensor, *buffers: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if buffer is None else buffer[indices] for buffer in buffers)


def _spans(requests: Tensor, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """In NumPy, since torch's `repeat_interleave` wakes its threads for a few numbers."""
    lengths = (ends - starts).numpy()
    shifts = starts.numpy() - (lengths.cumsum() - lengths)
    columns = np.arange(lengths.sum()) + shifts.repeat(lengths)
    return torch.from_numpy(requests.numpy().repeat(lengths)), torch.from_numpy(columns)

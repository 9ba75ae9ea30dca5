"""Linear layers on a few rows, as in decoding and in verifying drafts.

Torch's default float32 product takes about twice as long for two rows as for one. oneDNN's, which
torch also ships, grows far more slowly, so a draft costs little.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from grammar_guard import limits

_HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
_FEWEST_FEATURES = 256  # Below this, its call costs more than it saves.


def apply(
    original: Callable[..., Tensor], method: Any, layer: Any, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    if _suits(x, layer):
        return _product(x, layer.weight, bias)
    return original(method, layer, x, bias)


def compute_lm_head(
    original: Callable[..., Tensor],
    processor: Any,
    hidden_states: Tensor,
    lm_head: Any,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    if _suits(hidden_states, lm_head):
        return _product(hidden_states, lm_head.weight, None)
    return original(processor, hidden_states, lm_head, *args, **kwargs)


def _suits(x: Tensor, layer: Any) -> bool:
    return (
        _HAS_ONEDNN
        and x.ndim == 2
        and 0 < x.shape[0] <= limits.CPU_ONEDNN_ROWS
        and x.shape[1] >= _FEWEST_FEATURES
        and hasattr(layer, "weight")
        and x.dtype == layer.weight.dtype == torch.float32
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

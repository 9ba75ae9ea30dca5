"""Linear layers on a few rows, as in decoding and in verifying drafts.

Torch's default float32 product takes about twice as long for two rows as for one. oneDNN, which
torch also ships, takes little longer for sixteen if it is given the weights *packed*, that is, in
its own layout. Prefill and SGLang's loaders need the usual layout, so the packed ones are copies.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from grammar_guard import limits

_HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
_FEWEST_WEIGHTS = 256 * 256  # Below this, its call costs more than it saves.
_USUAL_ROWS = 16  # oneDNN chooses the layout for them.

_packed: dict[Tensor, Tensor] = {}
"""By weight: its packed copy or, past the limit, itself."""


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


def drop_packed_weights(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """SGLang may overwrite the weights in place here. The next pass packs them again."""
    _packed.clear()
    return original(*args, **kwargs)


def _suits(x: Tensor, layer: Any) -> bool:
    return (
        _HAS_ONEDNN
        and x.ndim == 2
        and 0 < x.shape[0] <= limits.CPU_ONEDNN_ROWS
        and hasattr(layer, "weight")
        and layer.weight.numel() >= _FEWEST_WEIGHTS
        and x.dtype == layer.weight.dtype == torch.float32
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight not in _packed:
        used = sum(each.nbytes for each, packed in _packed.items() if packed is not each)
        fits = used + weight.nbytes <= limits.CPU_PACKED_BYTES
        pack = torch.ops.mkldnn._reorder_linear_weight
        _packed[weight] = pack(weight, _USUAL_ROWS) if fits else weight
    return torch.ops.mkldnn._linear_pointwise(x, _packed[weight], bias, "none", [], "")

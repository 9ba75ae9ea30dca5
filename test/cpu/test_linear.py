from types import SimpleNamespace

import pytest
import torch

from grammar_guard import limits
from grammar_guard.cpu import linear


@pytest.mark.parametrize("rows", [0, 1, 8, 129])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("room", [0, 2**30])
@torch.inference_mode()
def test_the_product_is_torchs_and_follows_a_weight_update(monkeypatch, rows, dtype, room):
    monkeypatch.setattr(limits, "CPU_PACKED_BYTES", room)
    torch.manual_seed(0)
    layer = SimpleNamespace(weight=torch.nn.Parameter(torch.randn(267, 301, dtype=dtype), False))
    x, bias = torch.randn(rows, 700, dtype=dtype)[:, 3:304], torch.randn(267, dtype=dtype)

    def host(_method, layer, x, bias):
        return torch.nn.functional.linear(x, layer.weight, bias)

    for _ in range(2):
        found = linear.apply(host, None, layer, x, bias)
        torch.testing.assert_close(found, host(None, layer, x, bias), atol=1e-3, rtol=0)
        found = linear.compute_lm_head(lambda _, x, head: x @ head.weight.T, None, x, layer)
        torch.testing.assert_close(found, x @ layer.weight.T, atol=1e-3, rtol=0)
        linear.drop_packed_weights(layer.weight.mul_, -2)

"""A kernel that is wrong, or does not compile, gives way to the reference."""

import pytest
import torch

from grammar_guard_kernel import kernel_name, mask_and_screen, ops, self_check, supports
from grammar_guard_kernel.reference import TorchKernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def nothing_has_failed(monkeypatch):
    monkeypatch.setattr(ops, "_failed", set())


@pytest.mark.parametrize("vocab_size", [7, 50_257, 128_256])
def test_this_machines_kernel_passes(vocab_size):
    name, random_state = kernel_name(DEVICE), torch.get_rng_state()
    assert self_check(DEVICE, vocab_size) is None and kernel_name(DEVICE) == name
    assert torch.equal(random_state, torch.get_rng_state())


class MissesTheLastColumn(TorchKernel):
    name = "faulty"

    def screen(self, logits, status):
        is_odd = logits.dtype == torch.bfloat16 and logits.shape[1] % 16 and logits.shape[1] > 1
        return super().screen(logits[:, :-1] if is_odd else logits, status)


class DoesNotCompile(TorchKernel):
    name = "faulty"

    def mask_and_screen(self, *_):
        raise RuntimeError("no ptxas")


@pytest.mark.parametrize(
    ("kernel", "said"),
    [(MissesTheLastColumn, "bfloat16 logits of width 33"), (DoesNotCompile, "ptxas")],
)
def test_the_reference_takes_over(kernel, said, monkeypatch):
    monkeypatch.setattr(ops, "_has_kernel", lambda _: True)
    monkeypatch.setattr(ops, "_own_kernel", lambda _: kernel())
    assert said in self_check("cpu", 64)
    assert kernel_name("cpu") == "torch" and supports("cpu")
    logits, int32 = torch.zeros(1, 2), {"dtype": torch.int32}
    mask_and_screen(logits, torch.tensor([[2]], **int32), torch.zeros(1, **int32))
    assert logits.isfinite().tolist() == [[False, True]]

"""Every kernel, through the public functions, against the definition."""

import math
import os
import platform
from pathlib import Path

import pytest
import torch

from grammar_guard_kernel import (
    EMPTY,
    NOT_FINITE,
    apply_token_bitmask,
    kernel_name,
    library,
    mask_and_screen,
    ops,
    screen_logits,
    supports,
)
from grammar_guard_kernel.cpu import cpu_kernels
from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.reference import TorchKernel

INF, NAN = math.inf, math.nan
# Triton's mode is fixed when it is imported, so test_triton.py starts a process for this.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
KERNELS = ["torch", "cpu-portable", "cpu-avx2", "cpu-avx512", "gpu"]


@pytest.fixture(params=["interpreter"] if INTERPRETED else KERNELS)
def device(request, monkeypatch):
    """Routes the public functions to one kernel, and gives the device that it runs on."""
    if request.param == "gpu":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        return "cuda"
    if request.param == "interpreter":
        from grammar_guard_kernel.gpu import TritonKernel

        kernel = TritonKernel()
    elif request.param == "torch":
        kernel = TorchKernel()
    else:
        if not library.is_built():
            pytest.skip("the C++ library is not built")
        kernel = next((k for k in cpu_kernels() if k.name == request.param), None)
        if kernel is None:
            pytest.skip(f"this CPU cannot run {request.param}")
    monkeypatch.setattr(ops, "_kernel", lambda _: kernel)
    return "cpu"


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=str)
def dtype(request):
    torch.manual_seed(0)
    return request.param


def pack(allowed):
    padded = torch.nn.functional.pad(allowed.long(), (0, -allowed.shape[-1] % 32))
    return (padded.unflatten(-1, (-1, 32)) << torch.arange(32)).sum(-1).int()


def bits(tensor):
    return (
        tensor.cpu().contiguous().view(torch.int32 if tensor.element_size() == 4 else torch.int16)
    )


def safe_row(width, dtype):
    return torch.tensor([0.0] + [-INF] * (width - 1), dtype=dtype)


def masked(logits, allowed):
    """The definition, a row at a time: the logits after masking, and the status."""
    result, status = logits.cpu().clone(), []
    for row, keep in zip(result, allowed, strict=True):
        row[len(keep) :] = -INF
        row[: len(keep)][~keep[: len(row)]] = -INF
        status.append(EMPTY if (row == -INF).all() else 0)
        if status[-1]:
            row[0] = 0.0
    return result, status


def mixed_masks(width):
    """Rows with nothing, next to nothing, half, nearly all and all allowed."""
    return torch.rand(5, width) < torch.tensor([0, 0.002, 0.5, 0.998, 1])[:, None]


@pytest.mark.parametrize("width", [1, 31, 32, 33, 257, 4096, 9001])
def test_masks_any_width(device, dtype, width):
    logits, allowed = torch.randn(5, width).to(device, dtype), mixed_masks(width)
    expected, expected_status = masked(logits, allowed)
    status = apply_token_bitmask(logits, pack(allowed).to(device))
    assert torch.equal(bits(logits), bits(expected))
    assert (status.tolist(), status.dtype) == (expected_status, torch.int32)


@pytest.mark.parametrize("mask_width", [0, 64, 224, 5000])
def test_mask_narrower_or_wider_than_the_logits(device, dtype, mask_width):
    logits, allowed = torch.randn(5, 203).to(device, dtype), mixed_masks(mask_width)
    allowed[0, 203:] = True  # Bits past the logits save no row.
    expected, expected_status = masked(logits, allowed)
    assert apply_token_bitmask(logits, pack(allowed).to(device)).tolist() == expected_status
    assert torch.equal(bits(logits), bits(expected))


VIEWS = {
    "padded": lambda t: t[:5, 3:104],
    "every-other-row": lambda t: t[::2][:5, :101],
    "every-other-column": lambda t: t[:5, :202:2],
    "transposed": lambda t: t.T[:5, :101],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strided_logits_and_nothing_beyond_them(device, dtype, view):
    whole, allowed = torch.randn(101, 211).to(device, dtype), mixed_masks(101)
    expected = whole.cpu().clone()
    view(expected)[:] = masked(view(whole), allowed)[0]
    spaced_mask = pack(allowed).repeat_interleave(2, 0).repeat_interleave(2, 1).to(device)
    apply_token_bitmask(view(whole), spaced_mask[::2, ::2])
    assert torch.equal(bits(whole), bits(expected))

    view(whole)[2, 7] = NAN
    view(expected)[2] = safe_row(101, dtype)
    assert screen_logits(view(whole)).tolist() == [0, 0, NOT_FINITE, 0, 0]
    assert torch.equal(bits(whole), bits(expected))


def test_one_mask_row_expanded_over_the_batch(device):
    logits = torch.ones(3, 3, device=device)
    apply_token_bitmask(logits, torch.tensor([[0b101]], dtype=torch.int32).to(device).expand(3, 1))
    assert logits.tolist() == [[1, -INF, 1]] * 3


def test_compact_mask_leaves_other_rows_alone(device, dtype):
    logits, allowed = torch.randn(8, 300).to(device, dtype), mixed_masks(300)
    logits[1], logits[2] = -INF, NAN
    rows = [6, 0, 7, 3, 4]
    expected, expected_status = logits.cpu().clone(), torch.zeros(8, dtype=torch.int32)
    expected[rows], found = masked(logits[rows], allowed)
    expected_status[rows] = torch.tensor(found, dtype=torch.int32)
    on_device = torch.tensor(rows, dtype=torch.int32, device=device)
    status = apply_token_bitmask(logits, pack(allowed).to(device), on_device)
    assert torch.equal(bits(logits), bits(expected))
    assert status.tolist() == expected_status.tolist()


def test_allowed_logits_keep_every_bit(device, dtype):
    patterns = torch.randint(0, 256, (3, 4096), dtype=torch.uint8).view(dtype)
    assert patterns.isnan().any()
    logits, allowed = patterns.to(device), torch.rand(patterns.shape) < 0.7
    expected = torch.where(allowed, bits(logits), bits(torch.full_like(patterns, -INF)))
    apply_token_bitmask(logits, pack(allowed).to(device))
    assert torch.equal(bits(logits), expected)


@pytest.mark.parametrize("survivor", [-INF, -1.0, INF, NAN])
def test_row_is_empty_only_if_every_allowed_logit_is_minus_infinity(device, dtype, survivor):
    logits = torch.full((2, 9000), -INF, dtype=dtype, device=device)
    logits[:, 5], logits[:, -1] = 1.0, survivor
    allowed = torch.ones(2, 9000, dtype=torch.bool)
    allowed[0, 5], allowed[1, :-1] = False, False
    expected = masked(logits, allowed)[0]
    status = apply_token_bitmask(logits, pack(allowed).to(device))
    assert status.tolist() == [EMPTY if survivor == -INF else 0] * 2
    assert torch.equal(bits(logits), bits(expected))


def test_only_the_last_token_of_a_large_vocabulary(device):
    logits = torch.ones(1, 140_001, device=device)
    assert apply_token_bitmask(logits, pack(torch.arange(140_001) == 140_000).to(device)) == 0
    assert logits.isfinite().nonzero().tolist() == [[0, 140_000]]


def test_vector_of_logits_that_requires_grad(device):
    logits = torch.ones(3, device=device, requires_grad=True)
    status = apply_token_bitmask(logits, torch.tensor([0b010], dtype=torch.int32, device=device))
    assert (logits.tolist(), status.tolist()) == ([-INF, 1, -INF], [0])


def test_no_rows(device):
    logits, none = torch.ones(2, 40, device=device), torch.zeros(0, 2, device=device).int()
    assert apply_token_bitmask(logits, none, none[:, 0]).tolist() == [0, 0]
    assert (
        apply_token_bitmask(logits[:0], none).tolist() == screen_logits(logits[:0]).tolist() == []
    )
    assert (logits == 1).all()


def test_earlier_status_is_kept(device):
    status = torch.tensor([7, 7, 0, 0, 0], dtype=torch.int32, device=device)
    bitmask = torch.tensor([[0], [1], [0], [1], [1]], dtype=torch.int32, device=device)
    logits = torch.ones(5, 4, device=device)
    assert apply_token_bitmask(logits, bitmask, status=status) is status
    assert status.tolist() == [7, 7, EMPTY, 0, 0]
    logits[1:4, 1] = NAN
    assert screen_logits(logits, status) is status
    assert status.tolist() == [7, 7, EMPTY, NOT_FINITE, 0]
    assert not logits.isnan().any()


@pytest.mark.parametrize("width", [1, 67, 8200])
def test_screen(device, dtype, width):
    logits = torch.randn(10, width).to(dtype)
    logits[0, -1] = NAN
    logits[1, 0] = INF
    bits(logits)[2, width // 2] = -1  # A NaN with its sign bit set.
    logits[3] = NAN
    logits[4] = -INF
    logits[5], logits[5, -1] = -INF, INF
    logits[6], logits[6, -1] = -INF, torch.finfo(dtype).min
    logits[7], logits[8] = torch.finfo(dtype).max, -0.0
    expected = logits.clone()
    expected[:6] = safe_row(width, dtype)
    logits = logits.to(device)
    assert screen_logits(logits).tolist() == [NOT_FINITE] * 4 + [EMPTY, NOT_FINITE, 0, 0, 0, 0]
    assert torch.equal(bits(logits), bits(expected))


@pytest.mark.parametrize(("width", "mask_width"), [(1, 1), (203, 64), (203, 5000), (8208, 8208)])
def test_mask_and_screen_equals_screening_then_masking(device, dtype, width, mask_width):
    pool = pack(mixed_masks(mask_width))
    numbers = int32(0, 1, 2, 3, 4, -1, 5, *[0, 2, -1, 5] * 4)  # 5 is past the pool's end.
    whole = torch.randn(len(numbers), width + 16).to(dtype)
    logits = whole[:, :width]
    logits[7:11, -1], logits[11:15, 0], logits[19:] = NAN, INF, -INF
    bits(whole)[15:19, width // 2] = -1  # A NaN with its sign bit set.

    expected, reference = whole.clone(), TorchKernel()
    expected_status = reference.screen(expected[:, :width], None)
    rows = (numbers >= 0).nonzero()[:, 0]
    bitmask = torch.cat([pool, torch.zeros_like(pool)])[numbers[rows]]
    reference.apply(expected[:, :width], bitmask, rows, expected_status)
    assert expected_status[6:].tolist() == [EMPTY] + [NOT_FINITE] * 12 + [EMPTY] * 4

    whole = whole.to(device)
    status = mask_and_screen(whole[:, :width], pool.to(device), numbers.to(device))
    assert status.tolist() == expected_status.tolist()
    assert torch.equal(bits(whole), bits(expected))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_mask_and_screen_takes_strides_and_keeps_an_earlier_status(device, view):
    whole, allowed = torch.randn(101, 211).to(device), mixed_masks(101)
    allowed[1, 0] = True
    expected = whole.cpu().clone()
    view(expected)[:] = masked(view(whole), allowed)[0]
    pool = pack(allowed).flip(0).repeat_interleave(2, 0).to(device)[::2]
    numbers = int32(4, 3, 2, 1, 0).repeat_interleave(2).to(device)[::2]
    status = int32(7, 0, 7, 0, 0).to(device)
    assert mask_and_screen(view(whole), pool, numbers, status) is status
    assert status.tolist() == [7, 0, 7, 0, 0]
    assert torch.equal(bits(whole), bits(expected))


def test_mask_and_screen_with_an_empty_pool_or_too_few_numbers(device):
    logits, pool = torch.ones(2, 40, device=device), torch.zeros(0, 2, device=device).int()
    with pytest.raises(ValueError, match="one entry for each row"):
        mask_and_screen(logits, pool, int32(0).to(device))
    assert mask_and_screen(logits, pool, int32(-1, 0).to(device)).tolist() == [0, EMPTY]


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": torch.ones(2, 40, dtype=torch.float64)}, "float32"),
        ({"logits": [[1.0]]}, "tensor"),
        ({"logits": torch.ones(1, 2, 40)}, "matrix"),
        ({"logits": torch.ones(2, 0)}, "column"),
        ({"logits": torch.ones(1, 40).expand(2, 40)}, "share memory"),
        ({"logits": torch.ones(60).as_strided((2, 40), (20, 1))}, "share memory"),
        ({"bitmask": torch.zeros(2, 2, dtype=torch.int64)}, "int32"),
        ({"bitmask": torch.zeros(2, 2, 1, dtype=torch.int32)}, "2-D"),
        ({"bitmask": torch.zeros(2, 2, dtype=torch.int32, device="meta")}, "is on meta"),
        ({"bitmask": int32([0, 0])}, "1 rows, but 2"),
        ({"rows": int32(0)}, "2 rows, but 1"),
        ({"rows": int32(0, 2)}, "between 0 and 1"),
        ({"rows": int32(0, -1)}, "between 0 and 1"),
        ({"rows": int32(1, 1)}, "distinct"),
        ({"rows": torch.tensor([0, 1])}, "int32"),
        ({"status": int32(0)}, "one entry for each row"),
        ({"status": torch.zeros(2)}, "int32"),
    ],
)
def test_bad_argument_is_refused_before_any_write(change, message):
    logits = torch.ones(2, 40)
    with pytest.raises(ValueError, match=message):
        apply_token_bitmask(**{"logits": logits, "bitmask": int32([0, 0], [0, 0]), **change})
    assert (logits == 1).all()


def test_triton_skips_a_row_outside_the_logits(device):
    if kernel_name(device) != "triton":
        pytest.skip("the other kernels refuse it")
    whole = torch.ones(4, 3, device=device)
    bitmask, rows = int32([1], [1], [1]).to(device), int32(-1, 2, 1).to(device)
    assert ops._kernel(whole.device).apply(whole[1:3], bitmask, rows, None).tolist() == [0, 0]
    assert whole.tolist() == [[1, 1, 1], [1, 1, 1], [1, -INF, -INF], [1, 1, 1]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_gpu_is_never_waited_for():
    logits = torch.ones(2, 40, device="cuda")
    bitmask, rows, numbers = int32([0, 0]).cuda(), int32(1).cuda(), int32(-1, 0).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        status = screen_logits(logits, apply_token_bitmask(logits, bitmask, rows))
        mask_and_screen(logits, bitmask, numbers, status)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert status.tolist() == [0, EMPTY]


def test_each_device_names_its_kernel():
    assert supports("cpu") == library.is_built() == kernel_name("cpu").startswith("cpu-")
    assert (supports("meta"), kernel_name(torch.device("meta"))) == (False, "torch")
    # A meta tensor has no values, so this also shows that the fallback never waits for them.
    assert screen_logits(torch.ones(2, 3, device="meta")).shape == (2,)


@pytest.mark.skipif(not library.is_built(), reason="the C++ library is not built")
def test_the_cpu_kernel_is_the_widest_that_linux_reports():
    is_x86 = platform.machine() == "x86_64"
    flags = set(Path("/proc/cpuinfo").read_text().split()) if is_x86 else set()
    widest = "avx2" if flags >= {"avx2", "fma"} else "portable"
    if flags >= {"avx2", "fma", "avx512f", "avx512bw"}:
        widest = "avx512"
    assert kernel_name("cpu") == f"cpu-{widest}"


@pytest.mark.parametrize("width", [1, 33, 1000, 8209])
def test_measures_are_of_the_logits_before_the_mask(device, width):
    torch.manual_seed(width)
    before = torch.randn(5, width, device=device) * 4 + torch.linspace(0, 9, width, device=device)
    allowed = torch.rand(5, width, device=device) < 0.3
    allowed[:, -1], allowed[3], before[4, 0] = True, True, NAN
    numbers = torch.arange(5, dtype=torch.int32, device=device)
    slots = torch.tensor([2, -1, 0, 1, 3], dtype=torch.int32, device=device)
    measures = Measures(slots, before.new_zeros(5, 4), before.new_zeros(4, width))
    logits, pool = before.clone(), pack(allowed.cpu()).to(device)
    status = ops.mask_and_measure(logits, pool, numbers, None, measures)
    assert status.tolist() == [0, 0, 0, 0, NOT_FINITE]
    assert torch.equal(logits[:4], before.masked_fill(~allowed, -INF)[:4])

    rows = torch.tensor([0, 2, 3], device=device)
    shares = before[rows].double().softmax(dim=1)
    is_overruled = ~allowed[rows, shares.argmax(dim=1)]
    wanted = shares[:, -1].log(), (shares * allowed[rows]).sum(dim=1), is_overruled.double()
    found = measures.of_tokens(rows, torch.full_like(rows, width - 1))
    torch.testing.assert_close(found, torch.stack(wanted, dim=1).float(), rtol=1e-4, atol=1e-4)

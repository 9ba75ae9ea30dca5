"""The Triton kernels without a GPU: interpreted, and compiled ahead of time."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource, make_backend  # noqa: E402
from triton.runtime.jit import create_function_from_signature  # noqa: E402

from grammar_guard_kernel import gpu, ops  # noqa: E402
from grammar_guard_kernel.measures import Measures  # noqa: E402

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def test_under_the_interpreter():
    tests = Path(__file__).with_name("test_ops.py")
    command = [sys.executable, "-m", "pytest", "-q", "-k", "interpreter", str(tests)]
    command += ["-p", "no:cacheprovider", "--confcutdir", str(tests.parent)]
    env = {**os.environ, "TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.fixture
def launches(monkeypatch):
    """Records, in place of each launch, what Triton would compile for it on a GPU."""
    backend, found = make_backend(GPUTarget("cuda", 90, 32)), {}

    def record(kernel, *args, grid, warmup, **options):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, form, _ = bind(*args, **options)
        _, *source = kernel._pack_args(backend, options, bound, form, options)
        found[kernel.__name__, *form] = ASTSource(kernel, *source), options

    monkeypatch.setattr(triton.JITFunction, "run", record)
    monkeypatch.setattr(ops, "_kernel", lambda _: gpu.TritonKernel())
    return found


@pytest.mark.parametrize("vocab_size", [4096, 4099])
def test_nothing_is_compiled_after_warming(launches, vocab_size):
    ops.warm("cpu", vocab_size)
    warmed = set(launches)
    assert len(warmed) <= 14
    sizes = [1, 3, 16]
    for dtype, height, masks, padding, offset in product(DTYPES, sizes, sizes, [0, 5], [0, 1]):
        logits = torch.zeros(height + 1, vocab_size + padding, dtype=dtype)
        logits = logits[offset:][:height, :vocab_size]
        pool = torch.zeros(masks + 1, 128 + padding, dtype=torch.int32)[offset:][:masks]
        numbers = torch.zeros(height + 1, dtype=torch.int32)[offset:][:height]
        for status in (None, numbers):
            ops.mask_and_screen(logits, pool, numbers, status)
            ops.screen_logits(logits, status)
    assert set(launches) == warmed


@pytest.mark.parametrize(("arch", "dtype"), list(zip([90, 80, 90], DTYPES, strict=True)), ids=str)
def test_compiles_to_vector_accesses(launches, arch, dtype):
    logits, bitmask = torch.zeros(2, 4096, dtype=dtype), torch.zeros(2, 128, dtype=torch.int32)
    rows = torch.arange(2, dtype=torch.int32)
    ops.apply_token_bitmask(logits, bitmask, rows if arch == 90 else None)
    ops.mask_and_screen(logits, bitmask, rows)
    ops.screen_logits(logits)
    measures = Measures(rows, torch.zeros(2, 4), torch.zeros(2, 4096))
    ops.mask_and_measure(logits, bitmask, rows, None, measures)
    assert len(launches) == 3 + (dtype == torch.float32)
    for source, options in launches.values():
        compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
        assert compiled.asm["cubin"]
        assert f".target sm_{arch}" in compiled.asm["ptx"]
        assert "ld.global.v4" in compiled.asm["ptx"]
        assert "st.global.v4" in compiled.asm["ptx"]

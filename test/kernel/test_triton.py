"""The Triton kernels without a GPU: interpreted, and compiled ahead of time."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from grammar_guard_kernel import gpu  # noqa: E402

POINTERS = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16"}


def test_under_the_interpreter():
    tests = Path(__file__).with_name("test_ops.py")
    command = [sys.executable, "-m", "pytest", "-q", "-k", "interpreter", str(tests)]
    command += ["-p", "no:cacheprovider", "--confcutdir", str(tests.parent)]
    env = {**os.environ, "TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


def compile_for(arch, kernel, dtype, warps, **constants):
    """Compiles as a launch on an aligned vocabulary would, and returns the PTX."""
    constants["MINUS_INF"] = gpu.MINUS_INFINITY[dtype]
    types = {"logits": POINTERS[dtype], "bitmask": "*i32", "rows": "*i32", "status": "*i32"}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "i32") for name in kernel.arg_names}
    aligned = {
        (kernel.arg_names.index(name),): [["tt.divisibility", 16]]
        for name in ("logits", "width", "logits_stride")
    }
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", arch, 32),
        options={"num_warps": warps},
    )
    assert compiled.asm["cubin"]
    assert f".target sm_{arch}" in compiled.asm["ptx"]
    return compiled.asm["ptx"]


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("dtype", POINTERS, ids=str)
def test_compiles_to_vector_accesses(arch, dtype):
    # Between them, the two targets cover both forms of each kernel.
    fresh = arch == 80
    form = {"FRESH": True, "rows": None} if fresh else {"FRESH": False}
    ptx = compile_for(arch, gpu.apply_kernel, dtype, gpu.APPLY_WARPS, BLOCK=gpu.APPLY_BLOCK, **form)
    assert "st.global.v4" in ptx
    ptx = compile_for(
        arch, gpu.screen_kernel, dtype, gpu.SCREEN_WARPS, BLOCK=gpu.SCREEN_BLOCK, FRESH=fresh
    )
    assert "ld.global.v4" in ptx

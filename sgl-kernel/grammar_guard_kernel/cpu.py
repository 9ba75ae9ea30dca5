"""The C++ kernels. They run on the calling thread, without the GIL."""

from __future__ import annotations

import torch

from grammar_guard_kernel.library import function
from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.reference import new_status

_SIMD = ("portable", "avx2", "avx512")


class CpuKernel:
    def __init__(self, simd: int) -> None:
        self.name = f"cpu-{_SIMD[simd]}"
        self._simd = simd

    def apply(
        self,
        logits: torch.Tensor,
        bitmask: torch.Tensor,
        rows: torch.Tensor | None,
        status: torch.Tensor | None,
    ) -> torch.Tensor:
        status = new_status(logits) if status is None else status
        if rows is None:
            function("apply_to_all")(logits, bitmask, status, self._simd)
        else:
            function("apply_to_rows")(logits, bitmask, rows, status, self._simd)
        return status

    def screen(self, logits: torch.Tensor, status: torch.Tensor | None) -> torch.Tensor:
        status = new_status(logits) if status is None else status
        function("screen")(logits, status, self._simd)
        return status

    def mask_and_screen(
        self,
        logits: torch.Tensor,
        pool: torch.Tensor,
        numbers: torch.Tensor,
        status: torch.Tensor | None,
        measures: Measures | None = None,
    ) -> torch.Tensor:
        status = new_status(logits) if status is None else status
        name = "mask_and_screen" if measures is None else "mask_and_measure"
        function(name)(logits, pool, numbers, status, self._simd, *measures or ())
        return status


def cpu_kernels() -> list[CpuKernel]:
    """One for each instruction set that this CPU has, the widest last."""
    return [CpuKernel(simd) for simd in range(function("best_simd")() + 1)]

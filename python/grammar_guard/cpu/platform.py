"""The platform object that SGLang asks about the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sglang.srt.platforms.cpu import CpuSRTPlatform
from sglang.srt.platforms.device_mixin import PlatformEnum
from sglang.srt.platforms.interface import PlatformCapabilities

from grammar_guard.cpu import flags, slots


class PortableCpuPlatform(CpuSRTPlatform):
    # The in-tree CPU kind would send every operator to a CPU build of sgl_kernel.
    _enum = PlatformEnum.OOT
    capabilities = PlatformCapabilities()

    def get_default_attention_backend(self) -> str:
        return flags.ATTENTION

    def supports_speculative_algorithm(self, algorithm: str) -> bool:
        return algorithm in flags.ALGORITHMS

    def get_speculative_cache_locs_fn(self) -> Callable[..., Any]:
        return slots.read

"""The platform object that SGLang asks about the device."""

from __future__ import annotations

from sglang.srt.platforms.cpu import CpuSRTPlatform
from sglang.srt.platforms.device_mixin import PlatformEnum
from sglang.srt.platforms.interface import PlatformCapabilities


class PortableCpuPlatform(CpuSRTPlatform):
    # The in-tree CPU kind would send every operator to a CPU build of sgl_kernel.
    _enum = PlatformEnum.OOT
    capabilities = PlatformCapabilities()

    def get_default_attention_backend(self) -> str:
        return "torch_native"

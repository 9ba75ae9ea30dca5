"""Decides whether this machine is one for the portable platform.

A GPU host whose GPUs are hidden or broken should fail to start, as it does without this package,
rather than serve slowly. So any sign of an accelerator keeps the platform off.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

logger = logging.getLogger(__name__)

NAME = "grammar_guard_cpu"
"""The platform's entry point, and its value of `SGLANG_PLATFORM`."""

_DRIVER_FILES = (
    "dev/nvidia*",
    "proc/driver/nvidia",
    "dev/nvhost-gpu",  # Jetson
    "dev/dxg",  # A GPU under WSL
    "dev/kfd",  # AMD
    "dev/accel*",  # Gaudi, TPU
    "dev/davinci*",  # Ascend
    "dev/cambricon*",
    "dev/mtgpu*",
    "dev/neuron*",
)
_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_COMPUTE_CLASSES = ("0x0302", "0x12")  # 3D controllers and processing accelerators
_VENDOR_DEVICES = ("cuda", "xpu", "mps", "npu", "mlu", "musa", "hpu")


def wanted(env: Mapping[str, str] = os.environ, root: Path = Path("/")) -> bool:
    if chosen := env.get("SGLANG_PLATFORM"):
        return chosen == NAME
    if _has_cpu_build(env) or _has_other_platform() or _torch_has_accelerator():
        return False
    if sign := _sign_of_accelerator(root):
        logger.warning(
            "torch finds no accelerator, but this machine has %s. To serve on the CPU, "
            "set SGLANG_PLATFORM=%s.",
            sign,
            NAME,
        )
        return False
    return True


def _has_cpu_build(env: Mapping[str, str]) -> bool:
    return env.get("SGLANG_USE_CPU_ENGINE") == "1" or any(metadata.distributions(name="sglang-cpu"))


def _has_other_platform() -> bool:
    return any(point.name != NAME for point in metadata.entry_points(group="sglang.srt.platforms"))


def _torch_has_accelerator() -> bool:
    import torch

    modules = (getattr(torch, name, None) for name in _VENDOR_DEVICES)
    return any(module is not None and module.is_available() for module in modules)


def _sign_of_accelerator(root: Path) -> Path | None:
    for pattern in _DRIVER_FILES:
        if found := next(root.glob(pattern), None):
            return found
    # A card whose driver failed to load has no device file.
    return next(filter(_is_accelerator, root.glob("sys/bus/pci/devices/*")), None)


def _is_accelerator(device: Path) -> bool:
    try:
        kind, vendor = ((device / name).read_text().strip() for name in ("class", "vendor"))
    except OSError:
        return False
    # Other vendors' display controllers are mostly a server's console or a laptop's screen.
    return kind.startswith(_COMPUTE_CLASSES) or (
        kind.startswith(_DISPLAY_CLASS) and vendor == _NVIDIA
    )

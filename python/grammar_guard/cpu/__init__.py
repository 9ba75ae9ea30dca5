"""A portable CPU platform, so that real SGLang serves on a machine with no accelerator."""

from __future__ import annotations

import functools

from grammar_guard.cpu import detect

__all__ = ["install", "platform_class"]


@functools.cache
def platform_class() -> str | None:
    """The platform's class, as SGLang's entry point wants it, or None where it stays off."""
    return "grammar_guard.cpu.platform:PortableCpuPlatform" if detect.wanted() else None


@functools.cache
def install() -> None:
    """Applies the platform's hooks if SGLang has chosen it. Raises `HookError`."""
    if platform_class() is None:
        return
    from sglang.srt.platforms import current_platform

    from grammar_guard import hooks
    from grammar_guard.cpu.platform import PortableCpuPlatform
    from grammar_guard.cpu.seams import STARTUP

    if isinstance(current_platform, PortableCpuPlatform):
        hooks.apply(STARTUP)

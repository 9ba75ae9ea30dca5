"""The entry points that SGLang calls."""


def register() -> None:
    """Group `sglang.srt.plugins`: runs in the launcher and in every scheduler."""
    from grammar_guard import cpu

    cpu.install()


def platform() -> str | None:
    """Group `sglang.srt.platforms`: the portable CPU platform's class, where it applies."""
    from grammar_guard import cpu

    return cpu.platform_class()

"""The entry points that SGLang calls."""

import logging
import traceback


def register() -> None:
    """Group `sglang.srt.plugins`: runs in the launcher and in each of its processes."""
    try:
        from grammar_guard import cpu, settings

        cpu.install()
        if settings.guard_enabled():
            from grammar_guard import host

            host.install()
    except Exception as error:
        # SGLang would log an `Exception` and serve without us.
        traceback.print_exc()
        raise SystemExit(
            f"Grammar Guard cannot start: {error}\nGRAMMAR_GUARD=off serves without it."
        ) from None


def after_import(module: str) -> None:
    """Called by `on_import.py`, in any process that imports the module. It never raises, since that
    process may be only a client. A server checks these hooks again as it starts.
    """
    try:
        from grammar_guard import hooks, settings

        if settings.guard_enabled():
            from grammar_guard.host import seams

            hooks.apply(seams.ON_IMPORT[module]())
    except Exception as error:
        logging.getLogger("grammar_guard").warning(
            "Grammar Guard leaves %s as it is: %s", module, error
        )


def platform() -> str | None:
    """Group `sglang.srt.platforms`: the portable CPU platform's class, where it applies."""
    from grammar_guard import cpu

    return cpu.platform_class()

"""SGLang's side of the guard: the backend, the hooks, and what differs between its releases."""

from __future__ import annotations

import functools
import multiprocessing
import sys

from grammar_guard import hooks
from grammar_guard.settings import Settings


@functools.cache
def install() -> None:
    """Raises, having changed nothing, if a setting is bad or a hooked function has moved."""
    from grammar_guard.host import fingerprints, preload, seams, speculation

    settings = Settings.from_env()
    preload.read_files(settings)  # So that a mistake shows before the model is loaded.
    # The launcher takes every hook, so that it is the one to refuse. Its children import the
    # module that they run before they load plugins, and need not spend seconds on the others.
    launcher = multiprocessing.parent_process() is None
    wanted = [module for module in seams.BY_PROCESS if launcher or module in sys.modules]
    if launcher:  # Its HTTP workers would only warn, and serve unguarded.
        for hook in seams.ON_IMPORT[seams.HTTP_SERVER]():
            hooks.resolve(hook)
    listed = hooks.declared_in(*(ours for module in wanted for ours in seams.BY_PROCESS[module]))
    for hook in listed:  # This imports the modules that the next two look at.
        hooks.resolve(hook)
    seams.check_private_names()
    if settings.require_tested_sglang:
        fingerprints.refuse_if_required(fingerprints.changed())
    hooks.apply(listed)
    speculation.register()
    if seams.SCHEDULER in wanted:
        from grammar_guard.host import backend

        backend.register()

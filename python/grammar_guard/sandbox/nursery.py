"""The *nursery*, a fork server for the sandbox workers, and the workers' own loop.

Importing the engines and building their tables takes seconds. The nursery does it once, in a
process of one thread that runs no user's constraint, so that a new worker costs only a fork.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import resource
import signal
import socket
import sys
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import setproctitle

from grammar_guard import limits
from grammar_guard.errors import as_guard_error, over_limit
from grammar_guard.sandbox.without_torch import import_ffi_without_torch
from grammar_guard.sandbox.workers import EngineWanted

if TYPE_CHECKING:
    from grammar_guard.sandbox.jobs import WorkerContext

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, is_lazy: bool) -> None:
    """Serves `Nursery` in `sandbox/workers.py`, and ends when the scheduler does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    setproctitle.setproctitle("grammar-guard::nursery")
    if is_lazy:
        import_ffi_without_torch()
    else:
        importlib.import_module("grammar_guard.matcher.xgr")  # Before it waits for the vocabulary.
    from grammar_guard.matcher import Engines
    from grammar_guard.sandbox.jobs import WorkerContext, warm

    control = Connection(descriptor)
    with contextlib.suppress(EOFError, OSError), socket.socket(fileno=os.dup(descriptor)) as line:
        vocab, settings = control.recv()
        modest = replace(settings, mask_cache_mb=min(settings.mask_cache_mb, 1))
        context = WorkerContext(vocab, settings, Engines(vocab, modest), is_lazy)
        warm(context)
        gc.freeze()  # Keeps the workers' collections from copying the shared pages.
        control.send("ready")
        while True:
            match control.recv():
                case EngineWanted(name):
                    context.engines.load(name)
                    control.send("ready")
                    continue
                case int(pid):
                    os.kill(pid, signal.SIGKILL)
                    control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                    continue
            ours, theirs = socket.socketpair()
            if (pid := os.fork()) == 0:
                for unused in (control, line, theirs):
                    unused.close()
                try:
                    _work(Connection(ours.detach()), context)
                finally:
                    os._exit(1)
            control.send(pid)
            socket.send_fds(line, [b"."], [theirs.fileno()])
            ours.close()
            theirs.close()


def _work(connection: Connection, context: WorkerContext) -> None:
    _confine(context.settings.worker_memory_mb << 20)
    gc.disable()  # Collections would be a sixth of a job's time, so they come between jobs.
    while True:
        job, seconds = connection.recv()
        # SIGPROF is left to its default action, which also ends a process inside native code.
        signal.setitimer(signal.ITIMER_PROF, max(seconds, 1e-6))
        try:
            outcome = job(context)
        except MemoryError:
            os.abort()
        except RecursionError:
            outcome = over_limit("it is nested too deeply", "max_depth", context.settings.max_depth)
        except BaseException as error:  # A Rust panic is not an `Exception`.
            outcome = as_guard_error(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(outcome)
        gc.collect()


def _confine(memory_bytes: int) -> None:
    setproctitle.setproctitle("grammar-guard::worker")
    os.nice(limits.WORKER_NICENESS)
    # tvm-ffi's handler takes seconds to print a backtrace, so a crash could pass for an overrun.
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    # An engine's crash message may quote the constraint, and must not reach the server's log.
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    bounds = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_STACK: limits.WORKER_STACK_BYTES,
        resource.RLIMIT_AS: psutil.Process().memory_info().vms + memory_bytes,
    }
    for kind, limit in bounds.items():
        with contextlib.suppress(ValueError, OSError):  # The hard limit is lower already.
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main(int(sys.argv[1]), "lazy" in sys.argv[2:])
    os._exit(0)

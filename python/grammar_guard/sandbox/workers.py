"""The scheduler's handles on the nursery (the process that forks workers) and on its workers."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import struct
import subprocess
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from grammar_guard import limits
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

if TYPE_CHECKING:
    from grammar_guard.matcher.plan import EngineName

_ONE_THREAD_NO_GPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


@dataclass(frozen=True)
class EngineWanted:
    """A job's answer in a lazy nursery's worker: load this engine, and run the job again.

    The nursery loads it, since in a worker that would count against the job's limits.
    """

    name: EngineName


@dataclass(eq=False)
class Worker:
    pid: int
    connection: Connection
    jobs_done: int = 0

    def cpu_seconds(self) -> float:
        try:
            return sum(psutil.Process(self.pid).cpu_times()[:2])
        except psutil.Error:
            return 0.0


class Nursery:
    """Starts at once, and imports the engines while the scheduler reads its vocabulary."""

    def __init__(self, is_lazy: bool = False) -> None:
        """A lazy one starts with the automaton alone. Its pool stalls while it loads another."""
        self._line, theirs = socket.socketpair()
        self._control = Connection(os.dup(self._line.fileno()))
        arguments = [str(theirs.fileno()), *["lazy"] * is_lazy]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "grammar_guard.sandbox.nursery", *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD_NO_GPU,
            )

    def prepare(self, vocab: Vocabulary, settings: Settings) -> None:
        """Returns once workers can be forked."""
        try:
            self._control.send((vocab, settings))
            self._control.recv()
        except (EOFError, OSError) as error:
            self.close()
            raise OSError("the sandbox did not start; its own error is above") from error

    def load(self, wanted: EngineWanted) -> None:
        """Workers that are forked later have the engine."""
        self._control.send(wanted)
        self._control.recv()

    def fork(self) -> Worker:
        self._control.send(None)
        pid = self._control.recv()
        _, (descriptor,), _, _ = socket.recv_fds(self._line, 1, 1)
        with socket.socket(fileno=descriptor) as line:
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                line.setsockopt(
                    socket.SOL_SOCKET, option, struct.pack("ll", limits.TRANSFER_SECONDS, 0)
                )
            line.set_inheritable(False)
            return Worker(pid, Connection(line.detach()))

    def kill(self, worker: Worker) -> int:
        """Returns its exit code, which is minus the signal that it died of first."""
        try:
            self._control.send(worker.pid)
            return self._control.recv()
        finally:
            worker.connection.close()

    def close(self) -> None:
        """Its workers die with it."""
        self._process.kill()
        self._process.wait()
        self._control.close()
        self._line.close()


def usable_cpus() -> int:
    """The CPUs that this process may run on, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No cgroup, or no quota ("max").
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count

"""Hands jobs to workers, and replaces the workers that overrun or die."""

from __future__ import annotations

import contextlib
import logging
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import TYPE_CHECKING, Any, Literal

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.sandbox.workers import EngineWanted, Nursery, Worker, usable_cpus
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

if TYPE_CHECKING:
    from grammar_guard.sandbox.jobs import WorkerContext

logger = logging.getLogger(__name__)

TimeLimit = Literal["compile_seconds", "check_seconds"]


@dataclass(eq=False)
class _Task:
    job: Callable[[WorkerContext], Any]
    limit: TimeLimit
    future: Future[Any] = field(default_factory=Future)
    slow: bool = False
    retried: bool = False
    started: float = 0.0
    cpu_seconds: float | None = None

    def settle(self, outcome: Any) -> None:
        with contextlib.suppress(InvalidStateError):  # Cancelled just now.
            if isinstance(outcome, GuardError):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class Pool:
    """Slow jobs may hold only half of the workers, so that a quick one never waits for them.

    A job's future stays pending while it runs, so `cancel()` still works, and kills its worker.
    """

    def __init__(
        self,
        nursery: Nursery,
        vocab: Vocabulary,
        settings: Settings,
        on_restart: Callable[[], None] = lambda: None,
    ) -> None:
        nursery.prepare(vocab, settings)
        self._nursery, self._vocab, self._settings = nursery, vocab, settings
        self._on_restart = on_restart
        self._size = max(2, min(settings.workers, usable_cpus()))
        self._idle = [nursery.fork() for _ in range(self._size)]
        self._busy: dict[Worker, _Task] = {}
        self._checks: deque[_Task] = deque()
        self._new: deque[_Task] = deque()
        self._slow: deque[_Task] = deque()
        self._wake_receiver, self._wake_sender = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="grammar-guard-pool", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[WorkerContext], Any], limit: TimeLimit) -> Future[Any]:
        """The future holds the job's result, or a `GuardError`."""
        task = _Task(job, limit)
        (self._checks if limit == "check_seconds" else self._new).append(task)
        self._wake()
        return task.future

    def close(self) -> None:
        self._closed = True
        self._wake()
        self._thread.join()
        self._nursery.close()
        self._wake_receiver.close()
        self._wake_sender.close()

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._wake_sender.send(b".")

    def _serve(self) -> None:
        while not self._closed:
            try:
                self._start_tasks()
                self._collect()
                self._enforce_limits()
            except Exception:
                if threading.main_thread().is_alive():
                    logger.exception("Grammar Guard: the sandbox failed, and is starting again")
                    self._recover()

    def _start_tasks(self) -> None:
        while self._idle and (task := self._next_task()):
            if not task.future.cancelled():
                self._start(self._idle.pop(), task)

    def _start(self, worker: Worker, task: _Task) -> None:
        self._busy[worker] = task
        task.started, task.cpu_seconds = time.monotonic(), None
        try:
            worker.connection.send((task.job, getattr(self._settings, task.limit)))
        except OSError:
            self._handle_death(worker)

    def _next_task(self) -> _Task | None:
        if self._slow and self._slow_count() < self._size // 2:
            return self._slow.popleft()
        queue = self._checks or self._new
        return queue.popleft() if queue else None

    def _slow_count(self) -> int:
        return sum(task.slow for task in self._busy.values())

    def _collect(self) -> None:
        workers: dict[Any, Worker] = {w.connection: w for w in (*self._idle, *self._busy)}
        for ready in wait(
            [self._wake_receiver, *workers], limits.POOL_TICK_SECONDS if self._busy else None
        ):
            if ready is self._wake_receiver:
                self._wake_receiver.recv(4096)
                continue
            worker = workers[ready]
            try:
                outcome = worker.connection.recv()
            except (EOFError, OSError):
                self._handle_death(worker)
                continue
            if isinstance(outcome, EngineWanted):
                self._nursery.load(outcome)
                task = self._busy[worker]
                self._replace(worker)
                self._start(self._idle.pop(0), task)  # The new one: the others lack the engine.
                continue
            self._busy.pop(worker).settle(outcome)
            self._idle.append(worker)
            worker.jobs_done += 1
            if worker.jobs_done >= limits.JOBS_PER_WORKER:
                self._replace(worker)

    def _enforce_limits(self) -> None:
        now = time.monotonic()
        for worker, task in list(self._busy.items()):
            elapsed = now - task.started
            if task.future.cancelled():
                self._replace(worker)
            elif elapsed > getattr(self._settings, task.limit) + limits.HUNG_WORKER_SECONDS:
                self._replace(worker)
                self._on_restart()
                task.settle(self._explain(task, -signal.SIGPROF))
            elif (
                not task.slow
                and elapsed > limits.POOL_TICK_SECONDS
                and self._is_slow(worker, task, elapsed)
            ):
                task.slow = True
                if self._slow_count() > self._size // 2:
                    self._replace(worker)
                    self._slow.append(task)

    @staticmethod
    def _is_slow(worker: Worker, task: _Task, elapsed: float) -> bool:
        used = worker.cpu_seconds()
        if task.cpu_seconds is None:  # Most jobs end before this first reading.
            task.cpu_seconds = used
        return (
            used - task.cpu_seconds > limits.QUICK_JOB_CPU_SECONDS
            or elapsed > limits.QUICK_JOB_WALL_SECONDS
        )

    def _replace(self, worker: Worker) -> int:
        code = self._nursery.kill(worker)
        fresh = self._nursery.fork()
        if self._busy.pop(worker, None) is None:
            self._idle.remove(worker)
        self._idle.insert(0, fresh)
        return code

    def _handle_death(self, worker: Worker) -> None:
        task = self._busy.get(worker)
        code = self._replace(worker)
        self._on_restart()
        if task is None:
            return
        if code == -signal.SIGKILL and not task.retried:  # Perhaps the OOM killer: try again.
            task.retried = True
            self._start(self._idle.pop(0), task)  # The new one: the others may be dead too.
        else:
            task.settle(self._explain(task, code))

    def _explain(self, task: _Task, code: int) -> GuardError:
        doing = "compiling it" if task.limit == "compile_seconds" else "checking the reply"
        if code == -signal.SIGPROF:
            seconds = getattr(self._settings, task.limit)
            return over_limit(f"{doing} takes too long", task.limit, seconds)
        if code in (-signal.SIGSEGV, -signal.SIGBUS):
            detail = f"{doing} crashed the engine, as nesting past the stack limit does"
            return GuardError(Cause.LIMIT, detail)
        megabytes = self._settings.worker_memory_mb
        return over_limit(f"{doing} ran out of memory or aborted", "worker_memory_mb", megabytes)

    def _recover(self) -> None:
        """Starts a new nursery. The jobs that were running are run again."""
        self._new.extendleft(self._busy.values())
        for worker in (*self._idle, *self._busy):
            worker.connection.close()
        self._idle, self._busy = [], {}
        while not self._closed:
            self._on_restart()
            try:
                self._nursery.close()
                self._nursery = Nursery()
                self._nursery.prepare(self._vocab, self._settings)
                self._idle = [self._nursery.fork() for _ in range(self._size)]
                return
            except (EOFError, OSError):
                error = GuardError(Cause.INTERNAL, "the sandbox cannot start its workers")
                for queue in (self._checks, self._new, self._slow):
                    while queue:
                        queue.popleft().settle(error)
                time.sleep(1)

"""Has a worker read, compile and try a constraint (its *trial*), then loads it in this process."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.matcher import Engines
from grammar_guard.matcher.plan import Compiled, EngineName, Plan
from grammar_guard.sandbox.jobs import Check, Trial, TrialResult
from grammar_guard.sandbox.pool import Pool
from grammar_guard.sandbox.review import Review
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.matcher import BadWords


@dataclass(frozen=True)
class Prepared:
    """A constraint that is ready to serve."""

    compiled: Compiled
    engine: EngineName
    named_tokens: frozenset[int] = frozenset()
    """The control tokens that its masks may allow."""
    spelled_ends: frozenset[int] = frozenset()
    """The end ids whose text it holds."""
    closes: bool = False
    """Whether its replies have to close within their budget of tokens."""
    check: bytes | None = None
    deferred: tuple[str, ...] = ()
    seconds: float = 0
    """From submission, the sandbox included."""
    slowest_mask_seconds: float = 0
    """The slowest mask of its trial."""
    reports: bool = False
    """Whether its replies say how far the masks overruled the model."""
    quoting: Plan | None = None
    """Its plan, if that has quotes. `compiled` then takes any text for them."""

    @property
    def size_bytes(self) -> int:
        kept = (self.check or b"", self.quoting.table if self.quoting else b"", *self.deferred)
        return self.compiled.size_bytes + sum(map(len, kept))


class Compiler:
    """A worker hands over the automaton's finished table. For xgrammar and llguidance it hands over
    the source, since compiling again is quicker than serializing their grammars."""

    def __init__(
        self,
        nursery: Nursery,
        vocab: Vocabulary,
        settings: Settings,
        style: JsonStyle,
        on_restart: Callable[[], None] = lambda: None,
    ) -> None:
        self.engines = Engines(vocab, settings)
        self.engines.warm()
        self._style = style
        self._pool = Pool(nursery, vocab, settings, on_restart)
        self._quick = _start_thread(niceness=0)
        self._slow = _start_thread(niceness=limits.WORKER_NICENESS)
        self.bad_words = functools.lru_cache(limits.KEPT_BAD_WORDS)(self._index_words)
        """Indexes a request's phrases on a thread. `decodes` is as in `BadWords`."""

    def submit(self, constraint: Constraint) -> Future[Prepared]:
        """The future holds a `GuardError` for a refusal. Cancelling it stops the work."""
        prepared: Future[Prepared] = Future()
        started = time.perf_counter()

        def compile_here(trial: Future[TrialResult]) -> None:
            with contextlib.suppress(InvalidStateError):  # Cancelled or closed just now.
                try:
                    if not prepared.cancelled():
                        prepared.set_result(self._compile(trial.result(), started))
                        # Not on the slow thread, which could lose its CPU with the store locked.
                        self._quick.submit(prepared.result().compiled.rehearse)
                except BaseException as error:  # A Rust panic is not an `Exception`.
                    prepared.set_exception(as_guard_error(error))

        def after_trial(trial: Future[TrialResult]) -> None:
            if not trial.cancelled():
                slow = (
                    not trial.exception()
                    and trial.result().compile_seconds > limits.QUICK_LOAD_SECONDS
                )
                (self._slow if slow else self._quick).submit(compile_here, trial)

        trial = self._pool.submit(Trial(constraint, self._style), "compile_seconds")
        trial.add_done_callback(after_trial)
        # Weakly, since a cycle would keep an evicted grammar until a full garbage collection.
        running = weakref.ref(trial)
        prepared.add_done_callback(lambda _: (job := running()) and job.cancel())
        return prepared

    def with_prompt(self, plan: Plan, prompt: Sequence[int]) -> Future[Compiled]:
        """Indexes the prompt on a thread, for the plan's quotes."""

        def load() -> Compiled:
            try:
                return self.engines.compile(plan, prompt)
            except ValueError as error:
                raise GuardError(Cause.UNSATISFIABLE, str(error)) from None

        return (self._slow if len(prompt) > limits.QUICK_PROMPT else self._quick).submit(load)

    def _index_words(self, phrases: tuple[str, ...], decodes: bool) -> Future[BadWords]:
        return self._quick.submit(BadWords, self.engines.store, phrases, decodes)

    def check(self, check: bytes, reply: bytes) -> Future[None]:
        """Runs a final check. The future holds a `GuardError` if the reply fails it."""
        return self._pool.submit(Check(check, reply), "check_seconds")

    def review(self, constraint: Constraint) -> Future[list[str]]:
        """Warnings for a constraint that has passed its trial."""
        return self._pool.submit(Review(constraint), "compile_seconds")

    def close(self) -> None:
        self._pool.close()
        self._quick.shutdown(cancel_futures=True)
        self._slow.shutdown(cancel_futures=True)

    def _compile(self, result: TrialResult, started: float) -> Prepared:
        plan = result.plan
        compiled = self.engines.compile(plan)
        named, seconds = self.engines.named_tokens(plan), time.perf_counter() - started
        return Prepared(
            compiled,
            plan.engine,
            named,
            plan.spelled_tokens - named,
            plan.closes,
            result.check,
            result.deferred,
            seconds,
            result.slowest_mask_seconds,
            result.reports,
            plan if plan.quotes else None,
        )


def _start_thread(niceness: int) -> ThreadPoolExecutor:
    """One thread, with a stack larger than a worker's whatever the process's limit is."""
    executor = ThreadPoolExecutor(1, "grammar-guard-compile")
    usual = threading.stack_size(4 * limits.WORKER_STACK_BYTES)
    try:
        # On Linux, priority belongs to the thread.
        executor.submit(os.nice, niceness if sys.platform == "linux" else 0).result()
    finally:
        threading.stack_size(usual)
    return executor

"""Real worker processes, which `support/faults/sitecustomize.py` makes misbehave."""

import gc
import re
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import psutil
import pytest

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import Cause, GuardError
from grammar_guard.sandbox.compiler import Compiler
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.settings import Settings
from support.client import FAULT_ENV
from support.vocabularies import toy

SETTINGS = Settings(workers=2, compile_seconds=2, check_seconds=0.2, worker_memory_mb=256)


@pytest.fixture(scope="module")
def compiler():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", FAULT_ENV["PYTHONPATH"])
        vocab = toy([bytes([byte]) for byte in range(256)])
        compiler = Compiler(Nursery(), vocab, SETTINGS, JsonStyle())
        yield compiler
        compiler.close()


def submit(compiler, regex):
    return compiler.submit(Constraint("regex", regex))


def workers(compiler):
    return psutil.Process(compiler._pool._nursery._process.pid).children()


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    ("fault", "limit"),
    [
        ("HANG", "GRAMMAR_GUARD_COMPILE_SECONDS"),
        ("SPIN", "GRAMMAR_GUARD_COMPILE_SECONDS"),
        ("SEGFAULT", "stack limit"),
        ("MEMORY", "GRAMMAR_GUARD_WORKER_MEMORY_MB"),
    ],
)
def test_a_worker_that_overruns_or_dies_is_replaced(compiler, fault, limit, monkeypatch):
    if fault == "HANG":
        monkeypatch.setattr(limits, "HUNG_WORKER_SECONDS", 0)
    with pytest.raises(GuardError, match=limit) as refusal:
        submit(compiler, f"WORKER_{fault}").result(60)
    assert refusal.value.cause.status == 400
    monkeypatch.undo()
    assert submit(compiler, "a+").result(60).compiled.matcher().accept(ord("a"))
    assert len(workers(compiler)) == 2


def test_slow_jobs_do_not_hold_up_a_quick_one_and_die_when_cancelled(compiler):
    slow = [submit(compiler, f"WORKER_HANG {n}") for n in range(3)]
    submit(compiler, "quick").result(60)
    assert not any(future.done() for future in slow)
    assert all(future.cancel() for future in slow)
    assert eventually(lambda: not compiler._pool._busy)


def test_workers_have_low_priority(compiler):
    ours = psutil.Process().nice()
    assert eventually(lambda: all(w.nice() == min(ours + 10, 19) for w in workers(compiler)))


def test_workers_killed_from_outside_cost_no_request(compiler):
    for worker in workers(compiler):
        worker.kill()
    assert submit(compiler, "b+").result(60).engine


def test_a_killed_nursery_is_started_again(compiler):
    compiler._pool._nursery._process.kill()
    assert submit(compiler, "c+").result(300).engine


def test_the_final_check_runs_in_a_worker_under_its_own_limit(compiler):
    check = submit(compiler, r"(a+)+\1b|a*").result(60).check
    assert compiler.check(check, b"aab").result(60) is None
    assert compiler.check(check, b"ab").exception(60).cause is Cause.FINAL_CHECK
    assert "CHECK_SECONDS" in compiler.check(check, b"a" * 60).exception(60).detail


def test_the_sandbox_dies_with_its_server():
    script = """if True:
        import time
        from grammar_guard.sandbox.workers import Nursery
        from grammar_guard.settings import Settings
        from grammar_guard.vocab import Vocabulary
        nursery = Nursery()
        nursery.prepare(Vocabulary([bytes([b]) for b in range(256)] + [b"<e>"], [256]), Settings())
        worker = nursery.fork()
        print("up", flush=True)
        time.sleep(600)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        family = psutil.Process(server.pid).children(recursive=True)
        server.kill()

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(family) == 2 and eventually(lambda: all(map(is_gone, family)))


def test_a_dropped_grammar_is_freed_with_no_garbage_collection(compiler):
    gc.disable()
    try:
        compiled = weakref.ref(submit(compiler, "a+b").result().compiled)
        submit(compiler, "the next job").result()
        assert eventually(lambda: compiled() is None)
    finally:
        gc.enable()


def test_a_crash_runs_no_handler_that_could_pass_for_an_overrun(compiler):
    def catches_segfaults(worker):
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{worker.pid}/status").read_text())[1]
        return int(caught, 16) >> (signal.SIGSEGV - 1) & 1

    assert eventually(lambda: not any(map(catches_segfaults, workers(compiler))))

"""The other ways to start SGLang, and the refusals to."""

import json
import os
import subprocess
import sys

import pytest

from support.client import FAULT_ENV
from support.configurations import ONLY_LLAMA, PRELOADED, ROOT, python_of
from support.models import tiny_llama3
from support.server import free_port

pytestmark = pytest.mark.server

MOVED_SEAM = """
import runpy
from sglang.srt.managers.scheduler import Scheduler

del Scheduler.maybe_sleep_on_idle
runpy.run_module("sglang.launch_server", run_name="__main__")
"""

CHANGED_FUNCTION = MOVED_SEAM.replace(
    "del Scheduler.maybe_sleep_on_idle", "Scheduler.maybe_sleep_on_idle = lambda self, new=1: None"
)

OLD_TREE_HOOK = """
from types import SimpleNamespace

import torch
from sglang.srt.plugins import load_plugins

load_plugins()
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_utils import GrammarTree, build_grammar_vocab_mask

from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.host.backend import start_runtime
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.opening import ReplyRules, end_rules
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.vocab import Vocabulary

vocab = Vocabulary([b"a", b"b", b"c", b"<e>"], [3])
state = start_runtime(Nursery(), vocab, JsonStyle())
state.scheduler = SimpleNamespace(spec_algorithm=SpeculativeAlgorithm.DFLASH)
constraint = Constraint("regex", "ab|c")
compiled = state.compiler.submit(constraint).result().compiled
guard = GuardedMatcher(compiled.matcher, ReplyRules(end_rules(vocab)), vocab, state.settings)
reqs = [SimpleNamespace(grammar=g) for g in (None, RequestGrammar(guard, constraint))]
links = [[1, -1, -1, -1], [-1, 2, 3, -1], [0, 0, -1, 2]]
mask = build_grammar_vocab_mask(
    reqs=reqs,
    tree=GrammarTree.from_host(*(torch.tensor([row, row]) for row in links)),
    sampling_info=SimpleNamespace(vocab_size=4),
    device="cpu",
    barrier=None,
)
logits = torch.zeros(8, 4)
mask.apply(logits)
print(*("".join(t for t, x in zip("abce", row) if x == 0) for row in logits))
logits[6, 1] = float("nan")
mask.apply(logits)
print({index: (fault.offset, fault.cause.value) for index, fault in state.step.read()[0].items()})
"""


def run(*command, **env):
    command = [str(part) for part in command]
    env = os.environ | ONLY_LLAMA | env
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)


@pytest.fixture(scope="module")
def engine_saw():
    done = run(sys.executable, ROOT / "test/support/engine_program.py", tiny_llama3())
    assert done.returncode == 0, done.stderr
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"ray"')))


def test_the_engine_is_guarded_and_ray_and_mlx_are_refused(engine_saw):
    assert "loads no plugins in Ray" in engine_saw["ray"]["message"]
    assert "MLX" in engine_saw["mlx"]["message"]
    assert engine_saw["guarded"] == "yes"


def test_the_engine_takes_a_schema_as_a_dict_and_refuses_other_types(engine_saw):
    assert engine_saw["dict"] == "7"
    for name, said in (
        ("compiled", "not Pattern"),
        ("falsy", "not int"),
        ("set in a schema", "set"),
    ):
        assert engine_saw[name]["cause"] == "invalid_constraint"
        assert said in engine_saw[name]["message"]


def test_a_large_batch_of_new_constraints_waits_its_turn(engine_saw):
    assert engine_saw["batch"] == [str(index) for index in range(700)]


def test_a_batchs_error_names_its_item_and_the_example_gets_each_outcome(engine_saw):
    for name, cause in (("failed item", "final_check"), ("mistyped item", "invalid_constraint")):
        error = engine_saw[name]
        assert (error["cause"], error["index"]) == (cause, 1) and "item 1" in error["message"]
    answer, day, refusal = engine_saw["each"]
    assert answer in ("yes", "no") and 1 <= int(day) <= 31 and refusal == "invalid_constraint"


def test_a_moved_seam_stops_the_server():
    done = run(sys.executable, "-c", MOVED_SEAM, "--model-path", tiny_llama3())
    assert done.returncode == 1
    assert "Grammar Guard cannot start: cannot hook" in done.stderr.splitlines()[-2]


def test_a_changed_function_stops_the_server_if_the_operator_asks():
    command = sys.executable, "-c", CHANGED_FUNCTION, "--model-path", tiny_llama3()
    done = run(*command, GRAMMAR_GUARD_REQUIRE_TESTED_SGLANG="on")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-2].endswith("Scheduler.maybe_sleep_on_idle")


def refusal_of(*flags, **env):
    launch = ("-m", "sglang.launch_server", "--model-path", tiny_llama3(), "--port", free_port())
    done = run(sys.executable, *launch, *flags, **env)
    assert done.returncode != 0 and "Grammar Guard cannot start: " in done.stderr, done.stderr
    return done.stderr.rpartition("Grammar Guard cannot start: ")[2]


def test_ranks_that_differ_do_not_start():
    other = json.dumps({"GRAMMAR_GUARD_MAX_DEPTH": "99", "GRAMMAR_GUARD_PRELOAD": str(PRELOADED)})
    said = refusal_of("--tp", 2, FAULT_ENV_OF_RANK_1=other, **FAULT_ENV)
    assert "GRAMMAR_GUARD_MAX_DEPTH is 128 on rank 0 and 99 on rank 1" in said
    assert f"{PRELOADED} on rank 1 is not on rank 0" in said


def test_a_scheduler_without_the_guard_does_not_start():
    assert "came up without the guard" in refusal_of(FAULT_UNGUARDED_CHILDREN="1", **FAULT_ENV)


def test_a_bad_setting_stops_sglang_serve():
    sglang = os.path.join(os.path.dirname(sys.executable), "sglang")
    done = run(sglang, "serve", "--model-path", tiny_llama3(), GRAMMAR_GUARD_WORKERS="many")
    assert done.returncode == 1 and "cannot start: GRAMMAR_GUARD_WORKERS" in done.stderr


def test_the_tree_hook_of_0_5_23_and_its_faults_under_dflash():
    done = run(python_of("0.5.23"), "-c", OLD_TREE_HOOK)
    masks, faults = "abce abce abce abce ac b abce e", {1: (2, "bad_logits")}
    assert done.stdout.endswith(f"{masks}\n{faults}\n"), done.stderr

"""The other ways to start SGLang, and the refusals to."""

import os
import subprocess
import sys

import pytest

from support.configurations import ONLY_LLAMA, python_of
from support.models import tiny_llama3

pytestmark = pytest.mark.server

ENGINE = """
import sys
import sglang as sgl

if __name__ == "__main__":
    from sglang.srt.entrypoints.engine import Engine

    RayEngine = type("RayEngine", (Engine,), {"__module__": "sglang.srt.ray.engine"})
    try:
        RayEngine(model_path=sys.argv[1])
    except RuntimeError as error:
        print(error)

    engine = sgl.Engine(model_path=sys.argv[1])
    print("reply:", engine.generate("Hi", {"regex": r"\\Ayes\\Z", "min_new_tokens": 9})["text"])
    engine.shutdown()
"""

MOVED_SEAM = """
import runpy
from sglang.srt.managers.scheduler import Scheduler

del Scheduler.maybe_sleep_on_idle
runpy.run_module("sglang.launch_server", run_name="__main__")
"""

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
from grammar_guard.request.ending import EndRules
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.vocab import Vocabulary

vocab = Vocabulary([b"a", b"b", b"c", b"<e>"], [3])
state = start_runtime(Nursery(), vocab, JsonStyle())
state.scheduler = SimpleNamespace(spec_algorithm=SpeculativeAlgorithm.DFLASH)
constraint = Constraint("regex", "ab|c")
compiled = state.compiler.submit(constraint).result().compiled
guard = GuardedMatcher(compiled.matcher, EndRules(vocab, [3]), state.settings)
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
print({index: (fault.offset, fault.cause.value) for index, fault in state.step.read().items()})
"""


def run(*command, **env):
    command = [str(part) for part in command]
    env = os.environ | ONLY_LLAMA | env
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)


def test_the_engine_is_guarded_and_ray_is_refused(tmp_path):
    (tmp_path / "main.py").write_text(ENGINE)
    done = run(sys.executable, tmp_path / "main.py", tiny_llama3())
    assert "loads no plugins in Ray" in done.stdout and "reply: yes\n" in done.stdout, done.stderr


def test_a_moved_seam_stops_the_server():
    done = run(sys.executable, "-c", MOVED_SEAM, "--model-path", tiny_llama3())
    assert done.returncode == 1
    assert "Grammar Guard cannot start: cannot hook" in done.stderr.splitlines()[-2]


def test_a_bad_setting_stops_sglang_serve():
    sglang = os.path.join(os.path.dirname(sys.executable), "sglang")
    done = run(sglang, "serve", "--model-path", tiny_llama3(), GRAMMAR_GUARD_WORKERS="many")
    assert done.returncode == 1 and "cannot start: GRAMMAR_GUARD_WORKERS" in done.stderr


def test_the_tree_hook_of_0_5_23_and_its_faults_under_dflash():
    done = run(python_of("0.5.23"), "-c", OLD_TREE_HOOK)
    masks, faults = "abce abce abce abce ac b abce e", {1: (2, "bad_logits")}
    assert done.stdout.endswith(f"{masks}\n{faults}\n"), done.stderr

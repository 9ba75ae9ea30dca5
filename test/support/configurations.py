"""The servers that the tests and benchmarks run."""

import random
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from support.client import FAULT_ENV
from support.models import tiny_draft, tiny_eagle_draft, tiny_llama3
from support.server import Server, free_port

ROOT = Path(__file__).parents[2]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A pool so small that a dozen long requests force retraction.
CRAMPED = ["--max-total-tokens", 2400, "--chunked-prefill-size", 64, "--enable-mixed-chunk"]
PARSERS = ["--reasoning-parser", "qwen3", "--tool-call-parser", "llama3"]
# Each character of a whitespace run can be a step. The 0.5.23 server keeps the default bound.
TERSE = {"GRAMMAR_GUARD_MAX_WHITESPACE": "8"}
PRELOADED = Path(__file__).with_name("preloaded.json")


def _other_architectures():
    folder = Path(find_spec("sglang").origin).parent / "srt/models"
    return ",".join(path.stem for path in folder.glob("*.py") if "llama" not in path.stem)


# Importing every architecture is a fifth of a boot.
ONLY_LLAMA = {"SGLANG_DISABLED_MODEL_ARCHS": _other_architectures()}


def speculation(algorithm, draft, steps, top_k, tokens):
    return [
        *("--speculative-algorithm", algorithm, "--speculative-draft-model-path", draft),
        *("--speculative-num-steps", steps, "--speculative-eagle-topk", top_k),
        *("--speculative-num-draft-tokens", tokens),
    ]


def without_draft_model(algorithm, tokens):
    return ["--speculative-algorithm", algorithm, "--speculative-num-draft-tokens", tokens]


def eagle_tree():
    return speculation("EAGLE", tiny_eagle_draft(), 3, 3, 6)


FLAGS = {
    "overlap": lambda: [*CRAMPED, *PARSERS],
    "normal": lambda: [
        *CRAMPED,
        *PARSERS,
        *("--disable-overlap-schedule", "--enable-strict-thinking"),
        "--constrained-json-disable-any-whitespace",
    ],
    "eagle": lambda: [*eagle_tree(), *PARSERS],
    "ngram": lambda: without_draft_model("NGRAM", 6),
    "standalone": lambda: [
        *speculation("STANDALONE", tiny_draft(), 3, 1, 4),
        "--disable-overlap-schedule",
    ],
    "grammar-tp2": lambda: [
        *without_draft_model("GRAMMAR", 8),
        *("--tp", 2, "--enable-streaming-session", "--enable-custom-logit-processor"),
        *PARSERS,
    ],
    "0.5.23": lambda: [*CRAMPED, *PARSERS, "--enable-streaming-session"],
    "trainer": list,
    "stock": list,
    "default": list,
}


def python_of(release):
    """The interpreter of the environment that holds an older SGLang, set up if need be."""
    setup = subprocess.run([ROOT / "scripts/setup", release], check=True, stdout=subprocess.PIPE)
    return Path(setup.stdout.decode().strip()) / "bin/python"


class ScriptedServer(Server):
    def __init__(self):
        super().__init__("")
        self._command = [ROOT / "scripts/serve", "--port", self.url.rpartition(":")[2]]


class TrainerServer(Server):
    """Takes and returns token ids, lets its weights be updated, and is started by `sgl.Runtime`."""

    ADMIN_KEY = "trainer"

    def __init__(self, env, python=sys.executable):
        port = free_port(random.sample(range(20_000, 30_000), 20))  # It takes none above 40,000.
        super().__init__("", env=env, port=port)
        options = {
            "model_path": str(tiny_llama3()),
            "port": port,
            "admin_api_key": self.ADMIN_KEY,
            "skip_tokenizer_init": True,
            "enable_metrics": True,
            "launch_timeout": 900,
        }
        program = f"import signal, sglang; kept = sglang.Runtime(**{options}); signal.pause()"
        self._command = [python, "-c", program]


def named_server(name):
    """The tiny model, with metrics and fault injection; or for "default", `scripts/serve`."""
    if name == "default":
        return ScriptedServer()
    env = ONLY_LLAMA | ({"GRAMMAR_GUARD": "off"} if name == "stock" else FAULT_ENV)
    env["GRAMMAR_GUARD_PRELOAD"] = str(PRELOADED)
    if name == "trainer":
        return TrainerServer(env)
    python, env = (python_of(name), env) if name == "0.5.23" else (sys.executable, env | TERSE)
    return Server(tiny_llama3(), [*FLAGS[name](), "--enable-metrics"], env, python=python)

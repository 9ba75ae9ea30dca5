"""The servers that the tests and benchmarks run."""

import random
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from support.client import FAULT_ENV
from support.deployments import Pair
from support.models import (
    tiny_draft,
    tiny_eagle3_draft,
    tiny_eagle_draft,
    tiny_llama3,
    tiny_mtp,
    tiny_qwen3,
)
from support.server import Server, free_port

ROOT = Path(__file__).parents[2]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A pool so small that a dozen long requests force retraction.
CRAMPED = ["--max-total-tokens", 2400, "--chunked-prefill-size", 64, "--enable-mixed-chunk"]
PARSERS = ["--reasoning-parser", "qwen3", "--tool-call-parser", "llama3"]
ROUTABLE = ["--served-model-name", "default"]  # smg looks a model up by its name.
# Each character of a whitespace run can be a step. The 0.5.23 server keeps the default bound.
TERSE = {"GRAMMAR_GUARD_MAX_WHITESPACE": "8"}
PRELOADED = Path(__file__).with_name("preloaded.json")


def _only(*families):
    """Importing every architecture is a fifth of a boot."""
    folder = Path(find_spec("sglang").origin).parent / "srt/models"
    others = (path.stem for path in folder.glob("*.py") if not path.stem.startswith(families))
    return {"SGLANG_DISABLED_MODEL_ARCHS": ",".join(others)}


ONLY_LLAMA = _only("llama")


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
    "eagle": lambda: [*eagle_tree(), *PARSERS],
    "grammar-tp2": lambda: [
        *without_draft_model("GRAMMAR", 8),
        *("--tp", 2, "--enable-streaming-session", "--enable-custom-logit-processor"),
        *PARSERS,
    ],
    "normal": lambda: [
        *CRAMPED,
        *PARSERS,
        *("--disable-overlap-schedule", "--enable-strict-thinking"),
        "--constrained-json-disable-any-whitespace",
    ],
    "ngram": lambda: without_draft_model("NGRAM", 6),
    "standalone": lambda: [
        *speculation("STANDALONE", tiny_draft(), 3, 1, 4),
        "--disable-overlap-schedule",
    ],
    "eagle3": lambda: speculation("EAGLE3", tiny_eagle3_draft(), 3, 3, 6),
    "mtp": lambda: speculation("NEXTN", tiny_mtp(), 3, 1, 4),
    "eagle-tp2": lambda: [*eagle_tree(), *PARSERS, "--tp", 2],
    "dp2": lambda: [*PARSERS, *ROUTABLE, "--dp-size", 2, "--tokenizer-worker-num", 2],
    "dp-attention": lambda: [*PARSERS, "--tp", 2, "--attn-dp-size", 2],
    "pp2": lambda: [*PARSERS, "--pp-size", 2],
    "pd": lambda: [*PARSERS, *ROUTABLE],
    "pd-grammar": lambda: [*PARSERS, *ROUTABLE, *without_draft_model("GRAMMAR", 8)],
    "0.5.23": lambda: [*CRAMPED, *PARSERS, "--enable-streaming-session"],
    "trainer": list,
    "stock": list,
    "default": list,
}
"""By the server's name, in the order in which the tests use them."""

DEFAULT_TIER = ("overlap", "eagle", "grammar-tp2")
"""The servers of `scripts/test`. The others need `--full`."""
TOPOLOGIES = ("eagle-tp2", "dp2", "dp-attention", "pp2", "pd", "pd-grammar")
CORRECTED = ("standalone", "eagle3", "mtp", "eagle-tp2")
"""The servers on which the grammar corrects a draft head."""
IN_DETAIL = ("overlap", "eagle")
"""The servers that get each request case and each injected fault as a test of its own."""
IN_BULK = ("grammar-tp2", "normal", "ngram", *TOPOLOGIES, "0.5.23")
"""Those that get them all in one batch, which takes a tenth of the time."""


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


def tiny_server(name, flags=(), env=None, python=sys.executable, router="smg"):
    """The tiny model under `FLAGS[name]`, and `flags` too. `router` fronts a pair."""
    flags, env = [*FLAGS[name](), *flags], ONLY_LLAMA | (env or {})
    if name.startswith("pd"):
        backup = ["--disaggregation-decode-retraction-backup", "cpu_tensor"]
        chunks = ["--chunked-prefill-size", 64]
        return Pair(tiny_llama3(), [*flags, *chunks], [*flags, *backup], env, router)
    if name == "dp-attention":
        return Server(tiny_qwen3(), flags, env | _only("qwen3"))
    if name == "mtp":
        return Server(tiny_mtp(), flags, env | _only("mimo"))
    return Server(tiny_llama3(), flags, env, python=python)


def named_server(name):
    """The tiny model, with metrics and fault injection; or for "default", `scripts/serve`."""
    if name == "default":
        return ScriptedServer()
    env = {"GRAMMAR_GUARD": "off"} if name == "stock" else dict(FAULT_ENV)
    env["GRAMMAR_GUARD_PRELOAD"] = str(PRELOADED)
    if name == "eagle-tp2":  # One rank then serves with the reference, and has to agree even so.
        env["FAULT_KERNEL"] = "1"
    if name in CORRECTED:
        env["GRAMMAR_GUARD_CORRECT_DRAFTS"] = "on"
    if name == "eagle":  # One of SGLang's functions then differs from the tested one.
        env["FAULT_NEW_RELEASE"] = "1"
    if name == "trainer":
        return TrainerServer(ONLY_LLAMA | env)
    if name == "0.5.23":
        return tiny_server(name, ["--enable-metrics"], env, python_of(name))
    return tiny_server(name, ["--enable-metrics"], env | TERSE)

"""A user's script for the offline Engine. It prints what it saw as JSON. Usage: ... MODEL"""

import json
import re
import runpy
import sys
from pathlib import Path

import sglang as sgl

EXAMPLE = Path(__file__).parents[2] / "docs/examples/offline_batch.py"
BATCH = 700


def outcome(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)["text"]
    except Exception as error:
        return {"message": str(error)} | vars(error)


def main(model):
    from sglang.srt.entrypoints.engine import Engine
    from sglang.srt.environ import envs

    ray_engine = type("RayEngine", (Engine,), {"__module__": "sglang.srt.ray.engine"})
    seen = {"ray": outcome(ray_engine, model_path=model)}
    with envs.SGLANG_USE_MLX.override(True):
        seen["mlx"] = outcome(Engine._launch_subprocesses)
    with sgl.Engine(model_path=model) as engine:
        for name, params in {
            "compiled": {"regex": re.compile("a|b")},
            "falsy": {"ebnf": 0},
            "set in a schema": {"json_schema": {"enum": {1}}},
            "dict": {"json_schema": {"enum": [7]}},
            "guarded": {"regex": r"\Ayes\Z", "min_new_tokens": 9},
        }.items():
            seen[name] = outcome(engine.generate, "Hi", params)
        failing = {"regex": r"(\w)(?!\1)\w", "logit_bias": {64: 100}}
        for name, params in {"failed item": failing, "mistyped item": {"regex": 1}}.items():
            seen[name] = outcome(engine.generate, ["Hi"] * 2, [{"regex": "a"}, params])
        regexes = [{"regex": str(index), "temperature": 0} for index in range(BATCH)]
        seen["batch"] = [reply["text"] for reply in engine.generate(["Hi"] * BATCH, regexes)]
        example = runpy.run_path(str(EXAMPLE))
        results = example["generate_each"](engine, example["ITEMS"])
        seen["each"] = [getattr(result, "cause", None) or result["text"] for result in results]
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])

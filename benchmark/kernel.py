"""Times the mask kernel against others, and against the floor that memory sets.

    python benchmark/kernel.py [--json]

`ours` only masks. `fused` masks and screens in one pass, as the server does, and `screen` is the
second screen, at the sampler. `speedup` is the best rival's time over that of `ours`, and `floor`
is the time of `fused` over the time to write every logit.

It needs only torch. Whatever else is missing (the C++ library, xgrammar, SGLang, the Llama 3
tokenizer, a GPU) is left out, with a note.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "sgl-kernel"), str(ROOT / "test")]

from grammar_guard_kernel import (  # noqa: E402
    apply_token_bitmask,
    kernel_name,
    mask_and_screen,
    screen_logits,
)
from grammar_guard_kernel.measures import Measures  # noqa: E402
from grammar_guard_kernel.ops import mask_and_measure  # noqa: E402

VOCABULARY = 128_256
CPU_BATCH = 64
GPU_BATCHES = (1, 8, 64, 512, 4096)
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
XGRAMMAR = "xgrammar.kernels.apply_token_bitmask_inplace_{0}:apply_token_bitmask_inplace_{0}"
CPU_RIVALS = {"xgrammar": XGRAMMAR.format("cpu")}
GPU_RIVALS = {
    "xgrammar": XGRAMMAR.format("cuda"),
    "sglang": "sglang.kernels.ops.grammar.bitmask_ops:apply_token_bitmask_inplace_triton",
}

Apply = Callable[[torch.Tensor, torch.Tensor], object]


def real_masks() -> torch.Tensor:
    """The mask before each token of the valid replies in the project's schema cases."""
    import xgrammar

    from support import vocabularies

    tokenizer = vocabularies.load("llama3")
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=VOCABULARY)
    compiler = xgrammar.GrammarCompiler(info, max_threads=1)
    masks = []
    for line in (ROOT / "test/cases/constraints.jsonl").read_text("utf-8").splitlines():
        case = json.loads(line)
        schema = json.dumps(case.get("json_schema"))
        # Stock xgrammar takes seconds over a pattern or a length.
        slow = "pattern" in schema or "Length" in schema
        if "json_schema" not in case or not case.get("accept") or slow:
            continue
        try:
            matcher = xgrammar.GrammarMatcher(compiler.compile_json_schema(schema))
        except RuntimeError:
            continue
        for token in tokenizer.encode(case["accept"][0], add_special_tokens=False)[:64]:
            masks.append(xgrammar.allocate_token_bitmask(1, VOCABULARY))
            matcher.fill_next_token_bitmask(masks[-1])
            if not matcher.accept_token(token):
                break
    return torch.cat(masks)


def random_masks(*shares: float) -> torch.Tensor:
    allowed = torch.rand(len(shares), VOCABULARY // 32, 32) < torch.tensor(shares)[:, None, None]
    return (allowed.long() << torch.arange(32)).sum(-1).int()


def unpack(bitmask: torch.Tensor) -> torch.Tensor:
    shifts = torch.arange(32, dtype=torch.int32, device=bitmask.device)
    return ((bitmask[:, :, None] >> shifts) & 1).flatten(1).bool()


def mask_sets() -> dict[str, torch.Tensor]:
    try:
        masks = real_masks()
    except Exception as error:
        print(f"note: random masks stand in for real ones ({type(error).__name__}: {error})")
        return {
            "random": random_masks(*[0.96, 0.003, 0.0001] * 8),
            "nearly all masked": random_masks(*[0.003, 0.0001] * 8),
        }
    shares = torch.cat([unpack(rows).float().mean(1) for rows in masks.split(64)])
    print(f"{len(masks)} real masks; {(shares > 0.5).float().mean():.0%} allow most tokens")
    return {
        "real": masks,
        "nearly all masked": masks[shares < 0.02],
        "nearly all allowed": masks[shares > 0.5],
    }


def masked_fill(logits: torch.Tensor, bitmask: torch.Tensor) -> None:
    logits.masked_fill_(~unpack(bitmask), -math.inf)


def load_rivals(paths: dict[str, str], device: str) -> dict[str, Apply]:
    rivals = {}
    for name, path in paths.items():
        module, function = path.split(":")
        try:
            apply = getattr(import_module(module), function)
            apply(torch.zeros(1, VOCABULARY, device=device), random_masks(0.5).to(device))
        except Exception as error:
            print(f"note: {name}'s {device} kernel cannot be loaded ({type(error).__name__})")
        else:
            rivals[name] = apply
    return rivals or {"masked_fill_": masked_fill}


def cpu_ms(call: Callable[[], object]) -> float:
    started = time.thread_time()
    call()
    return (time.thread_time() - started) * 1e3


def gpu_ms(call: Callable[[], object], launches: int = 20) -> float:
    """Back to back, so that a small batch shows the cost of a launch."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(launches):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1e3 / launches


def measure(
    masks: torch.Tensor, batch: int, dtype: torch.dtype, device: str, rivals: dict[str, Apply]
) -> dict[str, float]:
    """The median of each contender. They take turns, so that noise falls on all alike."""
    bitmask = masks[random.Random(0).choices(range(len(masks)), k=batch)].to(device)
    fresh = torch.randn(batch, VOCABULARY, dtype=dtype, device=device)
    numbers = torch.arange(batch, dtype=torch.int32, device=device)
    logits, fused, expected = fresh.clone(), fresh.clone(), fresh.clone()
    mask_and_screen(fused, bitmask, numbers)
    apply_token_bitmask(logits, bitmask)
    next(iter(rivals.values()))(expected, bitmask)
    if not torch.equal(logits, expected) or not torch.equal(fused, expected):
        raise SystemExit("the kernels disagree")

    measures = Measures(numbers, fresh.float()[:, :4].clone(), fresh.float().clone())
    contenders: dict[str, Apply] = {
        "ours": apply_token_bitmask,
        **rivals,
        "write all": lambda logits, _: logits.fill_(-math.inf),
        "fused": lambda logits, pool: mask_and_screen(logits, pool, numbers),
        "measured": lambda logits, pool: mask_and_measure(logits, pool, numbers, None, measures),
        "screen": lambda logits, _: screen_logits(logits),
    }
    if dtype != torch.float32:  # SGLang's logits are, and only those have a kernel.
        del contenders["measured"]
    timer = cpu_ms if device == "cpu" else gpu_ms
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(9):
        for name, call in contenders.items():
            logits.copy_(fresh)
            times[name].append(timer(lambda call=call: call(logits, bitmask)))
    return {name: statistics.median(values) for name, values in times.items()}


def run(device: str, sets: dict[str, torch.Tensor]) -> list[dict[str, object]]:
    rivals = load_rivals(CPU_RIVALS if device == "cpu" else GPU_RIVALS, device)
    where = "one thread" if device == "cpu" else torch.cuda.get_device_name()
    print(f"\n{kernel_name(device)}, {where}, {VOCABULARY} tokens; median ms")
    columns = ["ours", *rivals, "write all", "fused", "measured", "screen"]
    headings = (f"{column:>10}" for column in [*columns, "speedup", "floor"])
    print(f"{'masks':<20}{'dtype':<6}{'batch':>6}", *headings)
    results = []
    for name, masks in sets.items():
        for label, dtype in DTYPES.items():
            for batch in (CPU_BATCH,) if device == "cpu" else GPU_BATCHES:
                ms = measure(masks, batch, dtype, device, rivals)
                ratios = {
                    "speedup": min(ms[rival] for rival in rivals) / ms["ours"],
                    "floor": ms["fused"] / ms["write all"],
                }
                cells = [f"{ms.get(column, math.nan):>10.3f}" for column in columns]
                cells += [f"{ratio:>9.2f}x" for ratio in ratios.values()]
                print(f"{name:<20}{label:<6}{batch:>6}", *cells)
                results.append({"masks": name, "dtype": label, "batch": batch, "ms": ms, **ratios})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true", help="end with the figures as one line")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    sets = mask_sets()
    if kernel_name("cpu") == "torch":
        print("note: the C++ library is not built, so the CPU figures are the torch fallback's")
    report = {"cpu_kernel": kernel_name("cpu"), "cpu": run("cpu", sets), "gpu": None}
    if torch.cuda.is_available():
        report["gpu"] = run("cuda", sets)
    else:
        print("\nnote: no GPU, so the Triton kernel was not timed")
    if args.json:
        print(json.dumps(report))


if __name__ == "__main__":
    main()

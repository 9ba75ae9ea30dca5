"""An SGLang plugin that makes the random model write a script, and lets a test choose the parsers.

A script is a JSON list of strings between `⟦` and `⟧` in the prompt. Each string is tokenized on
its own. The model prefers those tokens, then any other spelling of the same text. Once the script
is over, or a mask has turned the model aside, it prefers whatever ends the reply soonest.
"""

import functools
import json
import multiprocessing
import re
import sys
from importlib.util import find_spec
from itertools import accumulate
from types import SimpleNamespace

from grammar_guard.hooks import Hook, apply

_LONGEST_TOKEN = 32
_ENDINGS = ('"', "}", "]", ",", "</", "<", ":", "1")
_PARAMETER, _CALL_END = b"<parameter=", b"</parameter>\n</function>"

here = SimpleNamespace(reqs=[], tokenizer=None, lengths=None, barrier=None, servings=[])


@functools.cache
def vocabulary():
    from grammar_guard.host import runtime

    pieces = runtime.active.vocab.pieces
    return pieces, {piece: token for token, piece in enumerate(pieces)}


@functools.lru_cache(maxsize=256)
def script_in(prompt):
    """The script's bytes, and by offset its own token there."""
    found = here.tokenizer and re.findall("⟦(.*?)⟧", here.tokenizer.decode(prompt))
    if not found:
        return None
    encode = functools.partial(here.tokenizer.encode, add_special_tokens=False)
    tokens = [token for part in json.loads(found[-1]) for token in encode(part)]
    pieces = [vocabulary()[0][token] for token in tokens]
    return b"".join(pieces), dict(zip(accumulate(map(len, pieces), initial=0), tokens))  # noqa: B905


def preferences(script, output):
    """The logits to set, by token."""
    (text, own), (pieces, ids) = script, vocabulary()
    written = b"".join(pieces[token] for token in output)
    logits = {ids[ending.encode()]: 90 - rank for rank, ending in enumerate(_ENDINGS)}
    logits[here.tokenizer.eos_token_id] = 100
    rest = b""
    if text.startswith(written):
        rest = text[len(written) :]
    elif written.rfind(_PARAMETER) > written.rfind(_CALL_END):
        done = max(n for n in range(len(_CALL_END)) if written.endswith(_CALL_END[:n]))
        rest = _CALL_END[done:]
    starts = (rest[:size] for size in range(1, min(len(rest), _LONGEST_TOKEN) + 1))
    logits |= {ids[start]: 200 + len(start) for start in starts if start in ids}
    if text.startswith(written) and len(written) in own:
        logits[own[len(written)]] = 300
    return logits


def steer(logits, lengths, drafted=None):
    """`lengths` counts the tokens before each row's, and `drafted` has the drafts among those."""
    width = len(lengths) // max(len(here.reqs), 1)
    for index, req in enumerate(here.reqs):
        if (script := script_in(tuple(req.origin_input_ids))) is None:
            continue
        guard = drafted and guard_of(req)
        known = guard.tokens if guard else req.output_ids
        for row in range(index * width, (index + 1) * width):
            drafts = drafted[row] if drafted else []
            count = max(lengths[row] - len(req.origin_input_ids) - len(drafts), 0)
            output = list(known[:count])
            while len(output) < count:  # The scheduler has not seen the last step's.
                guess = preferences(script, output)
                output.append(max(guess, key=guess.get))
            wanted = preferences(script, output + drafts)
            logits[row, list(wanted)] = logits.new_tensor(list(wanted.values()))


def guard_of(req):
    return getattr(req.grammar, "guard", None)


def on_run_batch(original, scheduler, batch, *args, **kwargs):
    here.reqs, here.tokenizer = list(batch.reqs), scheduler.tokenizer
    here.barrier = getattr(scheduler.tp_worker, "sampling_barrier", None)
    return original(scheduler, batch, *args, **kwargs)


def on_sample(original, runner, output, batch, *args, **kwargs):
    if not runner.is_draft_worker:
        steer(output.next_token_logits, batch.seq_lens.tolist())
    return original(runner, output, batch, *args, **kwargs)


def on_forward(original, runner, batch, *args, **kwargs):
    if batch.forward_mode.is_target_verify():
        here.lengths = (batch.positions + 1).tolist()
    return original(runner, batch, *args, **kwargs)


def on_adjust(original, step, output, **kwargs):
    drafted = None
    if (tree := kwargs["host_tree"]) is not None:
        if here.barrier is not None:
            here.barrier()
        drafted = tree.uncommitted_output_ids([[] for _ in here.reqs])
    steer(output.next_token_logits, here.lengths, drafted)
    return original(step, output, **kwargs)


def on_serving(original, serving, *args, **kwargs):
    from sglang.srt.entrypoints.http_server import app

    original(serving, *args, **kwargs)
    if not here.servings:
        app.add_api_route("/use_parsers", use_parsers, methods=["POST"])
    parsers = ("tool_call_parser", "reasoning_parser", "_reasoning_detector")
    here.servings.append((serving, {name: getattr(serving, name) for name in parsers}))


def use_parsers(tools: str | None = None, reasoning: bool = True):
    """As if the server had started with this tool parser, and with or without its reasoning parser.

    Only the HTTP side knows the tool parser, and only it tells the scheduler to expect reasoning.
    """
    for serving, started_with in here.servings:
        vars(serving).update(started_with)
        serving.tool_call_parser = tools or serving.tool_call_parser
        if not reasoning:
            serving.reasoning_parser = serving._reasoning_detector = None


def register():
    srt, hooks = "sglang.srt", {}
    if f"{srt}.managers.scheduler" in sys.modules:
        hooks[f"{srt}.managers.scheduler.Scheduler.run_batch"] = on_run_batch
        hooks[f"{srt}.model_executor.model_runner.ModelRunner.sample"] = on_sample
        if find_spec(f"{srt}.sampling.sampling_pipeline"):
            hooks[f"{srt}.model_executor.model_runner.ModelRunner.forward"] = on_forward
            hooks[f"{srt}.sampling.sampling_pipeline.VerifyStep.adjust"] = on_adjust
    if multiprocessing.parent_process() is None:
        hooks[f"{srt}.entrypoints.openai.serving_chat.OpenAIServingChat.__init__"] = on_serving
    apply(Hook(target, wrapper, "a test") for target, wrapper in hooks.items())

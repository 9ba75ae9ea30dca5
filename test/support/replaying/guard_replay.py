"""An SGLang plugin that makes any model write given tokens, at the model's full cost.

`REPLAY_TOKENS` names a `.npy` file of all the documents' tokens, one after another. A request with
the id `replay/<first>/<last>/<unique>` prefers the tokens from `first` to `last` in that file, and
then the last one again. That does not wait for the device.

`REPLAY_HEAD` scripts an EAGLE chain too: it is the chance that each draft is right. A wrong draft
is some other token of the documents, and so is every draft after it.
"""

import functools
import os
import sys
from types import SimpleNamespace

import numpy as np

from grammar_guard.hooks import Hook, apply

here = SimpleNamespace(places=[])


@functools.cache
def all_tokens(device):
    import torch

    return torch.from_numpy(np.load(os.environ["REPLAY_TOKENS"])).to(device)


def places_of(req):
    """What takes a position to the place of the token after it, and the last place."""
    if not req.rid.startswith("replay/"):
        return [0, 0]
    first, last = map(int, req.rid.split("/")[1:3])
    return [first + 1 - len(req.origin_input_ids), last]


def on_run_batch(original, scheduler, batch, *args, **kwargs):
    here.places = list(map(places_of, batch.reqs))
    return original(scheduler, batch, *args, **kwargs)


def on_forward(original, runner, batch, *args, **kwargs):
    import torch

    output = original(runner, batch, *args, **kwargs)
    if runner.is_draft_worker or not any(last for _, last in here.places):
        return output
    logits = output.logits_output.next_token_logits
    places = torch.tensor(here.places, pin_memory=logits.is_cuda)
    places = places.to(logits.device, non_blocking=True)
    shift, last = places.repeat_interleave(len(logits) // len(places), dim=0).T
    positions = batch.positions if batch.forward_mode.is_target_verify() else batch.seq_lens - 1
    index = torch.minimum(positions[: len(logits)] + shift, last).clamp(min=0)
    logits.scatter_(1, all_tokens(logits.device)[index][:, None], 100.0)
    return output


def on_head(original, batch, draft_input, parents, selected, drafts, *args, **kwargs):
    tokens, rightness = all_tokens("cpu").numpy(), float(os.environ["REPLAY_HEAD"])
    for row, length in enumerate(batch.seq_lens.tolist()):
        (shift, last), is_right = here.places[row], True
        for depth in range(drafts.shape[1] if last else 0):
            place = min(length + depth + shift, last)
            rng = np.random.default_rng([place, depth])
            is_right = is_right and rng.random() < rightness
            token = tokens[place]
            while not is_right and token == tokens[place]:
                token = rng.choice(tokens)
            drafts[row, depth] = int(token)
    return original(batch, draft_input, parents, selected, drafts, *args, **kwargs)


def register():
    if "sglang.srt.managers.scheduler" in sys.modules:
        hooks = {
            "sglang.srt.managers.scheduler.Scheduler.run_batch": on_run_batch,
            "sglang.srt.model_executor.model_runner.ModelRunner.forward": on_forward,
        }
        if "REPLAY_HEAD" in os.environ:
            hooks["sglang.srt.speculative.eagle_worker_common.build_eagle_verify_input"] = on_head
        apply(Hook(target, wrapper, "a benchmark") for target, wrapper in hooks.items())

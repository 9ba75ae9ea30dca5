"""An SGLang plugin that makes any model write given tokens, at the model's full cost.

`REPLAY_TOKENS` names a `.npy` file of all the documents' tokens, one after another. A request with
the id `replay/<shift>/<last>/<unique>` prefers, after position `p`, the token at `p + shift` in
that file, or at `last` if that is earlier. Nothing here waits for the device.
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


def on_run_batch(original, scheduler, batch, *args, **kwargs):
    parts = (req.rid.split("/") for req in batch.reqs)
    here.places = [[int(p[1]), int(p[2])] if p[0] == "replay" else [0, 0] for p in parts]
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


def register():
    if "sglang.srt.managers.scheduler" in sys.modules:
        hooks = {
            "sglang.srt.managers.scheduler.Scheduler.run_batch": on_run_batch,
            "sglang.srt.model_executor.model_runner.ModelRunner.forward": on_forward,
        }
        apply(Hook(target, wrapper, "a benchmark") for target, wrapper in hooks.items())

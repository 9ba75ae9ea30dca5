"""Writes a reply's report: for each value, how far the masks overruled the model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, get_args

import numpy as np

from grammar_guard.api.blank import Messages
from grammar_guard.api.errors import http_metrics
from grammar_guard.api.sampling_params import with_preferred
from grammar_guard.api.spans import Span, in_calls, in_json
from grammar_guard.api.turn import Turn, current
from grammar_guard.constraints.forms import Kind
from grammar_guard.hooks import hook
from grammar_guard.request.report import EVIDENCE, Evidence

FIELD = "grammar_guard"


@hook("sglang.srt.managers.tokenizer_manager.TokenizerManager.generate_request")
def generate_request(
    original: Callable[..., Messages], manager: Any, obj: Any, *args: Any, **kwargs: Any
) -> Messages:
    """The scheduler's evidence for a report has to leave the finish reason that carried it."""
    messages, params = original(manager, obj, *args, **kwargs), obj.sampling_params
    batch = params if isinstance(params, list) else [params or {}]
    batch = [with_preferred(each) for each in batch if isinstance(each, dict)]
    given = (each.get(kind) is not None for each in batch for kind in get_args(Kind))
    return _reported(current(), messages, obj) if any(given) else messages


async def _reported(turn: Turn, messages: Messages, request: Any) -> Messages:
    async with contextlib.aclosing(messages):
        async for message in messages:
            for index, choice in enumerate(message if isinstance(message, list) else [message]):
                meta, index = choice["meta_info"], choice.get("index", index)
                packed = (meta.get("finish_reason") or {}).pop(EVIDENCE, None)
                if packed is not None and meta["finish_reason"]["type"] != "abort":
                    evidence = Evidence.unpacked(packed)
                    turn.reports[index] = report = _report(evidence, _spans(turn, index, evidence))
                    if np.any(request.return_logprob):
                        report = report | {"allowed": [*map(_known, evidence.measured[:, 1])]}
                    meta[FIELD] = report
            yield message


def _spans(turn: Turn, index: int, evidence: Evidence) -> Iterable[Span]:
    contract, reply = turn.contract, turn.replies.get(index)
    if contract is not None and reply is not None and (reply.calls or contract.answer is None):
        return in_calls(evidence.answer, reply.calls, contract.syntaxes)
    kind = contract.answer["type"] if contract and contract.answer else evidence.kind
    return (
        in_json(evidence.answer) if kind == "json_schema" else [Span("", 0, len(evidence.answer))]
    )


def _report(evidence: Evidence, spans: Iterable[Span]) -> dict[str, Any]:
    offset = len(evidence.answer) - int(evidence.sizes.sum())
    ends, fields = evidence.sizes.cumsum() + offset, {}
    for pointer, start, end in spans if len(ends) else ():
        if end <= offset > 0:
            continue  # It was in the message that the reply continues.
        first, closer = np.minimum(np.searchsorted(ends, (start, end), "right"), len(ends) - 1)
        own = evidence.measured[first : np.searchsorted(ends, end) + 1 if end > start else first]
        around = evidence.measured[first : closer + 1]
        overruled = _known(around[:, 2].max())
        fields[pointer] = {
            "probability": _known(np.exp(own[:, 0].sum(dtype=np.float64))),
            "allowed": _known(around[:, 1].min()),
            "overruled": None if overruled is None else bool(overruled),
        }
    if any(each["overruled"] for each in fields.values()):
        http_metrics().overruled_replies.inc()
    return {"closed": evidence.is_closed, "fields": fields}


def _known(share: Any) -> float | None:
    return None if np.isnan(share) else min(float(f"{share:.5g}"), 1.0)

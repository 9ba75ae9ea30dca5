"""Validates a request's constraint, from any route or `Engine`, before the scheduler gets it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, get_args

from sglang.srt.runtime_context import get_serving

from grammar_guard.api import errors, turn
from grammar_guard.constraints.forms import Kind
from grammar_guard.constraints.options import marked, marked_tag
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook

_KINDS = get_args(Kind)
_GREEDY = 1e-6  # SGLang's own threshold for a temperature.


@hook("sglang.srt.managers.io_struct.GenerateReqInput.normalize_batch_and_arguments")
def normalize(original: Callable[..., None], request: Any) -> None:
    """A constraint that is not a string reaches the scheduler. This raises before any is sent."""
    original(request)
    if isinstance(request.sampling_params, dict):
        request.sampling_params = _normalized(request.sampling_params)
        return
    for index, params in enumerate(request.sampling_params):
        try:
            request.sampling_params[index] = _normalized(params)
        except ValueError as error:
            errors.name_item(error, index)
            raise


def _normalized(params: dict[str, Any]) -> dict[str, Any]:
    """Leaves the caller's own dict as it is."""
    given = [kind for kind in _KINDS if params.get(kind) is not None]
    if not given:
        return params
    this = turn.current()
    this.same_tokens |= _repeats_itself((get_serving().preferred_sampling_params or {}) | params)
    return params | {kind: _text(kind, params[kind], this.schema_defaults) for kind in given}


def _repeats_itself(params: dict[str, Any]) -> bool:
    temperature = params.get("temperature")
    is_cold = isinstance(temperature, int | float) and temperature < _GREEDY
    return is_cold or params.get("top_k") == 1 or params.get("sampling_seed") is not None


def _text(kind: str, value: Any, defaults: dict[str, Any]) -> str:
    if kind == "json_schema" and isinstance(value, dict):
        try:
            value = json.dumps(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise _refusal(kind, f"it cannot be written as JSON: {error}") from None
    if not isinstance(value, str):
        wanted = "a string or a dict" if kind == "json_schema" else "a string"
        raise _refusal(kind, f"{kind} must be {wanted}, not {type(value).__name__}")
    if not defaults or kind not in ("json_schema", "structural_tag"):
        return value
    mark = marked if kind == "json_schema" else marked_tag
    try:
        return json.dumps(mark(json.loads(value.removeprefix("\ufeff")), **defaults))
    except (ValueError, RecursionError):
        return value  # The sandbox refuses it, and says why.


def _refusal(kind: str, detail: str) -> Exception:
    error = GuardError(Cause.INVALID_CONSTRAINT, detail)
    return errors.with_cause(ValueError(error.message(kind)), error.cause)

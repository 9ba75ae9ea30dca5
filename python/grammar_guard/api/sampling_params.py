"""Validates a request's constraint, from any route or `Engine`, before the scheduler gets it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, get_args

from sglang.srt.runtime_context import get_serving

from grammar_guard.api import errors, turn
from grammar_guard.api.turn import Turn, settings
from grammar_guard.constraints.build import SURROGATE
from grammar_guard.constraints.forms import Kind
from grammar_guard.constraints.options import (
    KEYWORD,
    PHRASES,
    check_spelling,
    marked,
    marked_tag,
    stated_options,
)
from grammar_guard.errors import GuardError, over_limit
from grammar_guard.hooks import hook
from grammar_guard.request.opening import BAD_WORDS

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


def with_preferred(params: dict[str, Any]) -> dict[str, Any]:
    """Adds the server's own constraint and options, which SGLang would add only after our hooks."""
    preferred = get_serving().preferred_sampling_params or {}
    ours = {name: preferred[name] for name in (*_KINDS, "custom_params") if name in preferred}
    if isinstance(ours.get("json_schema"), dict):
        ours["json_schema"] = json.dumps(ours["json_schema"])
    return ours | params if ours else params


def _normalized(params: dict[str, Any]) -> dict[str, Any]:
    """Leaves the caller's own dict as it is."""
    this, params = turn.current(), with_preferred(params)
    given = [kind for kind in _KINDS if params.get(kind) is not None]
    try:
        params, defaults = _with_options(params, this)
    except GuardError as error:
        raise errors.with_cause(ValueError(error.message()), error.cause) from None
    if not given:
        return params
    this.same_tokens |= _repeats_itself((get_serving().preferred_sampling_params or {}) | params)
    return params | {kind: _text(kind, params[kind], defaults) for kind in given}


def _with_options(params: dict[str, Any], this: Turn) -> tuple[dict[str, Any], dict[str, Any]]:
    """Puts the request's options and bad words in `custom_params`.

    `quote` and `excludes` go into its schemas, so they are returned with the other defaults for
    those. Without a schema, `excludes` are bad words.
    """
    custom = params.get("custom_params") or {}
    if not isinstance(custom, dict):
        return params, this.schema_defaults  # SGLang refuses it.
    check_spelling(custom, "custom_params")
    options = custom.get(KEYWORD) if this.options is None else this.options
    words = params.get("bad_words", custom.get(BAD_WORDS, this.bad_words))
    if options is None and words is None and "bad_words" not in params:
        return params, this.schema_defaults
    stated_options({KEYWORD: options}, "the top of the request")
    wanted, is_valid = PHRASES
    if words is not None and not is_valid(words):
        raise errors.invalid(f"bad_words must be {wanted}")
    options, words = dict(options or {}), list(words or ())
    for_strings = {name: v for name in ("quote", "excludes") if (v := options.pop(name, None))}
    if not (params.get("json_schema") or 'schema"' in str(params.get("structural_tag"))):
        if for_strings.get("quote"):
            raise errors.invalid("quote needs a JSON schema, or tools")
        words += for_strings.get("excludes", ())
    if sum(map(len, words)) > (most := settings().max_constraint_bytes):
        raise over_limit("bad_words is too long", "max_constraint_bytes", most)
    if any(map(SURROGATE.search, words)):
        raise errors.invalid("bad_words has a lone surrogate")
    custom = custom | {KEYWORD: options, BAD_WORDS: list(dict.fromkeys(words))}
    params = {name: value for name, value in params.items() if name != "bad_words"}
    return params | {"custom_params": custom}, this.schema_defaults | for_strings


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
    error = errors.invalid(detail)
    return errors.with_cause(ValueError(error.message(kind)), error.cause)

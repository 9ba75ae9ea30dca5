"""The one way in which jsonschema-rs is set up: offline, and with bounded backtracking."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from grammar_guard.constraints.schema.formats import VERSIONED_UUIDS

_PATTERN_OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=1_000_000, size_limit=64 << 20)


def _full_match(pattern: str) -> Callable[[str], bool]:
    return lambda value: re.fullmatch(pattern, value) is not None


_MORE_FORMATS: dict[str, Any] = {name: _full_match(each) for name, each in VERSIONED_UUIDS.items()}


def new_validator(schema: dict[str, Any]) -> jsonschema_rs.Draft202012Validator:
    """Raises `ValueError` for a pattern that it cannot compile."""
    return jsonschema_rs.Draft202012Validator(
        schema,
        formats=_MORE_FORMATS,
        validate_formats=True,
        pattern_options=_PATTERN_OPTIONS,
        offline=True,
    )

"""The operator's limits and switches. Field `x` is set by `GRAMMAR_GUARD_X`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal, get_args, get_type_hints

KeyOrder = Literal["declared", "loose", "any"]

BACKEND = "xgrammar"
"""The `--grammar-backend` that the guard takes over. SGLang writes tags for automatic tool calls
only for a backend of this name."""

_PREFIX = "GRAMMAR_GUARD_"
_SWITCH = {"on": True, "1": True, "true": True, "off": False, "0": False, "false": False}


@dataclass(frozen=True)
class Settings:
    # What a constraint means.
    max_whitespace: int = 64
    """Characters in one run of JSON whitespace, unless the server's own flag sets it."""
    max_number_digits: int = 40
    """Digits before, and after, the point of an open number. A 128-bit integer has 39."""
    mask_only: bool = False
    """Refuse a constraint with a rule that only the final check can enforce."""
    key_order: KeyOrder = ""  # type: ignore[assignment]
    """The order of an object's keys: all as declared, the required ones as declared, or any.
    Unless it is set, it is `loose`, or `declared` for the xgrammar engine, which has no other."""
    tool_key_order: KeyOrder = "loose"
    """The same, for a tool's arguments."""
    auto_tools: bool = True
    """Mask and read calls under `tool_choice: auto` even where no tool is strict."""
    undeclared_keys: bool = False
    """Allow other keys in an object that lists `properties` and says nothing of others."""
    close_in_budget: bool = False
    """Narrow the masks as `max_tokens` nears, so that the reply is complete in time."""
    report: bool = False
    """Say with each constrained reply how far the masks overruled the model."""

    # The size of a constraint.
    max_constraint_bytes: int = 4 << 20
    """Length of its text in UTF-8."""
    max_depth: int = 128
    """Levels of nesting in a schema, regex or grammar."""
    max_ref_depth: int = 512
    """Links in the longest chain of `$ref`s or of rules. The engines recurse along these."""
    max_grammar_nodes: int = 1_000_000
    """Nodes in the grammar that it expands to."""

    # The sandbox.
    workers: int = 4
    """Worker processes for each scheduler, at most. Fewer where there are few CPUs."""
    compile_seconds: float = 5.0
    """CPU time for a worker to read, compile and try one constraint."""
    check_seconds: float = 1.0
    """CPU time for a worker to run the final check of one reply."""
    worker_memory_mb: int = 2048
    """Memory that a worker may take beyond its size when idle."""
    max_pending: int = 65_536
    """Distinct constraints waiting to be compiled."""
    max_pending_mb: int = 256
    """The text of those constraints."""
    preload: str = ""
    """Files of constraints that are compiled at start-up and kept, with `,` or `:` between."""
    failure_memory: int = 1024
    """Later constrained requests for which a failed compile is remembered."""

    # Matching.
    engine: Literal["automaton", "xgrammar"] = "automaton"
    """With `xgrammar`, that engine gets every constraint that it can express."""
    step_seconds: float = 0.01
    """CPU time that one request's masks may take on average."""
    match_seconds: float = 0.5
    """CPU time by which a stretch of its masks may exceed that average."""
    step_work: int = 100_000
    """Work that the costly masks of one step share. Past it their requests wait; 0 is no bound."""
    cache_mb: int = 512
    """Compiled grammars kept by each scheduler."""
    mask_cache_mb: int = 256
    """Masks and parser states kept by each scheduler. With 0, no mask is kept."""
    draft_rows: int = 0
    """Logits rows of a GRAMMAR step, at most. With 0, measured costs alone narrow its trees."""
    correct_drafts: bool = False
    """Let the grammar correct the drafts of an EAGLE or MTP head before they are verified."""

    # Starting.
    require_tested_sglang: bool = False
    """Refuse to start if a function that the guard relies on differs from the tested release's."""

    def __post_init__(self) -> None:
        default = "declared" if self.engine == "xgrammar" else "loose"
        object.__setattr__(self, "key_order", self.key_order or default)

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Settings:
        """Raises `ValueError` for a variable that is misspelt or has a bad value."""
        defaults = {_PREFIX + f.name.upper(): f for f in fields(cls)}
        values = {}
        for name, text in env.items():
            if not name.startswith(_PREFIX):
                continue
            if name not in defaults:
                raise ValueError(f"{name} is not a setting; there are: {', '.join(defaults)}")
            values[defaults[name].name] = _parse(
                name, text, get_type_hints(cls)[defaults[name].name]
            )
        return cls(**values)  # type: ignore[arg-type]


def guard_enabled(env: Mapping[str, str] = os.environ) -> bool:
    """False under `GRAMMAR_GUARD=off`, which gives stock SGLang."""
    return bool(_parse("GRAMMAR_GUARD", env.get("GRAMMAR_GUARD") or "on", bool))


def _parse(name: str, text: str, kind: type) -> float | str:
    if kind is str:
        return text
    if choices := get_args(kind):
        if (choice := text.strip().lower()) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {text!r}")
        return choice
    if kind is bool:
        if text.strip().lower() not in _SWITCH:
            raise ValueError(f"{name} must be on or off, not {text!r}")
        return _SWITCH[text.strip().lower()]
    try:
        value = kind(text)
    except ValueError:
        value = -1
    if not 0 <= value < math.inf:
        wanted = "a whole number" if kind is int else "a number"
        raise ValueError(f"{name} must be {wanted}, zero or more, not {text!r}")
    return value

"""The limits that are not settings, each with its value and what it bounds.

Those that an operator may want to change are in `settings.py`.
"""

from __future__ import annotations

from typing import Final

# The sandbox.
TRIAL_MASKS: Final = 8
"""Masks that a worker builds for a new constraint before the scheduler gets it."""

# Regexes, grammars and tags.

# Schemas.
LONGEST_COUNT: Final = 1_000_000
"""A larger `maxLength` or `maxItems`, which no reply reaches, is left to the final check."""
STRING_STEPS: Final = 150_000
"""Steps of automata to decide whether one string's rules leave a value, or to negate a pattern."""
SCHEMA_STRING_STEPS: Final = 1_500_000
"""The same, for all the strings of a schema."""
NEGATED_PATTERN_NODES: Final = 600
"""Nodes for the strings that a pattern does not match. With more, the final check decides."""
KEPT_NODES: Final = 512
"""Patterns, and results for their nodes, that a worker keeps for later schemas."""
KEPT_NODE_SIZE: Final = 20_000
"""Size of a node whose results are kept."""
KEPT_PATTERN_LENGTH: Final = 1000
"""Characters in a pattern that is kept."""

# The matcher.

# Drafts.

# The command.
SAMPLE_TOKENS: Final = 4000
"""Tokens in one random text of `check --sample`."""
SAMPLE_ATTEMPTS: Final = 10
"""Random walks for each text that is asked for. Some do not end, or fail the final check."""

# Requests.

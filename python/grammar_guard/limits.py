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

# The matcher.

# Drafts.

# Requests.

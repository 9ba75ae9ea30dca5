"""These tests also run from a bare source tree, with only torch, Triton and pytest installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "sgl-kernel"))

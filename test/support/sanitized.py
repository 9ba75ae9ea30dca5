"""A pytest plugin for `scripts/test-sanitized`: the tests load the library that it built."""

import os
from pathlib import Path

import grammar_guard_kernel
from grammar_guard_kernel import library

FOLDER = Path(os.environ["SANITIZED_LIBRARY"]).resolve()
grammar_guard_kernel.__path__ = [str(FOLDER), *grammar_guard_kernel.__path__]
assert library._find().parent == FOLDER

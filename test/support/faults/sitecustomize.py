"""Makes a sandbox worker hang, spin, crash or run out of memory on a marked constraint.

The mark is `WORKER_<fault>`, or `WORKER_<fault>_ON_<rank>` for one rank's workers alone. With
`_ONCE` after that, it strikes only the first time that the constraint is compiled.
"""

import ctypes
import os
import re
import sys
import tempfile
import time
from pathlib import Path


def _spin():
    while True:
        pass


def _hoard():
    hoard = []
    while True:
        hoard.append(bytes(64 << 20))


FAULTS = {
    "HANG": lambda: time.sleep(3600),
    "SPIN": _spin,
    "SEGFAULT": lambda: ctypes.string_at(0),
    "MEMORY": _hoard,
}

if os.environ.get("FAULT_UNGUARDED_CHILDREN") and "--multiprocessing-fork" in sys.orig_argv:
    os.environ["GRAMMAR_GUARD"] = "off"

if "grammar_guard.sandbox.nursery" in sys.orig_argv:
    from grammar_guard.sandbox import jobs

    def read(constraint, *args, original=jobs.read):
        mark = re.search(r"WORKER_([A-Z]+)(?:_ON_(\d))?(_ONCE)?", constraint.text)
        if mark and mark[2] in (None, os.environ.get("FAULT_RANK")):
            struck = Path(tempfile.gettempdir(), f"guard-fault-{constraint.digest}")
            if mark[3] and struck.exists():
                struck.unlink()
                return original(constraint, *args)
            if mark[3]:
                struck.touch()
            FAULTS[mark[1]]()
        return original(constraint, *args)

    jobs.read = read

"""Makes a sandbox worker hang, spin, crash or run out of memory on a marked constraint.

The mark is `WORKER_<fault>`, or `WORKER_<fault>_ON_<rank>` for one rank's workers alone.
"""

import ctypes
import os
import re
import sys
import time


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

if "grammar_guard.sandbox.nursery" in sys.orig_argv:
    from grammar_guard.sandbox import jobs

    def read(constraint, *args, original=jobs.read):
        mark = re.search(r"WORKER_([A-Z]+)(?:_ON_(\d))?", constraint.text)
        if mark and mark[2] in (None, os.environ.get("FAULT_RANK")):
            FAULTS[mark[1]]()
        return original(constraint, *args)

    jobs.read = read

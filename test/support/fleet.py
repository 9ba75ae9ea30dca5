"""The servers of one test run, each booted while the tests before its own are running."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from support.configurations import TOPOLOGIES, named_server
from support.server import ServerError

REFERENCE = "overlap"
"""It stays up, since others are compared with it."""
_ROOM_GB = 0.65 * psutil.virtual_memory().available / 2**30


def _gigabytes(name):
    sizes = dict.fromkeys(TOPOLOGIES, 8) | {"grammar-tp2": 5.5, "dp2": 10}
    return sizes.get(name, 4)


def _made(name):
    server = named_server(name)
    server.name = name
    if folder := os.environ.get("SERVER_LOGS"):
        for index, part in enumerate(server.parts):
            part.log_path = Path(folder) / f"{name}-{index}.log"
    return server


def _started(name, server):
    try:
        return server.__enter__()
    except ServerError as error:
        # SGLang chooses its ports long before it binds them, and any connection may take one.
        if "already in use" not in str(error):  # From bind(), or from its own check.
            raise
        return _made(name).__enter__()


class Fleet:
    """`fleet[name]` is that server, once it is up. `names` is the order in which they are used."""

    def __init__(self, names):
        self._waiting, self._boots = list(names), {}
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(2)
        self._boot_ahead()

    def __getitem__(self, name):
        with self._lock:  # A test may ask for the reference from many threads.
            if name in self._waiting:
                self._stop_all_but(REFERENCE, *self._waiting)
                self._waiting.remove(name)
            self._boot(name)
            self._boot_ahead()
        return self._boots[name].result()

    def close(self):
        self._stop_all_but()
        self._threads.shutdown()

    def _boot_ahead(self):
        for name in self._waiting:
            if self._boots and sum(map(_gigabytes, {*self._boots, name})) > _ROOM_GB:
                return
            self._boot(name)

    def _boot(self, name):
        if name not in self._boots:  # One that fails to start is not tried again.
            self._boots[name] = self._threads.submit(_started, name, _made(name))

    def _stop_all_but(self, *kept):
        for name in self._boots.keys() - kept:
            if (boot := self._boots.pop(name)).exception() is None:
                boot.result().__exit__()

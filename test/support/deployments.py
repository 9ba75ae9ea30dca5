"""Servers that consist of several: a prefill/decode pair, and a router in front of either kind."""

import contextlib
import functools
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from support.client import all_at_once
from support.server import Server, free_port

ROUTERS = ("sglang_router", "smg")
RECOMMENDED = ("--disable-circuit-breaker",)
"""The router's flags in docs/deployment.md."""


@functools.cache
def _on_loopback():
    """The environment in which SGLang and Mooncake use no other interface."""
    source = Path(__file__).with_name("loopback.c")
    library = source.parents[2] / "build/loopback.so"
    library.parent.mkdir(exist_ok=True)
    built = library.with_suffix(f".{os.getpid()}")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", built], check=True)
    return {"SGLANG_HOST_IP": "127.0.0.1", "LD_PRELOAD": str(built.replace(library))}


class Router(Server):
    """`package` is one of `ROUTERS`. `workers` is a server or a `Pair` that is up."""

    def __init__(self, package, workers, flags=RECOMMENDED):
        super().__init__("", boot_seconds=120)
        self._command = [
            *(sys.executable, "-m", f"{package}.launch_router", *flags),
            *("--host", "127.0.0.1", "--port", self.url.rpartition(":")[2]),
            *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()),
            *("--worker-startup-check-interval", 1, "--log-level", "warn"),
        ]
        if isinstance(workers, Pair):
            self._command += ["--pd-disaggregation", "--decode", workers.decode.url]
            self._command += ["--prefill", workers.prefill.url, workers.bootstrap_port]
        else:
            self._command += ["--worker-urls", workers.url]

    def alive(self):
        """The router answers its own health checks before it has a worker."""
        try:
            return self.generate(text="Hi", sampling_params={"max_new_tokens": 1}, timeout=60).ok
        except requests.RequestException:
            return False


class Pair:
    """A prefill server and a decode server. `url` is that of a router in front of them."""

    def __init__(self, model, prefill_flags, decode_flags, env, router="smg"):
        self.bootstrap_port = free_port()
        shared = ["--disaggregation-transfer-backend", "mooncake_tcp"]
        shared += ["--disaggregation-bootstrap-port", self.bootstrap_port]
        self.prefill, self.decode = self.parts = [
            Server(model, [*shared, "--disaggregation-mode", mode, *flags], env | _on_loopback())
            for mode, flags in (("prefill", prefill_flags), ("decode", decode_flags))
        ]
        self.router = Router(router, self)
        self.url, self.alive = self.router.url, self.router.alive

    def __enter__(self):
        with contextlib.ExitStack() as running:
            with ThreadPoolExecutor() as threads:
                boots = [threads.submit(running.enter_context, part) for part in self.parts]
            for boot in boots:
                boot.result()
            running.enter_context(self.router)
            self._running = running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def log(self):
        return self.prefill.log() + self.decode.log()

    def generate(self, **body):
        """Goes round the router, which drops some fields. Returns the decode server's response."""
        body |= self.room()
        threading.Thread(target=lambda: self.prefill.generate(**body).content, daemon=True).start()
        return self.decode.generate(**body)

    def room(self):
        """The fields with which a router tells both sides of one request."""
        place = {"bootstrap_host": "127.0.0.1", "bootstrap_port": self.bootstrap_port}
        return place | {"bootstrap_room": random.SystemRandom().getrandbits(62) + 1}

    def on_both(self, call):
        """What `call(server, **room)` gives for the prefill server and for the decode server."""
        room = self.room()
        return all_at_once(lambda part: call(part, **room), self.parts)

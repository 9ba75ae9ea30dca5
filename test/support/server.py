"""Runs a real SGLang server on a free loopback port."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil
import requests


class ServerError(RuntimeError):
    """The server did not come up. The message ends with its log."""


class Server:
    """`with Server(model, ["--tp", "2"]) as server: server.generate(text="Hi").json()`

    `env` adds to this process's environment. `python` chooses the installation of SGLang.
    """

    def __init__(
        self,
        model: str | Path,
        flags: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
        *,
        python: str | Path = sys.executable,
        log_path: Path | None = None,
        boot_seconds: float = 900,
        port: int | None = None,
    ) -> None:
        port = port or free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.log_path = log_path
        self._command = [python, "-m", "sglang.launch_server", "--model-path", model]
        self._command += ["--host", "127.0.0.1", "--port", port, *flags]
        self._env = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}
        self._boot_seconds = boot_seconds

    def __enter__(self) -> Server:
        if self.log_path is None:
            handle, name = tempfile.mkstemp(prefix="sglang-", suffix=".log")
            os.close(handle)
            self.log_path = Path(name)
        with self.log_path.open("wb") as log:
            self._process = subprocess.Popen(
                list(map(str, self._command)),
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            self._wait_for_health()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def parts(self) -> list[Server]:
        """The SGLang servers that it consists of, of which a prefill/decode pair has two."""
        return [self]

    def descendants(self) -> list[psutil.Process]:
        """The launcher's children, such as schedulers, and theirs."""
        return psutil.Process(self.pid).children(recursive=True)

    def generate(self, *, timeout: float = 300, **body: object) -> requests.Response:
        """Posts `body` to /generate. With `stream=True`, read the reply with `iter_lines`."""
        stream = bool(body.get("stream"))
        return self._send("POST", "/generate", json=body, stream=stream, timeout=timeout)

    def alive(self) -> bool:
        """Whether a token can still be generated: the launcher outlives a dead scheduler."""
        try:
            return self._send("GET", "/health_generate", timeout=60).ok
        except requests.RequestException:
            return False

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def _send(self, method: str, path: str, **options: object) -> requests.Response:
        """Servers boot on threads, where reading the environment would race with pytest's edits."""
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, **options)

    def _wait_for_health(self) -> None:
        deadline = time.monotonic() + self._boot_seconds
        while not self.alive():
            if (status := self._process.poll()) is not None:
                raise ServerError(f"the server exited with {status}:\n{self.log()[-8000:]}")
            if time.monotonic() > deadline:
                raise ServerError(f"the server did not become healthy:\n{self.log()[-8000:]}")
            time.sleep(0.5)

    def _stop(self) -> None:
        # The group holds orphans; the tree holds children that started a group of their own.
        tree = []
        if self._process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = self.descendants()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        for child in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.wait()


def free_port(among: Iterable[int] = (0,)) -> int:
    """By default, one that the system chooses."""
    for port in among:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return probe.getsockname()[1]
    raise ServerError("no port is free")

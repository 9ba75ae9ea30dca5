"""Sends `traffic` to a server, judges every reply, and watches the server's health."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp
import psutil
import requests

from support.replies import CHAT, Received, read_events

_HANG_SECONDS = 180
_WEIGH_EVERY, _KILL_EVERY = 25, 250


@dataclass
class Report:
    outcomes: Counter = field(default_factory=Counter)
    problems: list = field(default_factory=list)
    retracted: int = 0
    workers_killed: int = 0
    megabytes: list = field(default_factory=list)
    """The scheduler's resident memory, at even steps."""
    died: bool = False

    @property
    def answered(self):
        return self.outcomes.total()


def soak(url, calls, concurrency, server=None, progress=lambda report: None):
    """With `server`, which has to be one that we started, also kills its sandbox workers."""
    report, calls = Report(), iter(calls)

    async def client(session):
        for call in calls:
            try:
                outcome = await _send(session, url, call, report)
            except TimeoutError:
                outcome = "hang"
                report.problems.append(("no answer", call.body))
            except aiohttp.ClientError:
                report.died = True
            if report.died:
                return
            report.outcomes[outcome] += 1
            if server is not None and report.answered % _WEIGH_EVERY == 0:
                _visit(server, report, kill=report.answered % _KILL_EVERY == 0)
            if report.answered % _KILL_EVERY == 0:
                progress(report)

    async def run():
        # A connection for each request, so that a closed one is never taken for a dead server.
        connector = aiohttp.TCPConnector(force_close=True)
        timeout = aiohttp.ClientTimeout(_HANG_SECONDS)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            await asyncio.gather(*(client(session) for _ in range(concurrency)))

    asyncio.run(run())
    if report.died:
        report.problems.append(("the server died", None))
    return report


def leaks_nothing(server):
    """SGLang flushes only when idle, and an idle scheduler that finds a leaked slot raises."""
    for _ in range(200):
        if all(requests.post(f"{part.url}/flush_cache", timeout=60).ok for part in server.parts):
            return server.alive() and "leak" not in server.log().lower()
        time.sleep(0.1)
    return False


async def _send(session, url, call, report):
    async with session.post(url + call.path, json=call.body) as response:
        if call.leaves:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(response.content.readany(), 0.1)
            response.close()
            return "left"
        page = await response.text()
    if call.path == CHAT:
        received = Received(error=page, status=response.status)
        if response.ok:
            received = read_events(CHAT, map(json.loads, _events(page)))
        if problem := call.judge(received):
            report.problems.append((problem, call.body))
        return f"tools {received.finish or 'error'}"
    status, finish, text, error = response.status, None, "", page
    if status == 200:
        last = json.loads(_events(page)[-1])
        reason = last.get("error") or last["meta_info"]["finish_reason"]
        status = reason.get("status_code") or reason.get("code") or 200
        finish, text, error = reason["type"], last.get("text"), reason.get("message", "")
        meta = last.get("meta_info", {})
        report.retracted += bool(meta.get("num_retractions") or meta.get("total_retractions"))
    if problem := call.judge(status, finish, text, error):
        report.problems.append((problem, call.body))
    return f"{call.kind} {finish if status == 200 else status}"


def _events(page):
    return [line[6:] for line in page.split("\n") if line.startswith("data: {")] or [page]


def _visit(server, report, kill):
    with contextlib.suppress(psutil.Error):
        family = [p for part in server.parts for p in part.descendants()]
        names = {process: " ".join(process.cmdline()) for process in family}
        schedulers = [process for process in family if "sglang::scheduler" in names[process]]
        report.megabytes.append(sum(p.memory_info().rss for p in schedulers) / 2**20)
        workers = [process for process in family if "guard::worker" in names[process]]
        if kill and workers:
            workers[report.workers_killed % len(workers)].kill()
            report.workers_killed += 1

"""Stops a start-up unless every scheduler has the guard, with the same settings and preloads.

Ranks that differed would take different decisions, and hang in a collective. So each one writes a
`RankReport` to torch's store, which reaches other nodes too, and the launcher compares them.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist

from grammar_guard.hooks import hook

REPORTS = "grammar_guard_ranks"
"""The key of the reports in a scheduler's handshake with its launcher."""


@dataclass
class RankReport:
    values: dict[str, Any]
    """What has to be equal, by the name that an operator knows it by."""
    preloaded: dict[str, str]
    """The place that each preloaded constraint came from, by its hash. Places may differ."""
    kernel_problem: str | None
    changed_functions: list[str] = field(default_factory=list)


Reports = list[tuple[str, RankReport | None]]
"""Each after its rank's name. None stands for a scheduler that has no guard."""


@hook("sglang.srt.distributed.parallel_state.init_distributed_environment")
def announce(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Says that this rank has the guard. The collectives of loading a model come after this, so
    `exchange` need not wait to learn that a report will never come."""
    original(*args, **kwargs)
    _store().set(f"present/{dist.get_rank()}", "")


def exchange(report: RankReport, ranks: Sequence[int]) -> Reports:
    """The first rank gets every report, and the others get the first and their own."""
    store, me = _store(), dist.get_rank()
    store.set(f"report/{me}", json.dumps(dataclasses.asdict(report)))

    def report_of(rank: int) -> RankReport | None:
        if not store.check([f"present/{rank}"]):
            return None
        return RankReport(**json.loads(store.get(f"report/{rank}")))

    wanted = ranks if me == ranks[0] else (ranks[0], me)
    return [(f"rank {rank}", report_of(rank)) for rank in wanted]


def reports_in(handshakes: Sequence[dict[str, Any]]) -> Reports:
    missing = [(f"scheduler {i}", None) for i, info in enumerate(handshakes) if REPORTS not in info]
    return [each for info in handshakes for each in info.get(REPORTS, ())] + missing


def first_difference(reports: Reports) -> str | None:
    for name, report in reports:
        if report is None:
            return (
                f"{name} came up without the guard. Check GRAMMAR_GUARD, SGLANG_PLUGINS and the "
                "installation on its node"
            )
    present = [(name, report) for name, report in reports if report is not None]
    for other in present[1:]:
        if differences := _differences(present[0], other):
            return "the ranks differ: " + "; ".join(differences)
    return None


def _differences(*pair: tuple[str, RankReport]) -> list[str]:
    (first_name, first), (second_name, second) = pair
    differences = [
        f"{key} is {first.values.get(key)!r} on {first_name} and {value!r} on {second_name}"
        for key, value in second.values.items()
        if first.values.get(key) != value
    ]
    for (name, report), (other_name, other) in (pair, pair[::-1]):
        if extra := report.preloaded.keys() - other.preloaded.keys():
            place = report.preloaded[min(extra)]
            differences.append(f"GRAMMAR_GUARD_PRELOAD: {place} on {name} is not on {other_name}")
    return differences


def _store() -> Any:
    return dist.PrefixStore("grammar_guard", dist.group.WORLD.get_group_store())

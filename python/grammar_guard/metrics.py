"""The `grammar_guard_*` series. No label holds a user's text."""

from __future__ import annotations

from typing import Any

from grammar_guard.errors import Cause

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 20)


class _Unrecorded:
    def labels(self, *_: str) -> _Unrecorded:
        return self

    def inc(self, _: float = 1) -> None:
        pass

    observe = set = inc


class Metrics:
    """`enabled` on one rank of each group that serves the same requests."""

    def __init__(self, enabled: bool) -> None:
        def series(kind: str, name: str, meaning: str, *labels: str, **options: Any) -> Any:
            if not enabled:
                return _Unrecorded()
            import prometheus_client  # Not before SGLang has set its multiprocess folder.

            make = getattr(prometheus_client, kind)
            return make(f"grammar_guard_{name}", meaning, labels, registry=None, **options)

        self.requests = series(
            "Counter", "requests", "Constrained requests admitted.", "kind", "engine"
        )
        self.replies = series(
            "Counter", "replies", "Admitted constrained requests that ended.", "finish_reason"
        )
        self.closed_replies = series(
            "Counter", "closed_replies", "Replies that close_in_budget changed."
        )
        self.overruled_replies = series(
            "Counter", "overruled_replies", "Replies whose report has an overruled field."
        )
        self.failures = series("Counter", "failures", "Requests ended with an error.", "cause")
        self.compile_seconds = series(
            "Histogram",
            "compile_seconds",
            "From a new constraint to its grammar, the sandbox included.",
            "engine",
            buckets=_SECONDS,
        )
        self.mask_seconds = series(
            "Histogram", "mask_seconds", "Building one step's masks.", buckets=_SECONDS
        )
        self.cache_hits = series("Counter", "cache_hits", "Constraints found in the cache.")
        self.cache_misses = series("Counter", "cache_misses", "Constraints that had to wait.")
        self.cache_bytes = series(
            "Gauge", "cache_bytes", "Compiled grammars kept.", multiprocess_mode="livesum"
        )
        self.rows_repaired = series(
            "Counter", "rows_repaired", "Rows given a harmless token in place of a faulty one."
        )
        self.waits = series("Counter", "waits", "Times that a request left the batch for a mask.")
        self.worker_restarts = series("Counter", "worker_restarts", "Workers that died or overran.")
        self.drafts = series("Counter", "draft_tokens", "Tokens that GRAMMAR drafted.")
        self.drafts_accepted = series("Counter", "draft_tokens_accepted", "Those that were right.")
        self.drafts_corrected = series(
            "Counter", "draft_tokens_corrected", "A draft head's tokens that were replaced."
        )
        self.draft_seconds = series(
            "Histogram", "draft_seconds", "Drafting one step's trees.", buckets=_SECONDS
        )
        for cause in Cause:  # So that `increase()` sees the first failure.
            self.failures.labels(cause.value)
        for reason in ("stop", "length", "abort"):
            self.replies.labels(reason)

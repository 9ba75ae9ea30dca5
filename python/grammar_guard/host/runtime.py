"""What one scheduler's hooks share."""

from __future__ import annotations

import logging
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import GuardError
from grammar_guard.host.ranks import Ranks
from grammar_guard.metrics import Metrics
from grammar_guard.sandbox.cache import GrammarCache
from grammar_guard.sandbox.compiler import Compiler
from grammar_guard.settings import Settings
from grammar_guard.step.batch import MaskBuilder
from grammar_guard.step.drafts import Drafts
from grammar_guard.step.faults import Fault, StepFaults
from grammar_guard.vocab import Vocabulary

logger = logging.getLogger("grammar_guard")


@dataclass(eq=False)
class HeldReply:
    """A request's last message, waiting for its final check."""

    rid: str
    constraint: Constraint
    finish_reason: str
    """If the check passes."""
    check: Future[None]
    sender: Any
    messages: list[Any] = field(default_factory=list)


@dataclass
class Runtime:
    vocab: Vocabulary
    settings: Settings
    compiler: Compiler
    cache: GrammarCache
    masks: MaskBuilder
    scheduler: Any = None
    ranks: Ranks = field(default_factory=Ranks)
    metrics: Metrics = field(default_factory=lambda: Metrics(enabled=False))
    tool_start_ids: tuple[int, ...] = ()
    """The marker that ends a model's thinking by starting a tool call."""
    reports: bool = True
    """Whether this rank logs and counts requests. The others would repeat it."""
    has_detokenizer: bool = True
    """False under SGLang's Rust frontend, which neither trims for us nor takes messages."""
    is_one_stage: bool = True
    """False under pipeline parallelism."""
    bounds_steps: bool = False
    """Whether a request can wait for its mask here; see `waiting.py`."""
    overdraft: int = 0
    """Below 0 once the work on waiting requests has passed its bound."""
    launched: Any = None
    """The batch that was launched last."""
    preloaded: dict[str, str] = field(default_factory=dict)
    kernel_problem: str | None = None
    """Why the torch reference serves in place of the device's kernel."""
    step: StepFaults = field(default_factory=StepFaults)
    """The faults of the batch that was launched last."""
    faults: dict[Any, Fault] = field(default_factory=dict)
    """The faults in the batch result that is being processed, by request."""
    measured: dict[Any, Any] = field(default_factory=dict)
    """The same, for what was measured of their tokens."""
    held: list[HeldReply] = field(default_factory=list)
    updates_weights: bool = False
    """Whether the flush under way is for new weights, on which grammars do not depend."""
    drafter: Drafts | None = None

    def drafts(self) -> Drafts:
        """Made when it is first needed, and again after a flush."""
        self.drafter = self.drafter or Drafts(self.compiler.engines.store)
        return self.drafter

    def report(self, rid: str, constraint: Constraint | None, error: GuardError) -> str:
        """Counts and logs a failed request, and returns the message for its client."""
        subject = "" if constraint is None else f" {constraint.kind} {constraint.digest}"
        if self.reports:
            self.metrics.failures.labels(error.cause.value).inc()
            # `%r`, since a client chooses the id. The detail may quote a key of its schema.
            logger.warning(
                "Grammar Guard: request %r failed: %s%s", rid, error.cause.value, subject
            )
        return error.message(None if constraint is None else constraint.kind)


active: Runtime | None = None
"""None outside a scheduler, and where another grammar backend was chosen."""

unavailable: GuardError | None = None
"""Why `active` is None although this backend was chosen. Constrained requests are told."""

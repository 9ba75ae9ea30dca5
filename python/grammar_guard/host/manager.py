"""The scheduler's `GrammarManager`. With another grammar backend it is SGLang's own."""

from __future__ import annotations

from functools import partial
from typing import Any

from sglang.srt.constrained.grammar_manager import GrammarManager

from grammar_guard.hooks import hook
from grammar_guard.host import admission, release, runtime, startup


@hook("sglang.srt.managers.scheduler.GrammarManager")
class GuardManager(GrammarManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """A backend is not told of the other ranks, nor made under `skip_tokenizer_init`."""
        super().__init__(*args, **kwargs)
        startup.start(self)

    def process_req_with_grammar(self, req: Any, *args: Any, **kwargs: Any) -> bool:
        """A grammar knows nothing of its request's stop ids or `min_new_tokens`."""
        stock = partial(super().process_req_with_grammar, req, *args, **kwargs)
        return admission.admit(self, req, stock)

    def get_ready_grammar_requests(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Each step waits 5 ms for a pending compile, which cannot be cancelled."""
        if runtime.active is None:
            return super().get_ready_grammar_requests(*args, **kwargs)
        return admission.take_ready(runtime.active, self)

    if release.CAN_SET_ASIDE:

        def _abort(self, abort: Any, *args: Any, **kwargs: Any) -> None:
            """A queued request is taken to have no output. A retracted one keeps its text."""
            for req in [r for r in self.grammar_queue if r.output_ids and abort.matches(r.rid)]:
                if runtime.active is not None:
                    self.scheduler.request_retirer.abort(req, finished_reason=abort.finished_reason)
            super()._abort(abort, *args, **kwargs)

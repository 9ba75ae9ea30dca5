"""SGLang's real `Req` and `GrammarManager` under our hooks, with a sandbox and no scheduler."""

import uuid
from array import array
from types import SimpleNamespace

import pytest
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.request_list import IndexedReqList, ListKind
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.sampling_params import SamplingParams

from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.host import admission, finish, replies, runtime
from grammar_guard.host.backend import GuardBackend, start_runtime
from grammar_guard.host.manager import GuardManager
from grammar_guard.sandbox.cache import merge_verdicts
from grammar_guard.sandbox.workers import Nursery
from support.vocabularies import toy

VOCAB = toy([*(bytes([byte]) for byte in range(256)), " END", "b;"])


class Host:
    end = VOCAB.size - 1

    def __init__(self):
        self.state = start_runtime(Nursery(), VOCAB, JsonStyle())
        self.manager = GuardManager.__new__(GuardManager)
        self.manager.grammar_backend = GuardBackend(self.state)
        self.manager.grammar_queue = IndexedReqList(ListKind.GRAMMAR, abort=self.manager._abort)
        self.manager._enable_strict_thinking = False
        self.sent = []
        self._streamer = SimpleNamespace(
            send_to_detokenizer=SimpleNamespace(send_output=self.sent.append)
        )

    def ids(self, text):
        return VOCAB.spell(text.encode())

    def new_request(self, **params):
        params = SamplingParams(**{"max_new_tokens": 40} | params)
        params.normalize(SimpleNamespace(encode=lambda text, **_: self.ids(text)))
        ends = {"eos_token_ids": {self.end}, "vocab_size": VOCAB.size}
        req = Req(uuid.uuid4().hex, "", array("q", self.ids("Hi")), params, **ends)
        req.tokenizer = SimpleNamespace(
            decode=lambda ids: b"".join(VOCAB.pieces[token] for token in ids).decode(),
            eos_token_id=self.end,
            additional_stop_token_ids=None,
        )
        return req

    def admit(self, req=None, **params):
        """Its constraint is compiled first, so that it need not wait."""
        req, cache = req or self.new_request(**params), self.state.cache
        if kind := admission._kind_of(req):
            cache.look_up(Constraint(kind, getattr(req.sampling_params, kind)))
            while cache.pending:
                cache.settle(merge_verdicts([cache.local_verdicts()]))
        assert not self.manager.process_req_with_grammar(req)
        return req

    def commit(self, req, tokens):
        """One step's tokens. Returns the finish reason, if there is one."""
        req.output_ids.extend(tokens)
        finish.update_finish_state(Req.update_finish_state, req, len(tokens))
        for token in tokens if req.grammar else ():
            req.grammar.accept_token(token)
        return req.finished_reason and req.finished_reason.to_json()

    def text(self, req):
        return b"".join(VOCAB.pieces[token] for token in req.output_ids_through_stop).decode()

    def stream(self, *reqs):
        """The ids of the requests that `replies.py` lets through."""

        def send(streamer, reqs):
            for req in reqs:
                reason = req.finished_reason and req.finished_reason.to_json()
                message = SimpleNamespace(rid=req.rid, finished_reasons=[reason])
                streamer.send_to_detokenizer.send_output(message)

        self.sent.clear()
        replies.stream_output(send, self._streamer, list(reqs))
        return [message.rid for message in self.sent]

    def wait_for_checks(self):
        while self.state.held:
            replies.stay_awake(None, None)
        return [message.finished_reasons[0] for message in self.sent]


@pytest.fixture(scope="session")
def _host():
    host = Host()
    runtime.active = None
    yield host
    host.state.compiler.close()


@pytest.fixture
def host(_host, monkeypatch):
    monkeypatch.setattr(runtime, "active", _host.state)
    with get_context().override_server_args(), get_parallel().override(tp_rank=0):
        yield _host

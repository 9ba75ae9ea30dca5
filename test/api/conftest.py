"""SGLang's real chat route and parsers under our hooks, on a random walk through the real masks."""

import asyncio
import functools
import json
import string
from types import SimpleNamespace

import pytest
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.parser.template_manager import TemplateManager
from sglang.srt.runtime_context import get_context, get_serving

from grammar_guard import hooks
from grammar_guard.api.detectors import NO_PARSER
from grammar_guard.api.tools import check
from grammar_guard.api.tools.syntax import SYNTAXES
from grammar_guard.constraints import read
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.host import seams
from grammar_guard.host.backend import GuardBackend, GuardReasoner
from grammar_guard.host.thinking import thinking_rules
from grammar_guard.matcher import Engines
from grammar_guard.request.hints import Hints
from grammar_guard.settings import Settings
from support.masks import allowed
from support.replies import CHAT, Received, read_events
from support.vocabularies import toy

_LONGEST_WALK = 3000
_ENDINGS = ('"', "}", "]", "</parameter>", "</arg_value>", '<|"|>', "</｜DSML｜parameter>")
_ENDINGS += tuple(sorted({each.closing for all_ in SYNTAXES.values() for each in all_} - {""}))
_AWKWARD = (">\n\n", '>{"', ">x", "think>", "</", "null", "true", "<think>", "<tool_call>")
_WIDE = [bytes([byte]) for byte in sorted(set("｜▁◁▷é名😀".encode()))]
VOCAB = toy([*dict.fromkeys([*string.printable[:-3], *_WIDE, *_ENDINGS, *_AWKWARD])])
END = VOCAB.size - 1
ENGINES = Engines(VOCAB, Settings())


class Tokenizer:
    chat_template = None

    def encode(self, text, **_):
        return VOCAB.spell(text.encode())

    def get_vocab(self):
        return {}

    def convert_tokens_to_ids(self, token):
        return None

    def decode(self, tokens, **_):
        return b"".join(VOCAB.pieces[token] for token in tokens).decode(errors="ignore")


class Route:
    """Stands where the tokenizer manager does, which would pass each request to a scheduler."""

    tokenizer, served_model_name, server_args = Tokenizer(), "default", None
    request_logger = SimpleNamespace(log_requests=False)
    model_config = SimpleNamespace(
        hf_config=SimpleNamespace(architectures=["Toy"], model_type="toy"),
        is_multimodal=False,
        vocab_size=VOCAB.size,
        get_default_sampling_params=dict,
    )

    def __init__(self, tool_parser=None, reasoning_parser=None):
        self.config_value = {
            "grammar_backend": "xgrammar",
            "reasoning_parser": reasoning_parser,
        }.get
        self._serving = OpenAIServingChat(self, TemplateManager())
        # Afterwards, since some names would ask for their family's own prompt encoder.
        self._serving.tool_call_parser = tool_parser or self._serving.tool_call_parser
        compiler = SimpleNamespace(engines=ENGINES)
        self._runtime = SimpleNamespace(vocab=VOCAB, compiler=compiler, tool_start_ids=())
        self._backend = GuardBackend(self._runtime)
        if reasoning_parser:
            parser = ReasoningParser(reasoning_parser, tokenizer=self.tokenizer)
            self._backend = GuardReasoner(self._backend, parser, self.tokenizer, False)
        self.text = ""
        """What the model wrote last."""
        self.params = {}
        """The last sampling parameters."""
        self.events = []
        """The chunks of the last stream."""

    def ask(self, body, rng, writes="", thinks=False, stream=False, prompt="?"):
        """The model follows `writes` while the masks let it: a text, or a list of token texts."""
        self._rng = rng
        self._writes = [each.encode() for each in ([writes] if isinstance(writes, str) else writes)]
        self._serving._get_reasoning_from_request = lambda _: thinks
        usual = {"messages": [{"role": "user", "content": ""}], "stream": stream}
        usual["input_ids"] = self.tokenizer.encode(prompt)
        return asyncio.run(self._ask(ChatCompletionRequest(**usual | body)))

    async def _ask(self, request):
        response = await self._serving.handle_request(request, None)
        if hasattr(response, "body_iterator"):
            events = [json.loads(line[6:]) async for line in response.body_iterator if "{" in line]
            self.events = events
            return read_events(CHAT, events)
        if hasattr(response, "status_code"):
            return Received(error=response.body.decode(), status=response.status_code)
        return read_events(CHAT, [response.model_dump()])

    def create_abort_task(self, request):
        return None

    def generate_request(self, request, raw_request):
        return check.generate_request(Route._generate, self, request)

    async def _generate(self, request):
        request.normalize_batch_and_arguments()
        self.params = request.sampling_params
        tokens, finish = self._walk(self._matcher(request))
        self.text = self.tokenizer.decode(tokens)
        meta = {"id": "walk", "prompt_tokens": 1, "completion_tokens": 1, "weight_version": "0"}
        length = sent = 0
        while request.stream and (length := length + self._rng.choice([1, 1, 5])) < len(tokens):
            yield self._message(tokens[sent:length], meta, None)
            sent = length if get_serving().incremental_streaming_output else 0
        yield self._message(tokens[sent:], meta, {"type": finish, "matched": END})

    def _message(self, tokens, meta, reason):
        logprobs = [(0.0, token, self.tokenizer.decode([token])) for token in tokens]
        meta = meta | {
            "finish_reason": reason,
            "output_token_logprobs": logprobs,
            "output_token_logprobs_length": len(tokens),
        }
        return {"text": self.tokenizer.decode(tokens), "output_ids": tokens, "meta_info": meta}

    def _matcher(self, request):
        params, kinds = request.sampling_params, ("json_schema", "regex", "structural_tag")
        keys = [(kind.removesuffix("_schema"), params[kind]) for kind in kinds if params.get(kind)]
        key = keys[0] if keys else ("regex", "(?s).*")
        wrap, _ = self._backend.get_cached_or_future_value(key, request.require_reasoning)
        pending = getattr(wrap, "grammar", wrap)
        hints = Hints.of(params.get("custom_params"))
        matcher = _compiled(pending.constraint, tuple(request.input_ids)).matcher()
        tool_start_ids = self._runtime.tool_start_ids
        if wrap is not pending and (rules := thinking_rules(wrap, tool_start_ids, VOCAB, hints)):
            matcher.think_first(rules)
        return matcher

    def _walk(self, matcher):
        tokens, rng, (rest, *later) = [], self._rng, self._writes
        while len(tokens) < _LONGEST_WALK:
            options, is_complete = allowed(matcher, VOCAB)
            options = sorted(token for token in options if token < END)
            rest = rest or (later.pop(0) if later else b"")
            scripted = [token for token in options if rest.startswith(VOCAB.pieces[token])]
            scripted = [
                token for token in scripted if rest == VOCAB.pieces[token] and later
            ] or scripted
            if (
                not scripted
                and is_complete
                and (any(self._writes) or not options or rng.random() < 0.8)
            ):
                return tokens, "stop"
            token = rng.choices(scripted or options, map(_weight, scripted or options))[0]
            rest = rest[len(VOCAB.pieces[token]) :] if scripted else b""
            assert matcher.accept(token)
            tokens.append(token)
        return tokens, "length"


def _weight(token):
    piece = VOCAB.pieces[token].decode(errors="replace")
    return 30 if piece in _ENDINGS else 5 if piece in _AWKWARD else 1


@functools.lru_cache(maxsize=64)
def _compiled(constraint, prompt):
    return ENGINES.compile(ENGINES.plan(read(constraint, JsonStyle(), Settings())), prompt)


@pytest.fixture(scope="module")
def route():
    """Makes a `Route` from the names of a tool parser and a reasoning parser."""
    with pytest.MonkeyPatch.context() as patch, get_context().override_server_args():
        listed = hooks.declared_in(*seams.TOOLS, "grammar_guard.api.sampling_params")
        for hook in listed:
            owner, name = hooks.resolve(hook)
            patch.setattr(owner, name, getattr(owner, name))  # So that it is put back.
        patch.setitem(FunctionCallParser.ToolCallParserEnum, NO_PARSER, None)
        hooks.apply(listed)
        yield functools.cache(Route)

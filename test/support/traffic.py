"""A seeded stream of mixed requests, each with what it takes to judge its reply."""

import json
import random
import re
from dataclasses import dataclass

import jsonschema

from support.client import cases
from support.loads import LOADS
from support.replies import CHAT

_REGEXES = [
    "yes|no",
    r"\d{1,3}(\.\d{1,3}){3}",
    r"[a-z]{3};[a-z]{3}",
    r"[^\n]{12}",
    r".{1,100}",
    r"(\w+\s?){1,3}",
    r"(?i)\bred\b|green",
    r"[一-龥]{2}",
    r"([ab])-\1",
    r"-?\d+[ \n]*",
    r"a<\|python_tag\|>b?",
]
_FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
_TAG = {"type": "tag", "begin": "<f>", "content": {"type": "json_schema", "json_schema": _FLAG}}
# Each with a regex for the same language, or for a larger one that `pairs` narrows.
_GRAMMARS = [
    ({"ebnf": 'root ::= [1-5] "/5" (" stars")?'}, "[1-5]/5( stars)?"),
    ({"ebnf": 'root ::= "(" root ")" | "x"'}, "pairs"),
    ({"ebnf": 'start: WORD "!"\nWORD: /[a-c]{1,4}/'}, "[a-c]{1,4}!"),
    (
        {
            "structural_tag": json.dumps(
                {"type": "structural_tag", "format": _TAG | {"end": "</f>"}}
            )
        },
        r'<f>\{\s*"on"\s*:\s*(true|false)\s*\}</f>',
    ),
]
_BAD = [
    {"regex": "(abc"},
    {"regex": r"a[^\s\S]"},
    {"ebnf": "root ::= root"},
    {"ebnf": "root ::= missing"},
    {"json_schema": "{"},
    {"json_schema": '{"$ref": "#/nowhere"}'},
    {"json_schema": '{"type": "integer", "minimum": 2, "maximum": 1}'},
    {"structural_tag": '{"type": "structural_tag"}'},
]
# The judge knows nothing of beginnings, and one load is longer than a cramped server's context.
_LOADS = [
    load for name, load in LOADS.items() if name not in ("long-beginning", "closing-100-keys")
]
_AWKWARD = [
    {"temperature": 0},
    {"temperature": 1e-45},
    {"temperature": 1e-6},
    {"temperature": 5},
    {"top_p": 0.9},
    {"top_p": 1e-9},
    {"top_k": 3},
    {"sampling_seed": 7},
    {"min_new_tokens": 4},
    {"ignore_eos": True},
    {"frequency_penalty": 2, "repetition_penalty": 1.5},
    {"stop": [";", "}", " "]},
    {"stop": ".", "no_stop_trim": True},
    {"stop_regex": r"\d\D"},
    {"stop_token_ids": [13, 1]},
]
# Llama 3's ids. A random model needs pushing towards `"`, `}`, `]` and the end, and off whitespace.
TO_THE_POINT = {1: 14, 92: 14, 60: 12, 11: 9, 128009: 14, 128255: 50}


@dataclass(frozen=True)
class Call:
    kind: str
    """plain, constrained, bad or costly."""
    body: dict
    matches: str | None = None
    leaves: bool = False
    """Whether the client hangs up early."""
    path = "/generate"

    def judge(self, status, finish, text, error):
        """What is wrong with the reply, if anything."""
        if self.kind == "bad":
            return None if status == 400 else f"a bad constraint got {status}"
        if status != 200:
            excused = {"costly": "[", "constrained": "[final_check"}.get(self.kind)
            fair = status == 400 and excused is not None and excused in error
            return None if fair else f"a {self.kind} request failed: {error[:200]}"
        if finish not in ("stop", "length"):
            return f"a request ended with {finish}"
        if finish == "stop" and self.kind != "plain" and not self._is_valid(text):
            return f"an invalid reply ended with stop: {text[:200]!r}"
        return None

    def _is_valid(self, text):
        params = self.body["sampling_params"]
        if "json_schema" in params:
            return _is_json_of(json.loads(params["json_schema"]), text)
        if self.matches == "pairs":
            return text == "(" * text.count("(") + "x" + ")" * text.count("(")
        if self.matches == "braces":
            while "{}" in (text := text.replace("o", "")):
                text = text.replace("{}", "")
            return not text
        return re.fullmatch(self.matches or params["regex"], text) is not None


@dataclass(frozen=True)
class Chat:
    """A chat request with tools, which is judged on what the client got."""

    body: dict
    allowed: dict
    """By name, the schemas of the tools that may be called."""
    leaves: bool = False
    path = CHAT

    def judge(self, received):
        body, calls = self.body, received.calls
        if received.finish is None:
            fair = "[final_check in structural_tag]" in received.error
            return None if fair else f"a request with tools failed: {received.error[:200]}"
        if received.finish != "stop":
            return (
                None if received.finish == "length" else f"a request ended with {received.finish}"
            )
        values = [(self.allowed.get(name, False), arguments) for name, arguments in calls]
        if not calls and "response_format" in body:
            values = [(body["response_format"]["json_schema"]["schema"], received.content)]
        least = body["tool_choice"] not in ("auto", "none")
        most = len(calls) if body["parallel_tool_calls"] else 1
        if not (least <= len(calls) <= most and all(_is_json_of(*each) for each in values)):
            return f"an invalid reply ended normally: {str(received)[:200]}"
        return None


def traffic(count, seed=0, gentle=False):
    """`gentle` leaves out the costly constraints, the long replies and Llama 3's ids."""
    rng, costly = random.Random(seed), cases("costly")
    for number in range(count):
        if rng.random() < 0.08:
            yield _chat(rng, number, gentle)
            continue
        params, matches = {"max_new_tokens": rng.choice([4, 8, 16, 24])}, None
        for settings in rng.sample(_AWKWARD, rng.randrange(3)):
            params |= settings
        kind = rng.choices(
            ("plain", "constrained", "bad", "costly"), (20, 75, 4, 2 * (not gentle))
        )[0]
        if kind == "plain":
            long = not gentle and rng.random() < 0.04  # These force retraction.
            params["max_new_tokens"] = 200 if long else 4
        elif kind == "bad":
            params |= rng.choice(_BAD)
        elif kind == "costly" and rng.random() < 0.5:
            load = rng.choice(_LOADS)(rng.randrange(64))
            # Those that close need their whole budget, and one that is cut short is not judged.
            closes = "close_in_budget" in load.get("json_schema", "")
            params = load | ({} if closes else params)
            kind = "constrained" if params.keys() & {"json_schema", "regex", "ebnf"} else "plain"
            matches = r"[()+*\d]+" if "ebnf" in params else None
        elif kind == "costly":
            params |= rng.choice(costly)["sampling_params"] | {"max_new_tokens": 8}
            matches = "braces" if "ebnf" in params else None
        else:
            constraint, matches = _constraint(rng, number)
            params |= constraint | ({} if gentle else {"logit_bias": TO_THE_POINT})
        prompt = f"Request {number}:" + " and" * rng.choice([0, 0, 0, 10, 70])
        leaves = rng.random() < 0.03
        body = {"text": prompt, "sampling_params": params, "stream": leaves or rng.random() < 0.2}
        yield Call(kind, body, matches, leaves)


def is_routable(call):
    """Whether SGLang's routers pass its constraint on, as docs/deployment.md lists."""
    choice = call.body.get("tool_choice")
    is_allowed_tools = isinstance(choice, dict) and choice["type"] == "allowed_tools"
    return not is_allowed_tools and "structural_tag" not in call.body.get("sampling_params", ())


def _constraint(rng, number):
    roll = rng.random()
    if roll < 0.4:
        return {"regex": rng.choice(_REGEXES)}, None
    if roll < 0.55:
        return rng.choice(_GRAMMARS)
    return {"json_schema": json.dumps(_schema(rng, number))}, None


def _chat(rng, number, gentle):
    schemas = {name: _schema(rng, number) for name in ("f", "g")}
    functions = [{"name": n, "strict": True, "parameters": each} for n, each in schemas.items()]
    only_g = {"type": "function", "function": {"name": "g"}}
    among = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [only_g]}}
    choice = rng.choice(["auto", "auto", "required", "none", only_g, among])
    leaves = rng.random() < 0.03
    body = {
        "model": "default",
        "messages": [{"role": "user", "content": f"Request {number}"}],
        "tools": [{"type": "function", "function": each} for each in functions],
        "tool_choice": choice,
        "parallel_tool_calls": rng.random() < 0.5,
        "chat_template_kwargs": {"enable_thinking": False},
        "max_tokens": 48,
        "stream": leaves or rng.random() < 0.5,
    } | ({} if gentle else {"logit_bias": TO_THE_POINT})
    if rng.random() < 0.5:
        answer = {"name": "answer", "schema": _schema(rng, number)}
        body["response_format"] = {"type": "json_schema", "json_schema": answer}
    allowed = (
        {"g": schemas["g"]} if isinstance(choice, dict) else {} if choice == "none" else schemas
    )
    return Chat(body, allowed, leaves)


def _schema(rng, number):
    fields = [
        {"type": "boolean"},
        {"enum": ["a", 1, None]},
        {"type": "integer", "minimum": 3, "maximum": 17},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5},
        {"type": "string", "maxLength": 6},
        {"type": "string", "pattern": "^[a-z]{2}$"},
        {
            "type": "array",
            "items": {"type": "integer", "maximum": 9, "minimum": 0},
            "uniqueItems": True,
        },
        {"oneOf": [{"type": "integer"}, {"type": "integer", "minimum": 5}]},
        {"type": "object"},
    ]
    name = f"k{number}" if rng.random() < 0.15 else "k"  # Some that nobody has sent before.
    return {"type": "object", "properties": {name: rng.choice(fields)}, "required": [name]}


def _is_json_of(schema, text):
    try:
        value = json.loads(text, object_pairs_hook=_without_duplicates)
    except ValueError:
        return False
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def _without_duplicates(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)

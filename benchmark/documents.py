"""Schemas of the kind that applications send, and as many different documents as are wanted."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

_WORDS = """the a of to and in for on with from after before order customer invoice late early red
blue parcel arrived missing broken refund request server timeout retry database index query slow
meeting budget quarter review draft approved rejected Paris Tokyo Lagos Lima Oslo Zürich café naïve
river mountain bridge station market library garden winter summer morning evening quickly carefully
replace measure deliver explain compare schedule 12 250 1999 v2 e-mail don't it's (optional)"""
_NAMES = """id name title summary status kind priority owner city country email_address notes
reason description quantity price total score rating count year active verified tags labels items
steps author source target language category location answer confidence created_by unit comment"""


def schemas(count: int, seed: int = 0) -> list[Schema]:
    rng = random.Random(seed)
    return [_object(rng, depth=2) for _ in range(count)]


def own_documents(kinds: int = 24) -> Iterator[tuple[str, str]]:
    """(schema, document) without end. No document comes twice."""
    rng, choices, seen = random.Random(1), schemas(kinds), set()
    while True:
        for schema in choices:
            style = rng.choice([{}, {}, {"separators": (",", ":")}, {"indent": 2}])
            document = json.dumps(_value(rng, schema), ensure_ascii=False, **style)
            if document not in seen:
                seen.add(document)
                yield json.dumps(schema), document


def maskbench(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each schema, with its valid instances."""
    for path in sorted(folder.glob("*.json")):
        record = json.loads(path.read_bytes())
        valid = [test["data"] for test in record.get("tests", ()) if test["valid"]]
        yield json.dumps(record["schema"]), [json.dumps(v, ensure_ascii=False) for v in valid]


def _object(rng: random.Random, depth: int) -> Schema:
    names = rng.sample(_NAMES.split(), rng.randint(2, 4) + 2 * depth)
    return {
        "type": "object",
        "properties": {name: _field(rng, depth) for name in names},
        "required": [name for index, name in enumerate(names) if index < 2 or rng.random() < 0.7],
        "additionalProperties": False,
    }


def _field(rng: random.Random, depth: int) -> Schema:
    fields = [
        *[{"type": "string"}] * 6,
        {"type": "string", "maxLength": rng.choice([80, 200])},
        {"type": "string", "format": "date"},
        {"enum": rng.sample(_WORDS.split(), 4)},
        {"type": "integer"},
        {"type": "integer", "minimum": 0, "maximum": 100},
        {"type": "number"},
        {"type": "boolean"},
        {"anyOf": [{"type": "string"}, {"type": "null"}]},
        {"type": "array", "items": {"type": "string"}},
    ]
    if depth and rng.random() < 0.15:
        inner = _object(rng, depth - 1)
        return rng.choice([inner, {"type": "array", "items": inner}])
    return rng.choice(fields)


def _value(rng: random.Random, schema: Schema) -> Any:
    match schema:
        case {"enum": options}:
            return rng.choice(options)
        case {"anyOf": options}:
            return _value(rng, rng.choice(options))
        case {"properties": properties, "required": required}:
            names = [name for name in properties if name in required or rng.random() < 0.6]
            return {name: _value(rng, properties[name]) for name in names}
        case {"items": items}:
            return [_value(rng, items) for _ in range(rng.randint(0, 3))]
        case {"format": "date"}:
            return f"{rng.randint(1950, 2030)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        case {"type": "string"}:
            words = rng.choices(_WORDS.split(), k=rng.choice([1, 1, 2, 3, 6, 12]))
            return " ".join(words)[: schema.get("maxLength")]
        case {"type": "integer"}:
            return rng.randint(0, schema.get("maximum", 10 ** rng.randint(1, 6)))
        case {"type": "number"}:
            return round(rng.uniform(0, 10 ** rng.randint(0, 4)), 2)
        case {"type": "boolean"}:
            return rng.random() < 0.5
    return None

"""Random JSON values and schemas, over few enough keys and scalars that they meet."""

KEYS = ["a", "b", "ab", "c"]
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 6, 10, 15, 0.5, 1.5, -2.25, "", "a", "b", "ab", "abc"]
SCALARS += ["1", "a\\", 'a"', "2024-02-29"]
PATTERNS = ["^a", "b$", "^[a-c]+$", r"^\d{2,3}$", "a|c", "^.{2}$", "^(?!a)", r"^\w*$", '"']
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    roll = rng.random()
    if depth == 0 or roll < 0.45:
        return rng.choice(SCALARS)
    if roll < 0.7:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}


def random_schema(rng, depth, is_open, formats):
    """`is_open`: nothing is left to the rules about undeclared keys, items and types."""

    def sub(nested=False):
        if nested and rng.random() < 0.1:
            return {"$ref": "#"}
        if rng.random() < 0.08:
            return rng.random() < 0.5
        return random_schema(rng, depth - 1, is_open, formats)

    def some(make, most=3):
        return [make() for _ in range(rng.randint(1, most))]

    def keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    def count():
        return rng.randrange(4)

    def bound():
        return rng.choice([-10, -1.5, 0, 0.5, 1, 2, 10, 1e-7, 123.456, 1e20])

    def member():
        return sub(nested=True)

    kind = rng.choice(["number", "string", "array", "object", "object"])
    makers = {
        "number": dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound
        )
        | {"multipleOf": lambda: rng.choice([1, 2, 3, 5, 10, 0.5, 0.25, 1.5])},
        "string": {
            "minLength": count,
            "maxLength": count,
            # A pattern would win over a format that it contradicts, which the oracle does not know.
            "pattern": lambda: rng.choice(["2", r"^\d", "9$"] if formats else PATTERNS),
            "format": lambda: rng.choice([*formats, "unknown"]),
        },
        "array": {"minItems": count, "maxItems": count, "uniqueItems": lambda: True},
        "object": {
            "required": keys,
            "minProperties": count,
            "maxProperties": count,
            "dependentRequired": lambda: {rng.choice(KEYS): keys()},
        },
    }[kind]
    if depth and kind == "array":
        makers |= {"items": member, "contains": member, "prefixItems": lambda: some(member, 2)}
        makers |= {"minContains": count, "maxContains": count}
        makers |= {} if is_open else {"unevaluatedItems": member}
    if depth and kind == "object":
        makers |= {
            "properties": lambda: {key: member() for key in keys()},
            "patternProperties": lambda: {rng.choice(PATTERNS): member() for _ in range(2)},
            "additionalProperties": member,
            "propertyNames": lambda: {rng.choice(["minLength", "maxLength"]): count()},
            "dependentSchemas": lambda: {rng.choice(KEYS): sub()},
        }
        makers |= {} if is_open else {"unevaluatedProperties": member}
    schema = {name: makers[name]() for name in rng.sample(sorted(makers), rng.randrange(4))}
    if depth and kind == "object" and rng.random() < 0.5:
        schema["properties"] = makers["properties"]()
    if rng.random() < 0.12:
        schema["enum"] = some(lambda: random_value(rng), 5)
    if depth and rng.random() < 0.55:
        name = rng.choice(["allOf", "anyOf", "oneOf", "oneOf", "not", "if"])
        schema[name] = sub() if name in ("not", "if") else some(sub)
        schema |= {branch: sub() for branch in ("then", "else") if name == "if"}
    if rng.random() < 0.5:
        schema["type"] = rng.choice([kind, kind, rng.sample(TYPES, 2)])
    if is_open:
        schema.setdefault("type", TYPES)
        schema.setdefault("additionalProperties", True)
        schema.setdefault("items", True)
    return schema

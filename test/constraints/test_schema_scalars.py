"""Numbers and formats: every numeral and string that a walk can write is valid."""

import json
import math
import random
import struct
import sys
from decimal import Decimal
from fractions import Fraction

import jsonschema
import jsonschema_rs
import pytest

from grammar_guard.constraints.schema.formats import FORMATS, VERSIONED_UUIDS
from grammar_guard.errors import GuardError
from support.schemas import Served, reading_of

EDGES = [0, 1, -1, 0.1, 0.5, 9.99, 10, 100, -273.15, 1e-9, 1e-7, 5e-324, 1e-300, 1e23, 1e308]
EDGES += [2**53 + 1, 2**63 - 1, -(2**63), 10**45, 0.30000000000000004, sys.float_info.max]
BOUNDS = ["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"]


def near(value):
    double = float(value)
    beside = [math.nextafter(double, end) for end in (-math.inf, math.inf)]
    found = [
        value,
        double,
        double / 2,
        double * 1.5,
        -double,
        int(value) - 1,
        int(value) + 1,
        *beside,
    ]
    return [each for each in found if math.isfinite(each)]


def examine(seed):
    rng = random.Random(seed)
    ends = sorted(rng.choices(EDGES, k=2))
    schema = {"type": rng.choice(["number", "number", "integer"])}
    schema |= {
        rng.choice(n): end for n, end in zip(BOUNDS, ends, strict=True) if rng.random() < 0.8
    }
    text = json.dumps(schema)
    readings = [
        (jsonschema.Draft202012Validator(json.loads(text, parse_float=f)), f)
        for f in (float, Decimal)
    ]

    def is_valid(numeral):
        return all(oracle.is_valid(json.loads(numeral, parse_float=f)) for oracle, f in readings)

    samples = [json.dumps(each) for end in ends for each in near(end)]
    try:
        served = Served(reading_of(text))
    except GuardError:
        assert not any(map(is_valid, samples)), schema
        return 0
    assert served.check is None
    for numeral in samples:
        if not is_valid(numeral):
            assert served.verdict(numeral) == "masked", (schema, numeral)
        elif not is_valid(repr(float(numeral))):
            continue  # An integer that rounds onto the bound may go either way.
        elif len(numeral) < 40 and numeral not in ("-0.0", "9007199254740992.0"):
            assert served.verdict(numeral) == "ok", (schema, numeral)
    for _ in range(8):
        numeral = served.walk(rng, patience=rng.choice([5, 400]))
        assert is_valid(numeral) and abs(Decimal(numeral)) < 2**1024, (schema, numeral)
    return 1


def test_bounds_hold_for_the_numeral_and_for_its_double():
    assert sum(map(examine, range(120))) > 100


def test_an_open_number_is_any_double_or_128_bit_integer_and_never_infinite():
    rng = random.Random(0)
    served = Served(reading_of({"type": "number"}))
    doubles = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(300)]
    for value in (*filter(math.isfinite, doubles), *EDGES[:-3], 2**128 - 1, -sys.float_info.max):
        assert served.verdict(json.dumps(value)) == "ok", value
    for numeral in ("1" * 41, "0." + "1" * 41, "1e309", "1.8e308", "99e307", "01", "1.", "+1"):
        assert served.verdict(numeral) == "masked", numeral
    short = Served(reading_of({"type": "integer", "minimum": 0}, max_number_digits=3))
    assert [short.verdict(each) for each in ("999", "1000")] == ["ok", "masked"]


def test_an_exclusive_bound_is_not_reached_by_rounding():
    served = Served(reading_of({"type": "number", "exclusiveMaximum": 0.5}))
    assert served.verdict("0.4999999999999999") == "ok"
    assert served.verdict("0.49999999999999999999") == "masked"


@pytest.mark.parametrize("step", ["0.01", "0.25", "1.5", "0.001", "1", "3", "5", "60", "1000"])
@pytest.mark.parametrize(
    "bounds", ["", ',"minimum":-7.3,"exclusiveMaximum":90000', ',"minimum":2.5,"maximum":1000']
)
def test_multiples(step, bounds):
    text = f'{{"type":"number","multipleOf":{step}{bounds}}}'
    exact = json.loads(text, parse_float=Fraction)
    low, high = exact.get("minimum", -math.inf), exact.get("maximum", math.inf)

    def is_valid(numeral):
        value = Fraction(numeral)
        below = value < exact.get("exclusiveMaximum", math.inf)
        return below and low <= value <= high and value % Fraction(step) == 0

    rng, served = random.Random(0), Served(reading_of(text))
    assert served.check is None
    assert all(is_valid(served.walk(rng)) for _ in range(20))
    values = [Decimal(step) * rng.randint(-20, 4000) / rng.choice([1, 1, 2]) for _ in range(60)]
    for value in (*values, Decimal(0), Decimal(1000), Decimal(90000), Decimal("2.5")):
        numeral = format(value.normalize(), "f")
        assert (served.verdict(numeral) == "ok") == is_valid(numeral), numeral


EXAMPLES = {
    "date": ("2000-02-29 0001-01-01", "1900-02-29 2023-04-31 0000-01-01"),
    "time": ("23:59:59.123+05:30", "24:00:00Z 10:00:00"),
    "date-time": ("2024-02-29T10:00:00Z", "2024-02-30T10:00:00Z 2024-02-29"),
    "duration": ("P1Y2M3DT4H5M6S PT30M P2W", "P PT P1W2D"),
    "email": ("first.last+tag@mail.example.org", f"a..b@c.de a@b a@-b.co {'a' * 65}@b.co"),
    "hostname": ("localhost a-b.example.org", f"-a.org a_b {'a' * 64} {'a.' * 127}a"),
    "ipv4": ("0.10.199.255", "256.1.1.1 01.1.1.1"),
    "ipv6": (":: ::1 fe80::a:1 1:2:3:4:5:6:7:8 ::ffff:1.2.3.4", "1::2::3 1:2:3:4:5:6:7 12345::"),
    "uri": ("https://u@example.org:8080/a%20b?c=d#e urn:a:b http://[::1]/", "/a http://é a:%zz"),
    "uri-reference": ("../a?b #c https://example.org //a", "\\a :a"),
    "iri": ("https://é.example/ü", "/é"),
    "uri-template": ("/a/{b}{?c,d*}", "/a/{b"),
    "json-pointer": ("/a/~0~1/", "a /~2"),
    "uuid": ("0B8F6A52-3c1d-0e7a-0f20-6d5c4b3a2918", "0b8f6a523c1d4e7a9f206d5c4b3a2918"),
}


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in VERSIONED_UUIDS])
def test_both_validators_accept_whatever_a_format_allows(name):
    schema = {"type": "string", "format": name}
    rng, served = random.Random(0), Served(reading_of(schema))
    assert served.check is None
    rust = jsonschema_rs.Draft202012Validator(schema, validate_formats=True)
    python = jsonschema.Draft202012Validator.FORMAT_CHECKER
    for reply in filter(None, (served.walk(rng, rng.choice([20, 300])) for _ in range(25))):
        assert rust.is_valid(json.loads(reply)), reply
        assert python.conforms(json.loads(reply), name), reply
    valid, invalid = EXAMPLES.get(name, ("", ""))
    for values, verdict in ((valid, "ok"), (invalid, "masked")):
        for value in values.split():
            assert served.verdict(json.dumps(value, ensure_ascii=False)) == verdict, value

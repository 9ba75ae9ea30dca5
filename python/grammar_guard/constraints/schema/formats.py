"""The string formats that are enforced. Any other is an annotation.

Validators differ at the edges of each format. These patterns keep to what they all accept.
"""

from __future__ import annotations

_MONTH_AND_DAY = (
    "(0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])"
    "|(0[469]|11)-(0[1-9]|[12][0-9]|30)"
    "|02-(0[1-9]|1[0-9]|2[0-8])"
)
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_DATE = f"({_YEAR}-({_MONTH_AND_DAY})|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,12}})?([Zz]|[+-]{_CLOCK})"

_N = "[0-9]{1,9}"
_DURATION_TIME = f"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_DURATION_DATE = f"({_N}Y({_N}M({_N}D)?)?|{_N}M({_N}D)?|{_N}D)"
_DURATION = f"P({_DURATION_DATE}({_DURATION_TIME})?|{_DURATION_TIME}|{_N}W)"

_HEX = "[0-9A-Fa-f]"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"


def _ipv6() -> str:
    options = [f"({_GROUP}:){{6}}({_GROUP}:{_GROUP}|{_IPV4})"]
    for before in range(8):
        head = f"({_GROUP}:){{{before}}}:" if before else "::"
        tails = [f"{_GROUP}(:{_GROUP}){{0,{6 - before}}}"] if before < 7 else []
        tails += [f"({_GROUP}:){{0,{5 - before}}}{_IPV4}"] if before < 6 else []
        options.append(head + (f"({'|'.join(tails)})?" if tails else ""))
    return f"({'|'.join(options)})"


# Hyphens in a label's third and fourth places would promise Punycode.
_A, _H = "[A-Za-z0-9]", "[A-Za-z0-9-]"
_LABEL = f"{_A}({_H}?{_A}|{_H}{_A}{_H}{{0,59}}{_A}|{_H}-{_A}({_H}{{0,58}}{_A})?)?"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_LETTERS = r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"


def _uri(extra: str, relative: bool) -> str:
    def one(more: str) -> str:
        return f"([A-Za-z0-9._~!$&'()*+,;={more}{extra}-]|%{_HEX}{{2}})"

    port = "(:([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?"
    path = f"(/{one(':@/')}*)?"
    rooted = (
        rf"//({one(':')}*@)?(\[{_ipv6()}\]|{one('')}*){port}{path}|/({one(':@')}{one(':@/')}*)?"
    )
    scheme = "[A-Za-z][A-Za-z0-9+.-]*:"
    ending = rf"(\?{one(':@/?')}*)?(#{one(':@/?')}*)?"
    if relative:
        return f"(({scheme})?({rooted})?|({scheme}{one(':@')}+|{one('@')}+){path}){ending}"
    return f"{scheme}({rooted}|{one(':@')}{one(':@/')}*)?{ending}"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


_VARIABLE = r"[A-Za-z0-9_]+(\.[A-Za-z0-9_]+)*(:[1-9][0-9]{0,2}|\*)?"
_TEMPLATE = rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"
_POINTER = "(/([^~]|~[01])*)?"

Piece = tuple[str, int | None]
"""A pattern, and the most characters that it may match."""

_HOSTNAME: list[Piece] = [(rf"{_LABEL}(\.{_LABEL})*", 253)]
_EMAIL: list[Piece] = [(rf"{_ATOM}(\.{_ATOM})*", 64), ("@", None), (rf"{_LABEL}(\.{_LABEL})+", 189)]
_PLAIN = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": _DURATION,
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": _uri("", relative=False),
    "uri-reference": _uri("", relative=True),
    "iri": _uri(_LETTERS, relative=False),
    "iri-reference": _uri(_LETTERS, relative=True),
    "uri-template": _TEMPLATE,
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(0|[1-9][0-9]?)(#|{_POINTER})",
    "uuid": _uuid(),
}
VERSIONED_UUIDS = {f"uuid{version}": _uuid(version, "[89ABab]") for version in "1345678"}
"""pydantic's names, which validators do not know."""

FORMATS: dict[str, list[Piece]] = {
    **{name: [(pattern, None)] for name, pattern in (_PLAIN | VERSIONED_UUIDS).items()},
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "email": _EMAIL,
    "idn-email": _EMAIL,
}
"""Each format's pieces, in order."""


def is_known_format(name: str) -> bool:
    """`regex` is not a regular language, so only the final check enforces it."""
    return name in FORMATS or name == "regex"

"""Random texts that a grammar matches, or nearly does: a test asks a matcher which."""

from grammar_guard.constraints.build import holds
from grammar_guard.constraints.ir import (
    Alt,
    Both,
    Capped,
    Chars,
    Members,
    Ref,
    Repeat,
    Seq,
    Text,
    Token,
    Unique,
)

_USUAL = 'abcxyzAZ0129 \n"\\<>/,:.-_#[]{}é'


class _TooLong(Exception):
    pass


def sentence(grammar, rng, steps=3000):
    """A `Both` counts as one of its items, and members may repeat. None if the text ran on."""
    left = steps

    def write(node):
        nonlocal left
        if (left := left - 1) < 0:
            raise _TooLong
        eager = left > 0.9 * steps
        match node:
            case Text(value):
                return value
            case Chars(ranges):
                usual = [each for each in _USUAL if holds(ranges, ord(each))]
                if usual and rng.random() < 0.95:
                    return rng.choice(usual)
                return chr(rng.choice(rng.choice(ranges)))
            case Seq(items):
                return "".join(map(write, items))
            case Alt(options):
                return write(rng.choice(options))
            case Both(items):
                return write(items[0])
            case Repeat(item, low, high):
                count = min(low, steps) + (rng.choice([0, 0, 1, 1, 2, 3]) if eager else 0)
                return "".join(write(item) for _ in range(min(count, high or count)))
            case Ref(rule):
                return write(grammar.rules[rule])
            case Token(names):
                return "".join(names[:1])
            case Unique(value, rest):
                return write(value) + write(rest)
            case Members(items, roles, separator):
                needed = [role in ("ordered", "required") for role in roles]
                some = [i for i, n in zip(items, needed, strict=True) if n or rng.random() < 0.5]
                first, *more = some or [rng.choice(items)]
                return write(first) + "".join(write(separator) + write(item) for item in more)
            case Capped(item):
                return write(item)

    try:
        return write(Ref(0))
    except (_TooLong, RecursionError):
        return None

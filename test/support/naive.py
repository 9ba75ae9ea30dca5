"""A slow matcher for the normal form that is plainly right, to test everything else against."""

from grammar_guard.constraints.ir import Alt, Both, Chars, Grammar, Lexeme, Ref, Repeat, Seq, Text


def matches(grammar, text):
    """Whether the text is a sentence of a `Grammar`, or of a single node."""
    return len(text) in _ends(grammar, text, open_ended=False)


def viable(grammar, text):
    """Whether some sentence starts with the text. A `Both` is asked item by item."""
    return len(text) in _ends(grammar, text, open_ended=True)


def _ends(grammar, text, open_ended):
    """Where a match of the root may end. If `open_ended`, anything may follow the text."""
    rules = grammar.rules if isinstance(grammar, Grammar) else (grammar,)
    known = {}

    def after(node, starts):
        match node:
            case Text(value):
                for character in value:
                    starts = step(((ord(character), ord(character)),), starts)
                return starts
            case Chars(ranges):
                return step(ranges, starts)
            case Seq(items):
                for item in items:
                    starts = starts and after(item, starts)
                return starts
            case Alt(options):
                return set().union(*(after(option, starts) for option in options))
            case Repeat(item, low, high):
                # Past the text's length, more rounds can only be empty ones.
                for _ in range(min(low, len(text) + 2)):
                    starts = after(item, starts)
                ends, rounds = set(starts), low
                while starts and rounds != high:
                    starts = after(item, starts) - ends
                    ends |= starts
                    rounds += 1
                return ends
            case Lexeme(item):
                return after(item, starts)
            case Both(items):
                each = (set.intersection(*(after(i, {start}) for i in items)) for start in starts)
                return set().union(*each)
            case Ref(rule):
                return set().union(*(call(rule, start) for start in starts))

    def step(ranges, starts):
        ends = {len(text)} if open_ended and ranges and len(text) in starts else set()
        for start in starts - {len(text)}:
            if any(low <= ord(text[start]) <= high for low, high in ranges):
                ends.add(start + 1)
        return ends

    def call(rule, start):
        ends = known.setdefault((rule, start), set())
        if (rule, start) not in visited:
            visited.add((rule, start))
            ends |= after(rules[rule], {start})
        return ends

    # Left recursion sees only the ends found so far, so go round until no more are found.
    found = -1
    while found != (found := sum(map(len, known.values()))) or not known:
        visited = set()
        call(0, 0)
    return known[0, 0]

"""Reading a matcher's mask."""

import numpy as np


def allowed(matcher, vocab):
    """The ids in the matcher's mask, and whether it is complete."""
    mask = np.full((1, vocab.words), -1, np.int32)
    complete = matcher.fill(mask, 0)
    bits = np.unpackbits(mask.view(np.uint8), bitorder="little")
    return set(np.flatnonzero(bits).tolist()), complete

"""What a kernel reports of a row of logits; 0 means fine. csrc/logits/logits.h repeats them."""

EMPTY = 1
"""Every logit was -inf."""

NOT_FINITE = 2
"""A logit was NaN or +inf."""

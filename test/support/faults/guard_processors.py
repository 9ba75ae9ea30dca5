"""A custom logit processor that a test server can import by name."""

from sglang.srt.sampling import custom_logit_processor as processors


class ByLength(processors.CustomLogitProcessor):
    """Writes a to e in turn, by the count of tokens so far."""

    supports_uncommitted_output_ids = True

    def __call__(self, logits, params):
        for row, own in zip(logits, params, strict=True):
            uncommitted = own.get(processors.UNCOMMITTED_OUTPUT_IDS_KEY, ())
            row[64 + (len(own["__req__"].output_ids) + len(uncommitted)) % 5] = 99
        return logits

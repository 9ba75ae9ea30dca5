"""One step of a batch: its masks, for plain decoding or for draft trees, and its faults."""

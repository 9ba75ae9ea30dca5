"""SGLang's HTTP layer: what a request may ask for, and what its client receives."""

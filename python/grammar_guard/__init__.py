"""A hardened structured-output backend for SGLang."""

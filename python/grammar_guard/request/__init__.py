"""One request: the guard around its matcher, its stops, and how it ends."""

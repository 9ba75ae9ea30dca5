"""The tool contract: the calls that a request allows, their grammar, and how they are read."""

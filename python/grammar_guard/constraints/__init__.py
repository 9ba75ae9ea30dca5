"""Reads what the user wrote into a normal form."""

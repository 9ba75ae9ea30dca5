"""Killable worker processes that try a constraint before the scheduler touches it."""

"""Schemas inside tags and Lark, in JSON or in a model family's own notation: their *style*."""

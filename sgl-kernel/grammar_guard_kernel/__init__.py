"""Mask kernels."""

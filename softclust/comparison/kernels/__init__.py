"""Compiled kernels for the comparison indices."""

"""Compiled kernels for conversions between partitions."""

"""Compiled sums for the validity indices."""

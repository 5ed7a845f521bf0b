"""Compiled steps of the local search."""

"""Parsing of delimited and aligned text tables."""

"""Spatial neighbourhoods and smoothing."""

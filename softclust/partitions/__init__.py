"""Partitions as DataArrays: their kinds, their subsets, and the conversions between them."""

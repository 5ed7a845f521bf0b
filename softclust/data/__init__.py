"""Conversion of labelled input to float matrices, and of result arrays to xarray objects."""

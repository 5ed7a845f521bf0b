"""Validity indices, silhouettes, descriptions and active learning for a finished fit."""

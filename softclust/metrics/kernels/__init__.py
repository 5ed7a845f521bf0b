"""Compiled dissimilarities."""

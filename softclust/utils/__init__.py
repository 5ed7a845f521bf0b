"""Argument validation, memory limits, progress bars and shared thresholds."""

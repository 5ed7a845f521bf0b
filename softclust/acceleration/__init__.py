"""Accelerators: passes that skip distance computations, for dense data in memory."""

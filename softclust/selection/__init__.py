"""Sweeps, checkpoints, and the choice of k and of the algorithm."""

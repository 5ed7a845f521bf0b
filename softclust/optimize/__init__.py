"""Iteration to convergence, and the search for the best local optimum."""

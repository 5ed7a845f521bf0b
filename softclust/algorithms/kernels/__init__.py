"""Compiled kernels of each algorithm: its membership rule, its centre update and its specialised passes."""

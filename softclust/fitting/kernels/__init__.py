"""Compiled fitting kernels that are independent of the algorithm and of the data backend."""

"""The SIMD layer under the kernels: vector types, memory access, compilation and threading. It imports no xarray."""

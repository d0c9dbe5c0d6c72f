"""Numba kernels, written on vector registers and run on a pool of threads."""

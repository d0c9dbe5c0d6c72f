"""How to compute on one block of rows: a protocol, and its three backends.

protocol     what each kernel must do
reference    NumPy; cpu: Numba; cuda: CUDA through CuPy
generic      what the backends share
fixed_point  sums that are exact in any order
draws        random numbers that depend on a key and a row's number alone
runtime      compiling, vector instructions and threads, under all of these
"""

"""The `cuda` backend: CUDA C++ in `.cu` files, compiled and launched through CuPy.

Importing these modules does not import CuPy.
"""

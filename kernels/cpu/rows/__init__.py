"""Users' rows, and the kernels that read each of them once.

prepared    a block as `prepare` returns it
row_reader  reading any type and layout from a kernel, and the exact recheck
survey      each column's range, mean and scatter
"""

"""Users' rows, and the kernels that read each of them once."""

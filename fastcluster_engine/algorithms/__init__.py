"""Each algorithm once, above Kernels and Blocks."""

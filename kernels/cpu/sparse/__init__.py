"""The k-means kernels for CSR rows. They give the bits that the dense ones give.

family            `SparseKernels`, to which the backend sends every call on sparse rows
rows, points      the matrix as kernels read it, and the centres packed for it
search            the float32 screen, for the nearest centre and for pairs within a radius
distances         one row from one point, to rounding and exactly
sums              fixed-point sums by cluster, and the survey of the columns
two_means, sides  bisecting, on just the columns that a group uses
minibatch         steps that touch only a batch's columns
"""

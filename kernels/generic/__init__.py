"""What every backend shares: kernels composed from other kernels, and small steps on the host.

points          `prepare_points`
groups          the definition of `lloyd_groups`
minibatch       a mini-batch step; running_means has the centres that its sums imply
means           means that are exact on huge values
moments         steps of the moment kernels; lapack has their calls to LAPACK and BLAS
exact_distance  float64 distances under each `Metric`
pair_packing    how rows are packed where all pairs are measured
"""

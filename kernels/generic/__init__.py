"""What every backend shares: kernels composed from other kernels, and small steps on the host.

points          `prepare_points`
groups          the definition of `lloyd_groups`
join            all pairs within a limit
quantile        a weighted quantile on the host
running_means   the centres that the sums of mini-batch k-means imply
means           means that are exact on huge values
moments         steps of the moment kernels; lapack has their calls to LAPACK and BLAS
exact_distance  float64 distances under each `Metric`
pair_packing    how rows are packed where all pairs are measured
"""

"""What every backend shares: kernels composed from other kernels, and small steps on the host."""

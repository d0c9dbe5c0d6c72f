// Cholesky factorisation. Each block turns a covariance C = L L' into U = inverse(L)'.
#include "hardware.cuh"

// Eliminating on [C | I] leaves [L' | inverse(L)]. `work` starts as C, and holds what remains of it
// on and above the diagonal, and the inverse so far below. Needs d doubles of shared memory.
extern "C" __global__ void __launch_bounds__(256)
precision_cholesky(double* work, i64 d, double* out) {
  extern __shared__ double row[];
  work += blockIdx.x * d * d, out += blockIdx.x * d * d;
  for (i64 j = 0; j < d; ++j) {
    const double pivot = work[j * d + j], scale = pivot > 0 ? 1 / sqrt(pivot) : INF64 * 0;
    for (i64 t = threadIdx.x; t < d; t += blockDim.x) {
      row[t] = t == j ? scale : work[j * d + t] * scale;
      out[t * d + j] = t <= j ? row[t] : 0;
    }
    __syncthreads();
    for (i64 i = j + 1 + threadIdx.x / 32; i < d; i += blockDim.x / 32)
      for (i64 t = threadIdx.x % 32; t < d; t += 32)
        if (t <= j || t >= i) work[i * d + t] = (t == j ? 0 : work[i * d + t]) - row[i] * row[t];
    __syncthreads();
  }
}

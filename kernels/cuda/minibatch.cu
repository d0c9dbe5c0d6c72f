// The running means of mini-batch k-means, with the rounding of the other backends.
#include "rows.cuh"

constexpr int THREADS = 128;
constexpr int COLUMNS = 4;  // To a lane.

// The arrays of a `RunningMeans`.
struct RunningMeans {
  const double *start, *prior, *origin;
  double *sums, *gained;
  i64 k, d;
};

// A warp finds one cluster's rows, and adds them one after another. Blocks along y share out the
// columns, of which the last is the weight.
extern "C" __global__ void __launch_bounds__(THREADS)
add_in_order(Rows rows, const double* weights, double batch_weight, const int* labels,
             RunningMeans means) {
  const i64 c = grid_thread() / 32, d = rows.d;
  const int lane = threadIdx.x % 32;
  if (c >= means.k) return;
  for (i64 left = 32 * COLUMNS * blockIdx.y; left <= d; left += 32 * COLUMNS * gridDim.y) {
    auto out = [&](i64 j) { return j < d ? means.sums + c * d + j : means.gained + c; };
    double totals[COLUMNS];
#pragma unroll
    for (int u = 0; u < COLUMNS; ++u)
      if (const i64 j = left + 32 * u + lane; j <= d) totals[u] = *out(j);
    for (i64 first = 0; first < rows.n; first += 32) {
      unsigned votes = __ballot_sync(WARP, first + lane < rows.n && labels[first + lane] == c);
      for (; votes; votes &= votes - 1) {
        const i64 i = first + __ffs(votes) - 1;
        const double weight = weights ? __dmul_rn(weights[i], batch_weight) : batch_weight;
#pragma unroll
        for (int u = 0; u < COLUMNS; ++u)
          if (const i64 j = left + 32 * u + lane; j <= d) {
            const double value = j < d ? __dsub_rn(rows(i, j), means.origin[j]) : 1.0;
            totals[u] = __dadd_rn(totals[u], __dmul_rn(value, weight));
          }
      }
    }
#pragma unroll
    for (int u = 0; u < COLUMNS; ++u)
      if (const i64 j = left + 32 * u + lane; j <= d) *out(j) = totals[u];
  }
}

// A warp works out each centre, as `_blend` of running_means.py does.
extern "C" __global__ void __launch_bounds__(THREADS)
blend(RunningMeans means, i64 unit, double* centres) {
  const i64 c = grid_thread() / 32, d = means.d;
  const int lane = threadIdx.x % 32;
  if (c >= means.k) return;
  const double *old = means.start + c * d, *added = means.sums + c * d;
  const double weight = means.gained[c], total = __dadd_rn(means.prior[c], weight);
  double* centre = centres + c * d;
  for (i64 j = lane; j < d; j += 32) {
    const double base = means.prior[c] ? old[j] : means.origin[j];
    const double moved = __dadd_rn(added[j], __dmul_rn(weight, __dsub_rn(means.origin[j], base)));
    centre[j] = weight ? __dadd_rn(base, __ddiv_rn(moved, total)) : old[j];
  }
  if (unit && weight && !scale_to_unit(centre, d))
    for (i64 j = lane; j < d; j += 32) centre[j] = old[j];
}

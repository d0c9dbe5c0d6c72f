// The kernels of seeding. A pair is centre << 32 | row. Lists count on past their capacity.
#include "rows.cuh"

constexpr int THREADS = 256;

// List the pairs whose deciding distance is below their row's limit. Blocks share out the centres
// along y.
extern "C" __global__ void __launch_bounds__(THREADS)
list_within(Rows rows, const double* centres, i64 k, const double* limits, i64* pairs, i64 capacity,
            u64* count) {
  const i64 i = grid_thread();
  for (i64 c = blockIdx.y; c < k && i < rows.n; c += gridDim.y)
    if (exact_sqdist(rows, i, centres + c * rows.d) < limits[i])
      if (const i64 at = atomicAdd(count, 1ull); at < capacity) pairs[at] = c << 32 | i;
}

// Each pair's deciding distance.
extern "C" __global__ void __launch_bounds__(THREADS)
measure(Rows rows, const double* centres, const i64* pairs, i64 count, double* out) {
  __shared__ SqdistScratch scratch[THREADS / 32];
  const i64 at = grid_thread(), pair = at < count ? pairs[at] : 0;
  const double distance = warp_exact_sqdist(rows, at < count ? pair & 0xffffffff : -1,
                                        centres + (pair >> 32) * rows.d, scratch[threadIdx.x / 32]);
  if (at < count) out[at] = distance;
}

// As `draws.uniforms`.
__device__ inline double uniform(u64 key, u64 number) {
  u64 z = key + number * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return (((z ^ (z >> 31)) >> 11) + 1) * 0x1p-53;
}

// List the rows whose priority is above `floor`, as its bits and their number.
extern "C" __global__ void __launch_bounds__(THREADS)
list_above(const double* scores, i64 n, i64 first, i64 keyed, u64 key, double floor, i64* found,
           i64 capacity, u64* count) {
  const i64 i = grid_thread();
  if (i >= n) return;
  const double priority = keyed ? __ddiv_rn(scores[i], uniform(key, first + i)) : scores[i];
  if (priority > floor)
    if (const i64 at = atomicAdd(count, 1ull); at < capacity)
      found[2 * at] = __double_as_longlong(priority), found[2 * at + 1] = first + i;
}

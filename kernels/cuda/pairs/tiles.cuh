// What every reduction over pairs shares: packing rows, and measuring a tile against a panel. With
// SINGLE, distances are expanded into float32 dot products about an origin; without, they are
// exact.
#include "rows.cuh"

#if SINGLE
typedef float Real;
#else
typedef double Real;
#endif

// A warp holds a tile of rows, OWN to a lane, and meets PANEL points at a time. All lanes read the
// same points, which the first-level cache broadcasts, so no shared memory or barrier is needed.
constexpr int OWN = 16 / sizeof(Real), TILE = 32 * OWN, PANEL = 16, THREADS = 128;

// The order of `Metric`.
enum Metric { SQUARED, EUCLIDEAN, MANHATTAN, CHEBYSHEV };

struct alignas(16) Run {
  Real values[OWN];
};

// `Packed.view`: rows by column, the last repeated up to a multiple of TILE.
struct Packed {
  const Real* columns;
  const Real* norms;
  i64 count, stride, width;
};

// `packing_view`: the numbers of a `PairPacking`.
struct PairPacking {
  double metric, scale, share, floor;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    pack(Rows rows, const double* origin, double scale, i64 stride, Real* columns, Real* norms) {
  const i64 i = grid_thread();
  if (i >= stride) return;
  double norm = 0;
  for (i64 j = 0; j < rows.d; ++j) {
    const double x = __dmul_rn(__dsub_rn(rows(i < rows.n ? i : rows.n - 1, j), origin[j]), scale);
    columns[j * stride + i] = (Real)x;
    norm += x * x;
  }
  norms[i] = (Real)norm;
}

template <int METRIC>
__device__ __forceinline__ Real fold(Real dist, Real x, Real y) {
  if (SINGLE) return dist + x * y;
  if (METRIC == SQUARED) return __dadd_rn(dist, squared_diff(x, y));
  const Real size = fabs(x - y);
  return METRIC == MANHATTAN ? dist + size : size > dist ? size : dist;
}

template <int METRIC>
__device__ __forceinline__ void measure_as(const Packed& rows, i64 row, const Packed& points,
                                           i64 first, Real (&dists)[PANEL][OWN]) {
  const Real *mine = rows.columns + row, *theirs = points.columns + first;
#pragma unroll 2
  for (i64 j = 0; j < rows.width; ++j, mine += rows.stride, theirs += points.stride) {
    const Run x = *(const Run*)mine;
#pragma unroll
    for (int p = 0; p < PANEL; p += OWN) {
      const Run y = *(const Run*)(theirs + p);
#pragma unroll
      for (int at = 0; at < OWN * OWN; ++at) {
        Real& dist = dists[p + at / OWN][at % OWN];
        dist = fold<METRIC>(dist, x.values[at % OWN], y.values[at / OWN]);
      }
    }
  }
}

// Sets distances[p][r] for point first + p and row `row` + r: x.y if SINGLE, or else their
// distance, with EUCLIDEAN's left squared.
__device__ __forceinline__ void measure(const PairPacking& packing, const Packed& rows, i64 row,
                                        const Packed& points, i64 first,
                                        Real (&dists)[PANEL][OWN]) {
#pragma unroll
  for (int at = 0; at < PANEL * OWN; ++at) dists[at / OWN][at % OWN] = 0;
  if (SINGLE || packing.metric <= EUCLIDEAN) measure_as<SQUARED>(rows, row, points, first, dists);
  else if (packing.metric == MANHATTAN) measure_as<MANHATTAN>(rows, row, points, first, dists);
  else measure_as<CHEBYSHEV>(rows, row, points, first, dists);
}

// Turns a result of `measure` into a scaled distance. Returns false if too much of it has
// cancelled.
__device__ __forceinline__ bool finish(Real norms, Real share, Real floor, bool root, Real& dist) {
  if (SINGLE) {
    dist = norms - 2 * dist;
    if (!(dist > share * norms + floor)) return false;
  }
  if (root) dist = SINGLE ? sqrtf(dist) : sqrt(dist);
  return true;
}

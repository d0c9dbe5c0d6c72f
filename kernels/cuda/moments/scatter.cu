// Weighted moments about given centres, and centred copies of a slab for cuBLAS.
#include "moments/real.cuh"

constexpr int STAGED = 2048;    // Values of a batch, for each of a tile's two sides.
constexpr int MAX_TERMS = 128;  // Terms that a thread adds in `real` before it turns to float64.

// A thread's sums: 16 products of its tile, and then those of the column that it stages.
enum Sum { WEIGHT = 16, DEVIATION, SQUARE, SUMS };

// The total of the threads whose numbers are equal modulo `period`, in the first of them.
__device__ inline double sum_by_period(double total, int period) {
  __shared__ double partial[THREADS];
  for (int half = THREADS / 2; half >= period; half /= 2) {
    if ((int)threadIdx.x >= half && (int)threadIdx.x < 2 * half) partial[threadIdx.x] = total;
    __syncthreads();
    if ((int)threadIdx.x < half) total += partial[threadIdx.x + half];
  }
  __syncthreads();
  return total;
}

// Add rows to the totals of the component blockIdx.x and the segment blockIdx.y.
//
// `totals` is (segments, k, 2 + d, d), or (segments, k, 3, d) if `diagonal`: the weight, the sums
// of deviations, and their products. Row i counts for component c by `singles` or else `doubles` at
// [c][i], or by one if both are null. Each block owns what it adds to, so results repeat exactly.
// Rows of no weight are never read, so with many components it does far less than a GEMM would.
//
// A tile is `side` by `side` threads of 4 by 4 products, for a `side` that is a power of two up to
// 16. Spare threads form more such groups, and share out the rows. Blocks along z share out the
// tiles on and above the diagonal.
extern "C" __global__ void __launch_bounds__(THREADS)
    scatter(Rows rows, const float* singles, const double* doubles, const double* centres, i64 side,
            i64 diagonal, double* totals) {
  __shared__ RowQueue queue;
  __shared__ Four staged[2][STAGED / 4];
  const i64 c = blockIdx.x, d = rows.d;
  const int quads = (int)side, width = 4 * quads, members = quads * quads,
            groups = THREADS / members;
  const int group = threadIdx.x / members, a = threadIdx.x % members / quads,
            b = threadIdx.x % quads;
  const i64 across = (d + width - 1) / width, tiles = diagonal ? across : across * (across + 1) / 2;
  double* out = totals + (blockIdx.y * (i64)gridDim.x + c) * (diagonal ? 3 : 2 + d) * d;

  for (i64 tile = blockIdx.z; tile < tiles; tile += gridDim.z) {
    i64 upper = tile, lower = diagonal ? tile : 0;
    while (upper > lower) upper -= ++lower;
    const bool crossing = upper != lower;
    const i64 one = upper * width + threadIdx.x % width,
              other = lower * width + threadIdx.x % width;
    const Split origin = Split::of(one < d ? centres[c * d + one] : 0.0);
    const Split other_origin = Split::of(other < d ? centres[c * d + other] : 0.0);
    real recent[SUMS] = {};
    double settled[SUMS] = {};
    int terms = 0;

    auto root = [&](i64 i) {
      const i64 at = c * rows.n + i;
      return sqrt(singles ? (real)singles[at] : doubles ? (real)doubles[at] : real(1));
    };
    for_marked(rows.n, min(THREADS, STAGED / width), queue, root, [&](int first, int count) {
      __syncthreads();
      for (int r = threadIdx.x / width, at = threadIdx.x; r < count;
           r += THREADS / width, at += THREADS) {
        const int place = (first + r) % RowQueue::SIZE, i = queue.rows[place];
        const real scale = queue.marks[place];
        const real x = one < d ? origin.from(value(rows, i, one)) * scale : 0;
        recent[WEIGHT] += scale * scale, recent[DEVIATION] += x * scale, recent[SQUARE] += x * x;
        staged[0][at / 4].at[at % 4] = x;
        if (crossing)
          staged[1][at / 4].at[at % 4] =
              other < d ? other_origin.from(value(rows, i, other)) * scale : 0;
      }
      __syncthreads();
#pragma unroll(DOUBLE ? 1 : 4)
      for (int row = group * quads; !diagonal && row < count * quads; row += groups * quads) {
        const Four x = staged[0][row + a], y = staged[crossing][row + b];
#pragma unroll
        for (int at = 0; at < 16; ++at) recent[at] += x.at[at / 4] * y.at[at % 4];
      }
      terms += 1 + count * (diagonal ? width : max(width, members)) / THREADS;
      if (!DOUBLE && terms >= MAX_TERMS) {
#pragma unroll
        for (int at = 0; at < SUMS; ++at) settled[at] += recent[at], recent[at] = 0;
        terms = 0;
      }
    });

#pragma unroll
    for (int at = 0; at < SUMS; ++at) {
      if (at < WEIGHT ? diagonal : crossing) continue;
      const int period = at < WEIGHT ? members : width;
      const double total = sum_by_period(settled[at] + recent[at], period);
      if ((int)threadIdx.x >= period) continue;
      const i64 i = upper * width + 4 * a + at / 4, j = lower * width + 4 * b + at % 4;
      if (at == WEIGHT && one == 0) out[0] += total;
      if (at == DEVIATION && one < d) out[d + one] += total;
      if (at == SQUARE && one < d && diagonal) out[2 * d + one] += total;
      if (at < WEIGHT && i < d && j < d) {
        out[(2 + i) * d + j] += total;
        if (crossing) out[(2 + j) * d + i] += total;
      }
    }
  }
}

// Set the first rows of `out`, in C order, to rows - centre.
extern "C" __global__ void __launch_bounds__(THREADS)
    centred(Rows rows, const double* centre, real* out) {
  const i64 at = grid_thread(), i = at / rows.d, j = at % rows.d;
  if (i < rows.n) out[at] = Split::of(centre[j]).from(value(rows, i, j));
}

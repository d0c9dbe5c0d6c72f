// Arithmetic in the type that the macro DOUBLE picks, and working through some of a run of rows.
#include "rows.cuh"

#if DOUBLE
typedef double real;
#else
typedef float real;
#endif

constexpr int THREADS = 256;

struct alignas(16) Four {
  real at[4];
};

// A float64 value as a rounded one and its remainder. Subtracting each in turn leaves an error that
// is relative to the difference.
struct Split {
  real rounded, remainder;
  __device__ static Split of(double x) { return {(real)x, (real)(x - (real)x)}; }
  __device__ real from(real x) const { return DOUBLE ? x - rounded : x - rounded - remainder; }
};

// Without DOUBLE the rows fit in float32.
__device__ inline real value(const Rows& rows, i64 i, i64 j) {
  return DOUBLE ? (real)rows(i, j) : (real)rows.single(rows.place(i, j));
}

// A ring of rows that wait for a batch to fill, each with its `mark`.
struct RowQueue {
  static constexpr int SIZE = 2 * THREADS;
  int rows[SIZE];
  real marks[SIZE];
  int counts[THREADS / 32];
};

// Among this block's part of `n` rows, by blockIdx.y, find those whose `mark(row)` is above zero.
// Call `take(first, count)` on each `batch` of them in order, with their place in `queue`.
// A batch is at most THREADS rows, and every thread makes every call.
template <class Mark, class Take>
__device__ inline void for_marked(i64 n, int batch, RowQueue& queue, Mark mark, Take take) {
  const i64 length = (n + gridDim.y - 1) / gridDim.y, end = min(n, length * (blockIdx.y + 1));
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int listed = 0, taken = 0;
  for (i64 first = length * blockIdx.y; first < end; first += THREADS) {
    const i64 i = first + threadIdx.x;
    const real own = i < end ? mark(i) : real(0);
    const unsigned votes = __ballot_sync(WARP, own > 0);
    if (lane == 0) queue.counts[warp] = __popc(votes);
    __syncthreads();
    int at = listed + __popc(votes & ((1u << lane) - 1));
#pragma unroll
    for (int other = 0; other < THREADS / 32; ++other) {
      at += other < warp ? queue.counts[other] : 0;
      listed += queue.counts[other];
    }
    if (own > 0) queue.rows[at % RowQueue::SIZE] = (int)i, queue.marks[at % RowQueue::SIZE] = own;
    __syncthreads();
    while (listed - taken >= (first + THREADS < end ? batch : 1)) {
      const int count = min(batch, listed - taken);
      take(taken, count);
      taken += count;
    }
  }
}

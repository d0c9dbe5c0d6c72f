// Settling the rows that a screen left open.
#include "kmeans/frame.cuh"
#include "kmeans/ledger.cuh"

constexpr int THREADS = 256;

// A centre and its deciding distance. One that is not finite never wins.
struct Choice {
  double distance = INF64;
  int centre = -1;

  __device__ void consider(double other, int theirs) {
    if (other < distance || (other == distance && theirs < centre))
      distance = other, centre = theirs;
  }

  __device__ void merge_warp() {
    for (int flip = 16; flip; flip >>= 1)
      consider(__shfl_xor_sync(WARP, distance, flip), __shfl_xor_sync(WARP, centre, flip));
  }
};

// A warp to each doubt. It measures the listed centres in float32, and in float64 only if that is
// too close as well. A row with too many centres is listed as crowded.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
resolve(Rows rows, Frame frame, const double* centres, const float* singles, i64 width,
        Ledger ledger, const Doubt* doubts, int* crowded) {
  const int lane = threadIdx.x % 32, d = rows.d;
  for (i64 at = grid_thread() / 32; at < ledger.counts[DOUBTED]; at += grid_threads() / 32) {
    const int row = doubts[at].row, count = doubts[at].count;
    if (count > Doubt::MOST) {
      if (lane == 0) crowded[atomicAdd(ledger.counts + CROWDED, 1)] = row;
      continue;
    }
    float least = INF, next = INF, squares = 0;
    int label = -1;
    for (int i = 0; i < count; ++i) {
      const int centre = doubts[at].centres[i];
      float sum = 0;
      with_reader(rows, frame, [&](auto read) {
#pragma unroll 4
        for (int j = lane; j < d; j += 32) {
          const float x = read(row, j), gap = x - singles[centre * width + j];
          sum += gap * gap, squares += i ? 0 : x * x;
        }
      });
      sum = warp_sum(sum);
      label = sum < least ? centre : label;
      next = fminf(next, fmaxf(least, sum)), least = fminf(least, sum);
    }
    if (!(direct_gap(least, next, warp_sum(squares), d / 32 + 6) > 0)) {
      Choice choice;
      if (lane < count) {
        const int centre = doubts[at].centres[lane];
        choice.consider(deciding(rows, row, centres + centre * rows.d), centre);
      }
      choice.merge_warp();
      label = choice.centre;
    }
    ledger.settle(lane ? -1 : row, label, 0);
  }
}

// A block to each undecided row, which it measures against every centre in float64.
// Dynamic shared memory holds a `DecidingSpace` for each warp.
extern "C" __global__ void __launch_bounds__(THREADS)
decide(Rows rows, const double* centres, i64 k, Ledger ledger, const int* undecided) {
  extern __shared__ DecidingSpace spaces[];
  __shared__ double distances[THREADS / 32];
  __shared__ int winners[THREADS / 32];
  const int warp = threadIdx.x / 32;
  for (int at = blockIdx.x; at < ledger.counts[UNDECIDED]; at += gridDim.x) {
    const int row = undecided[at];
    Choice choice;
    for (i64 first = 32 * warp; first < k; first += blockDim.x) {
      const i64 c = first + threadIdx.x % 32;
      const double distance =
          warp_deciding(rows, c < k ? row : -1, centres + c * rows.d, spaces[warp]);
      if (c < k) choice.consider(distance, c);
    }
    choice.merge_warp();
    if (threadIdx.x % 32 == 0) distances[warp] = choice.distance, winners[warp] = choice.centre;
    __syncthreads();
    if (warp == 0) {
      for (unsigned other = 1; other < blockDim.x / 32; ++other)
        choice.consider(distances[other], winners[other]);
      ledger.settle(threadIdx.x ? -1 : row, choice.centre, 0);
    }
    __syncthreads();
  }
}

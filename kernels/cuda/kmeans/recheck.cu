// The recheck of the rows that a screen left open.
#include "kmeans/shift_scale.cuh"
#include "kmeans/assignment_state.cuh"

constexpr int THREADS = 256;

// A centre and its deciding distance. One that is not finite never wins.
struct Nearest {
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
resolve(Rows rows, ShiftScale frame, const double* centres, const float* singles, i64 width,
        AssignmentState state, const Doubt* doubts, int* crowded) {
  const int lane = threadIdx.x % 32, d = rows.d;
  for (i64 at = grid_thread() / 32; at < state.counts[DOUBTED]; at += grid_threads() / 32) {
    const int row = doubts[at].row, count = doubts[at].count;
    if (count > Doubt::CAPACITY) {
      if (lane == 0) crowded[atomicAdd(state.counts + CROWDED, 1)] = row;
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
          const float x = read(row, j), diff = x - singles[centre * width + j];
          sum += diff * diff, squares += i ? 0 : x * x;
        }
      });
      sum = warp_sum(sum);
      label = sum < least ? centre : label;
      next = fminf(next, fmaxf(least, sum)), least = fminf(least, sum);
    }
    if (!(certain_margin(least, next, warp_sum(squares), d / 32 + 6) > 0)) {
      Nearest nearest;
      if (lane < count) {
        const int centre = doubts[at].centres[lane];
        nearest.consider(exact_sqdist(rows, row, centres + centre * rows.d), centre);
      }
      nearest.merge_warp();
      label = nearest.centre;
    }
    state.assign(lane ? -1 : row, label, 0);
  }
}

// A block to each undecided row, which it measures against every centre in float64.
// Dynamic shared memory holds a `SqdistScratch` for each warp.
extern "C" __global__ void __launch_bounds__(THREADS)
decide(Rows rows, const double* centres, i64 k, AssignmentState state, const int* undecided) {
  extern __shared__ SqdistScratch scratch[];
  __shared__ double distances[THREADS / 32];
  __shared__ int winners[THREADS / 32];
  const int warp = threadIdx.x / 32;
  for (int at = blockIdx.x; at < state.counts[UNDECIDED]; at += gridDim.x) {
    const int row = undecided[at];
    Nearest nearest;
    for (i64 first = 32 * warp; first < k; first += blockDim.x) {
      const i64 c = first + threadIdx.x % 32;
      const double distance =
          warp_exact_sqdist(rows, c < k ? row : -1, centres + c * rows.d, scratch[warp]);
      if (c < k) nearest.consider(distance, c);
    }
    nearest.merge_warp();
    if (threadIdx.x % 32 == 0) distances[warp] = nearest.distance, winners[warp] = nearest.centre;
    __syncthreads();
    if (warp == 0) {
      for (unsigned other = 1; other < blockDim.x / 32; ++other)
        nearest.consider(distances[other], winners[other]);
      state.assign(threadIdx.x ? -1 : row, nearest.centre, 0);
    }
    __syncthreads();
  }
}

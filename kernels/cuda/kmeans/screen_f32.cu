// The float32 screen: sums of squared differences, whose error is relative, so few rows stay open.
//
// Warps work alone. Each queues the rows whose bounds fail until it has a full batch, holds them
// in registers, and reads every centre at one address for all lanes. WIDTH is the columns held; 0
// stands for any number, which are then read again for each 16 centres.
#include "kmeans/shift_scale.cuh"
#include "kmeans/assignment_state.cuh"

constexpr int THREADS = 128;
constexpr int HELD = WIDTH ? WIDTH : 32, PADDED = (HELD + 3) / 4 * 4;
constexpr int ROWS = WIDTH == 0 ? 1 : WIDTH <= 4 ? 4 : 2;  // To a lane.
constexpr int GROUPS = WIDTH ? 1 : 2;                      // Of eight centres, at a time.
constexpr int BATCH = 32 * ROWS;

struct WarpScratch {
  int queue[2 * BATCH], searched;
  float tile[32][HELD | 1];  // An odd stride avoids bank conflicts.
};

// x[r] = HELD columns from `first` of the lane's row r, which is `numbers[32 r + lane]`.
__device__ inline void load(const Rows& rows, const ShiftScale& frame, const int* numbers,
                            int first, WarpScratch& scratch, float (&x)[ROWS][HELD]) {
  const int lane = threadIdx.x % 32, last = rows.d - 1;
  if (HELD <= 4 && rows.kind == F32 && is_packed(rows) && frame.single_origin) {
#pragma unroll
    for (int at = 0; at < ROWS * HELD; ++at) {  // So narrow that lanes' own loads coalesce.
      const int r = at / HELD, j = at % HELD;
      x[r][j] = j <= last ? Reader<F32>{rows, frame}(numbers[32 * r + lane], j) : 0;
    }
    return;
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    with_reader(rows, frame, [&](auto read) {
      if constexpr (decltype(read)::BRANCHES || HELD == 3) {
        const bool by_column = rows.column_step != 1;
#pragma unroll 1
        for (int s = 0; s < HELD; ++s) {
          const int at = 32 * s + lane;
          const int owner = by_column ? lane : at / HELD, j = by_column ? s : at % HELD;
          scratch.tile[owner][j] = first + j <= last ? read(numbers[32 * r + owner], first + j) : 0;
        }
      } else {
        constexpr int IN_FLIGHT = HELD < 16 ? HELD : 16, TOGETHER = 32 / HELD;
        const int j = lane % HELD, column = min(first + j, last);
#pragma unroll 1
        for (int owner = lane / HELD; owner < 32; owner += IN_FLIGHT * TOGETHER) {
          float values[IN_FLIGHT];
#pragma unroll
          for (int u = 0; u < IN_FLIGHT; ++u)
            values[u] = read(numbers[32 * r + owner + u * TOGETHER], column);
#pragma unroll
          for (int u = 0; u < IN_FLIGHT; ++u)
            scratch.tile[owner + u * TOGETHER][j] = first + j <= last ? values[u] : 0;
        }
      }
    });
    __syncwarp();
#pragma unroll
    for (int j = 0; j < HELD; ++j) x[r][j] = scratch.tile[lane][j];
    __syncwarp();
  }
}

// Label the first `count` of a batch of rows, and list those that stay open.
__device__ inline void search(const Rows& rows, const ShiftScale& frame, const int* numbers,
                              int count, const float4* centres, int k, int width,
                              const AssignmentState& state, int* undecided, WarpScratch& scratch) {
  const int stride = WIDTH ? PADDED : width;
  float x[ROWS][HELD], squares[ROWS] = {};
  TwoSmallest best[ROWS];
  auto fetch = [&](int first, bool measure) {
    load(rows, frame, numbers, first, scratch, x);
#pragma unroll
    for (int at = 0; at < ROWS * HELD; ++at)
      if (measure) squares[at / HELD] += x[at / HELD][at % HELD] * x[at / HELD][at % HELD];
  };
  if (WIDTH) fetch(0, true);
#pragma unroll 1
  for (int base = 0; base < k; base += 8 * GROUPS) {
    float sums[GROUPS][ROWS][8] = {};
#pragma unroll 1
    for (int first = 0; first < stride; first += PADDED) {
      if (!WIDTH) fetch(first, base == 0);
#pragma unroll
      for (int c = 0; c < 8 * GROUPS; ++c) {
        // Skipping padding also keeps the compiler from loading more centres than it can hold.
        if (HELD >= 16 && base + c / 2 * 2 >= k) {
#pragma unroll
          for (int r = 0; r < ROWS; ++r) sums[c / 8][r][c % 8] = INF;
          continue;
        }
        const float4* centre = centres + ((i64)base + c) * (stride / 4) + first / 4;
#pragma unroll
        for (int j = 0; j < HELD; j += 4) {
          const float4 four = __ldg(centre + j / 4);
#pragma unroll
          for (int r = 0; r < ROWS; ++r) {
            float& sum = sums[c / 8][r][c % 8];
            auto add = [&](float diff) { sum = fmaf(diff, diff, sum); };
            add(x[r][j] - four.x), add(x[r][j + 1] - four.y), add(x[r][j + 2] - four.z);
            if constexpr (HELD > 3) add(x[r][j + 3] - four.w);
          }
        }
      }
    }
#pragma unroll
    for (int at = 0; at < GROUPS * ROWS; ++at)
      best[at % ROWS].add(sums[at / ROWS][at % ROWS], base / 8 + at / ROWS);
  }

  int settled[ROWS], labels[ROWS];
  float margins[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int at = 32 * r + threadIdx.x % 32;
    labels[r] = 8 * best[r].group + best[r].finish();
    margins[r] = certain_margin(best[r].least, best[r].next, squares[r], rows.d);
    settled[r] = at < count && margins[r] > 0 ? numbers[at] : -1;
    if (at < count && settled[r] < 0)
      undecided[atomicAdd(state.counts + UNDECIDED, 1)] = numbers[at];
  }
  state.assign(settled, labels, margins);
}

// Search the `crowded` rows, or with no such list all whose bounds fail. `centres` has `width`
// columns. A list of under `min_rows` rows would leave the card idle, and is passed on unsearched.
extern "C" __global__ void __launch_bounds__(THREADS, WIDTH ? 3 : 2)
screen(Rows rows, ShiftScale frame, const float4* centres, i64 k, i64 width, AssignmentState state,
       const int* crowded, i64 min_rows, int* undecided) {
  __shared__ WarpScratch scratches[THREADS / 32];
  WarpScratch& scratch = scratches[threadIdx.x / 32];
  const int lane = threadIdx.x % 32, n = crowded ? state.counts[CROWDED] : rows.n;
  if (crowded && n < min_rows) {
    for (i64 at = grid_thread(); at < n; at += grid_threads())
      undecided[atomicAdd(state.counts + UNDECIDED, 1)] = crowded[at];
    return;
  }
  const int step = grid_threads() / 32 * BATCH;
  if (lane == 0) scratch.searched = 0;
  int queued = 0;
  for (int first = grid_thread() / 32 * BATCH; first < n || queued; first += step) {
    bool open[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) open[r] = first + 32 * r + lane < n;
    if (!crowded && state.moves && first < n) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) open[r] &= !state.holds(min(first + 32 * r + lane, n - 1));
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const unsigned votes = __ballot_sync(WARP, open[r]);
      const int at = first + 32 * r + lane;
      if (open[r])
        scratch.queue[queued + __popc(votes & ((1u << lane) - 1))] = crowded ? crowded[at] : at;
      queued += __popc(votes);
    }
    if (queued < (first + step < n ? BATCH : 1)) continue;
    const int count = min(queued, BATCH);
    queued -= count;
    if (lane == 0) scratch.searched += count;
    __syncwarp();
    for (int at = count + lane; at < BATCH; at += 32) scratch.queue[at] = scratch.queue[0];
    __syncwarp();
    search(rows, frame, scratch.queue + queued, count, centres, k, width, state, undecided,
           scratch);
    __syncwarp();
  }
  if (lane == 0 && !crowded) atomicAdd(state.counts + SURVIVED, scratch.searched);
}

// Each row's nearest among the k centres of its group. Hamerly's bounds spare most rows, float32
// settles nearly all of the rest, and the deciding distance is left for near ties.
#include "kmeans/shift_scale.cuh"
#include "kmeans/assignment_state.cuh"

constexpr int THREADS = 256;

// The centres of all groups, as `pack_centres` leaves them.
struct GroupCentres {
  const double* values;
  const float *singles, *drifts;
  i64 k, width;
};

struct Screened {
  int label;
  float margin;
};

// The float32 screen of one row, by `team` neighbouring lanes, which share out its columns.
template <class Read>
__device__ inline Screened screen(Read read, int row, int d, const GroupCentres& centres, int first,
                                  int team) {
  float least = INF, next = INF, squares = 0;
  int label = first;
  for (int c = first; c < first + centres.k; ++c) {
    float sum = 0;
    squares = 0;
#pragma unroll 4
    for (int j = threadIdx.x % team; j < d; j += team) {
      const float x = read(row, j), diff = x - centres.singles[c * centres.width + j];
      sum = fmaf(diff, diff, sum), squares = fmaf(x, x, squares);
    }
    for (int flip = team / 2; flip; flip /= 2) sum += __shfl_xor_sync(WARP, sum, flip);
    label = sum < least ? c : label;
    next = fminf(next, fmaxf(least, sum)), least = fminf(least, sum);
  }
  for (int flip = team / 2; flip; flip /= 2) squares += __shfl_xor_sync(WARP, squares, flip);
  return {label, certain_margin(least, next, squares, d / team + 6)};
}

__device__ inline int decide(const Rows& rows, int row, const GroupCentres& centres, int first) {
  double least = INF64;
  int label = first;
  for (int c = first; c < first + centres.k; ++c)
    if (const double square = exact_sqdist(rows, row, centres.values + c * rows.d); square < least)
      least = square, label = c;
  return label;
}

// A thread to each row. Its key is its margin plus the drifts of its group's centres so far, so the
// rows of a group that has stopped are never read. Unless `labelled`, a row starts in its group's
// first cluster. Rows that change cluster are listed in `moves`, unless that is null.
extern "C" __global__ void __launch_bounds__(THREADS)
assign_groups(Rows rows, ShiftScale frame, const int* groups, GroupCentres centres, i64 team,
              i64 labelled, int* labels, float* keys, int2* moves, int* moved) {
  __shared__ int owners[THREADS];
  __shared__ Screened screened[THREADS];
  const int row = grid_thread(), lane = threadIdx.x % 32, leader = threadIdx.x - lane;
  const int first = row < rows.n && groups[row] >= 0 ? centres.k * groups[row] : -1;
  float drift_below = 0, drift_above = 0;
  for (int c = first; first >= 0 && c < first + centres.k; ++c) {
    drift_below = __fadd_rd(drift_below, centres.drifts[c]);
    drift_above = __fadd_ru(drift_above, centres.drifts[c]);
  }
  const bool open = first >= 0 && !(labelled && keys[row] > drift_above);
  const unsigned votes = __ballot_sync(WARP, open);
  const int count = __popc(votes), rank = __popc(votes & ((1u << lane) - 1));
  if (open) owners[leader + rank] = lane;
  __syncwarp();

  with_reader(rows, frame, [&](auto read) {
    for (int start = 0; start < count; start += 32 / (int)team) {
      const int at = start + lane / (int)team, owner = owners[leader + min(at, count - 1)];
      const Screened found =
          screen(read, row - lane + owner, rows.d, centres, __shfl_sync(WARP, first, owner), team);
      if (at < count && lane % (int)team == 0) screened[leader + at] = found;
    }
  });
  __syncwarp();

  const int old = open && labelled ? labels[row] : first;
  int label = old, at[1];
  if (open) {
    const float margin = screened[leader + rank].margin;
    label = margin > 0 ? screened[leader + rank].label : decide(rows, row, centres, first);
    keys[row] = margin > 0 ? __fadd_rd(margin, drift_below) : 0;
  }
  if (row < rows.n && (label != old || !labelled)) labels[row] = label;
  if (!moves) return;
  reserve<1>(moved, {label != old}, at);
  if (label != old) moves[at[0]] = make_int2(row, old);
}

// What the kernels of one assignment share: labels, bounds, and the lists that pass rows along.
#include "hardware.cuh"

// The places in `AssignmentState::counts`, and the fields of `StageCounts` in assign.py.
enum Count { SURVIVED, DOUBTED, CROWDED, UNDECIDED, MOVED };

// A row that the tensor cores left open, and the centres that they could not rule out.
struct Doubt {
  static constexpr int CAPACITY = 13;
  int row;
  float limit;  // No score above this can win.
  int count, centres[CAPACITY];
};

// Places in a list for the items that a warp's lanes want to add, for one atomic in all.
template <int N> __device__ inline void reserve(int* count, const bool (&wanted)[N], int (&at)[N]) {
  const int lane = threadIdx.x % 32;
  int total = 0, first = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const unsigned votes = __ballot_sync(WARP, wanted[i]);
    at[i] = total + __popc(votes & ((1u << lane) - 1)), total += __popc(votes);
  }
  if (!total) return;
  if (lane == 0) first = atomicAdd(count, total);
  first = __shfl_sync(WARP, first, 0);
#pragma unroll
  for (int i = 0; i < N; ++i) at[i] += first;
}

// The bounds of Hamerly (2010), "Making k-means even faster", as one key for each row that need not
// be rewritten while it holds.
//
// A row's margin is how much nearer it is to its centre than to any other. It keeps that centre
// while the margin exceeds how far the centre has drifted since, plus how far any other has. Drifts
// are running totals, rounded up, so its key is the margin plus the totals then, rounded down.
struct AssignmentState {
  int* labels;
  int* counts;
  float* keys;            // Null if no bounds are kept.
  const float* drifts;    // Each centre's running total.
  const float* greatest;  // The running total of each step's greatest drift.
  int2* moves;            // (row, old label). Null if the rows have no labels yet.

  __device__ bool holds(int row) const {
    return keys[row] > __fadd_ru(drifts[labels[row]], *greatest);
  }

  // Record each lane's results, where a row of -1 is none. All 32 lanes call it.
  template <int N>
  __device__ void assign(const int (&row)[N], const int (&label)[N],
                         const float (&margin)[N]) const {
    bool moved[N];
    int old[N], at[N];
#pragma unroll
    for (int i = 0; i < N; ++i) old[i] = moves && row[i] >= 0 ? labels[row[i]] : label[i];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      moved[i] = old[i] != label[i];
      if (row[i] < 0) continue;
      if (moved[i] || !moves) labels[row[i]] = label[i];
      if (keys)
        keys[row[i]] =
            margin[i] > 0 ? __fadd_rd(margin[i], __fadd_rd(drifts[label[i]], *greatest)) : 0;
    }
    if (!moves) return;
    reserve(counts + MOVED, moved, at);
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (moved[i]) moves[at[i]] = make_int2(row[i], old[i]);
  }

  __device__ void assign(int row, int label, float margin) const {
    assign<1>({row}, {label}, {margin});
  }
};

__device__ inline float least_of(const float (&s)[8]) {
  return fminf(fminf(fminf(s[0], s[1]), fminf(s[2], s[3])),
               fminf(fminf(s[4], s[5]), fminf(s[6], s[7])));
}

// The two least of many scores, which come in groups of eight, for 2.5 instructions a score.
//
// It keeps the least at each place in a group, and the two least of the groups' minima. Every score
// but the winner differs from it in place or in group, so the runner-up is among those.
struct TwoSmallest {
  float places[8] = {INF, INF, INF, INF, INF, INF, INF, INF}, least = INF, next = INF;
  int group = 0;

  __device__ void add(const float (&scores)[8], int number) {
#pragma unroll
    for (int i = 0; i < 8; ++i) places[i] = fminf(places[i], scores[i]);
    const float low = least_of(scores);
    group = low < least ? number : group;
    next = fminf(next, fmaxf(least, low)), least = fminf(least, low);
  }

  // The winner's place. Only after this is `next` the runner-up, which on a tie equals `least`.
  __device__ int finish() {
    int place = 0;
#pragma unroll
    for (int i = 1; i < 8; ++i) place = places[i] == least ? i : place;
#pragma unroll
    for (int i = 0; i < 8; ++i) next = i == place ? next : fminf(next, places[i]);
    return place;
  }
};

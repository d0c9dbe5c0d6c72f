// The tensor-core screen: see float16.cuh for the score and its bounds.
//
// A warp holds 32 rows in registers, as fragments, while all centres stream past through two shared
// buffers. DEPTH is the columns held; 0 stands for any number, which are then read again for each
// tile of centres. A dot product does not care about the order of its columns, so a lane's 16 bytes
// of a row, and of a centre, serve as its fragments for two products as they lie.
#include "kmeans/shift_scale.cuh"
#include "kmeans/float16.cuh"
#include "kmeans/assignment_state.cuh"

// As in `ScreenVariant` in packing.py. Rows of 256 columns take all of a thread's registers.
constexpr bool LARGE = DEPTH == 0 || DEPTH == 256;
constexpr int THREADS = LARGE ? 256 : 192;
// Only data-centre cards have tensor cores fast enough to need a second block to feed them.
constexpr int RESIDENT = !LARGE && __CUDA_ARCH__ % 100 == 0 && __CUDA_ARCH__ < 1200 ? 2 : 1;
constexpr int TILE = DEPTH == 0 ? 128 : DEPTH == 256 ? 32 : 64;
constexpr int SPANS = DEPTH ? DEPTH / 32 : 1;  // Of 32 columns, in a stage.
constexpr int OPEN = DEPTH ? 1 : TILE / 32;    // Groups of 32 centres whose sums are in registers.
constexpr int STAGE = TILE * SPANS * 4 + TILE / 2;

// Score rows against the tiles from `first` to `stop`. The whole block calls it.
//
// `row` is the lane's four: g, g + 8, g + 16 and g + 24 of its warp's 32. For each of them and
// each group of 32 centres, `take(r, scores, group)` gets the scores of `centre_at(group, 0 to 7)`.
template <class Take>
__device__ inline void score_tiles(const HalfRows& rows, const int (&row)[4], const uint4* stages,
                                   int first, int stop, Take take) {
  __shared__ uint4 buffers[2][STAGE];
  const int lane = threadIdx.x % 32, t = lane % 4;
  const int chunks = DEPTH ? 1 : rows.width / 32, stride = DEPTH ? DEPTH / 8 : rows.width / 8;
  auto fetch_stage = [&](int number) {
    const uint4* source = stages + (i64)number * STAGE + threadIdx.x;
#pragma unroll
    for (int at = 0; at < STAGE; at += THREADS)
      if (at + threadIdx.x < STAGE) copy_async(buffers[number & 1] + at + threadIdx.x, source + at);
    commit_copies();
  };
  fetch_stage(first * chunks);

  uint4 coming[4][SPANS];
  auto fetch_rows = [&](int chunk) {
#pragma unroll
    for (int at = 0; at < 4 * SPANS; ++at)
      coming[at % 4][at / 4] =
          __ldg(rows.values + (i64)row[at % 4] * stride + 4 * (chunk + at / 4) + t);
  };
  unsigned a[SPANS][2][2][4];  // By span, step and half of the rows.
  auto hold_rows = [&] {
#pragma unroll
    for (int at = 0; at < 2 * SPANS; ++at) {
      const int s = at / 2, m = at % 2;
      const uint4 u = coming[2 * m][s], v = coming[2 * m + 1][s];
      a[s][0][m][0] = u.x, a[s][0][m][1] = v.x, a[s][0][m][2] = u.y, a[s][0][m][3] = v.y;
      a[s][1][m][0] = u.z, a[s][1][m][1] = v.z, a[s][1][m][2] = u.w, a[s][1][m][3] = v.w;
    }
  };
  fetch_rows(0);
  if (DEPTH) hold_rows();
  float errors[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) errors[r] = rows.sizes[row[r]].x;

#pragma unroll 1
  for (int tile = first; tile < stop; ++tile) {
    float sums[OPEN][2][4][4];
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int number = tile * chunks + chunk;
      await_copies<0>();
      __syncthreads();  // This stage has come, and everyone has finished with the other buffer.
      if (number + 1 < stop * chunks) fetch_stage(number + 1);
      if (!DEPTH) hold_rows(), fetch_rows(chunk + 1 < chunks ? chunk + 1 : 0);
      const uint4* stage = buffers[number & 1];
#pragma unroll OPEN
      for (int part = 0; part < TILE / 32; ++part) {
        auto& sum = sums[part % OPEN];
        if (chunk == 0) {
#pragma unroll
          for (int n = 0; n < 4; ++n) {
            const float4 start = ((const float4*)stage)[TILE * SPANS * 4 + 16 * part + 4 * n + t];
#pragma unroll
            for (int r = 0; r < 4; ++r) {
              sum[r / 2][n][r % 2 * 2] = fmaf(-errors[r], start.y, start.x);
              sum[r / 2][n][r % 2 * 2 + 1] = fmaf(-errors[r], start.w, start.z);
            }
          }
        }
#pragma unroll
        for (int at = 0; at < 2 * SPANS; ++at) {  // Sixteen centres at a time: four chains.
          const int s = at / 2, n = at % 2 * 2;
          const uint4* place = stage + ((part * SPANS + s) * 4 + n) * 32 + lane;
          const uint4 b[2] = {place[0], place[32]};
#pragma unroll
          for (int i = 0; i < 4; ++i)
            multiply_halves(sum[i % 2][n + i / 2], a[s][0][i % 2], b[i / 2].x, b[i / 2].y);
#pragma unroll
          for (int i = 0; i < 4; ++i)
            multiply_halves(sum[i % 2][n + i / 2], a[s][1][i % 2], b[i / 2].z, b[i / 2].w);
        }
        if (chunk == chunks - 1) {
#pragma unroll
          for (int r = 0; r < 4; ++r) {
            float scores[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) scores[i] = sum[r / 2][i / 2][r % 2 * 2 + i % 2];
            take(r, scores, tile * (TILE / 32) + part);
          }
        }
      }
    }
  }
}

__device__ inline int centre_at(int group, int place) {
  return 32 * group + place / 2 * 8 + threadIdx.x % 4 * 2 + place % 2;
}

// The place in the block's rows of a lane's row r.
__device__ inline int place_of(int r) {
  return threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 + 8 * r;
}

// Label the `survivors`, or with no such list all n rows, and list those that stay in doubt.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
screen(HalfRows rows, i64 n, const int* survivors, const uint4* stages, const float2* error_terms,
       i64 tiles, AssignmentState state, Doubt* doubts) {
  // Read again after `score_tiles`, which has no register to spare.
  auto count = [&] { return survivors ? ((volatile int*)state.counts)[SURVIVED] : (int)n; };
  const int first = blockIdx.x * THREADS;
  int last = count() - 1;
  if (first > last) return;
  auto row_at = [&](int r) {
    const int at = min(first + place_of(r), last);
    return survivors ? survivors[at] : at;
  };
  TwoSmallest best[4];
  score_tiles(rows, {row_at(0), row_at(1), row_at(2), row_at(3)}, stages, 0, tiles,
        [&](int r, const float (&scores)[8], int group) { best[r].add(scores, group); });

  // The four lanes that share rows merge their results, and lane t keeps row t.
  const int t = threadIdx.x % 4;
  float least = 0, next = 0;
  int label = 0;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    int centre = centre_at(best[r].group, best[r].finish());
    float low = best[r].least, second = best[r].next;
#pragma unroll
    for (int flip = 1; flip < 4; flip *= 2) {
      const float other = __shfl_xor_sync(WARP, low, flip);
      const int theirs = __shfl_xor_sync(WARP, centre, flip);
      second = fminf(fminf(second, __shfl_xor_sync(WARP, second, flip)), fmaxf(low, other));
      centre = other < low ? theirs : centre, low = fminf(low, other);
    }
    if (r == t) least = low, next = second, label = centre;
  }

  last = count() - 1;
  const int row = row_at(t);
  const float2 size = rows.sizes[row], terms = error_terms[label];
  // The last term covers the rounding of the deciding distance.
  const float width = (2 * size.x * terms.x + terms.y) * (1 + 0x1p-20f) + 0x1p-20f * size.y;
  const float limit = __fadd_ru(least, width), rel_error = sum_rel_error(rows.width);
  const bool mine = first + place_of(t) <= last, sure = next > limit;
  const float upper = sqrtf(2 * fmaxf(limit + size.y * (1 + rel_error), 0.f)) * (1 + 0x1p-20f);
  const float lower = sqrtf(2 * fmaxf(next + size.y * (1 - rel_error), 0.f)) * (1 - 0x1p-20f);
  state.assign(mine && sure ? row : -1, label, fminf(lower, MAX_NORM) - upper - UNDERFLOW_ERROR);
  int at[1];
  reserve<1>(state.counts + DOUBTED, {mine && !sure}, at);
  if (mine && !sure) doubts[at[0]].row = row, doubts[at[0]].limit = limit, doubts[at[0]].count = 0;
}

// For `radius`: each row's limit in float64, and a list of pairs as centre << 32 | row.
struct RadiusQuery {
  const double* limits;
  double scale;
  i64* pairs;
  i64 capacity;
  u64* count;
};

// List the centres that may be within each row's limit: for `doubts` in themselves, and otherwise
// for all n rows in `query`. When rows are few, blocks share out the centres too, about
// four tiles or more to each so that loading the rows is worth it.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
shortlist(HalfRows rows, i64 n, const uint4* stages, i64 tiles, i64 k, const int* counts,
          Doubt* doubts, RadiusQuery query) {
  const int count = doubts ? counts[DOUBTED] : n, batches = (count + THREADS - 1) / THREADS;
  const int parts = min(max((int)gridDim.x / max(batches, 1), 1), ((int)tiles + 3) / 4);
  for (int item = blockIdx.x; item < batches * parts; item += gridDim.x) {
    const int first = item / parts * THREADS, part = item % parts;
    int row[4];
    float limit[4];
    unsigned open = 0;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int at = min(first + place_of(r), count - 1);
      open |= (at == first + place_of(r)) << r;
      if (doubts) {
        row[r] = doubts[at].row, limit[r] = doubts[at].limit;
      } else {
        const double half = query.limits[at] * query.scale * query.scale * (0.5 + 0x1p-30);
        const double own = rows.sizes[at].y * (1.0 - sum_rel_error(rows.width));
        row[r] = at, limit[r] = __double2float_ru(half - own + UNDERFLOW_ERROR);
      }
    }
    auto list = [&](int r, const float (&scores)[8], int group) {
      unsigned near = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) near |= !(scores[i] > limit[r]) << i;
      for (; near; near &= near - 1) {
        const int centre = centre_at(group, __ffs(near) - 1), place = first + place_of(r);
        if (centre >= k) break;
        bool kept;
        if (doubts) {
          const int at = atomicAdd(&doubts[place].count, 1);
          if ((kept = at < Doubt::CAPACITY)) doubts[place].centres[at] = centre;
        } else {
          const i64 at = atomicAdd(query.count, 1ull);
          if ((kept = at < query.capacity)) query.pairs[at] = (i64)centre << 32 | place;
        }
        if (!kept) open &= ~(1u << r);  // The count has shown that there are too many.
      }
    };
    auto take = [&](int r, const float (&scores)[8], int group) {
      if (!(least_of(scores) > limit[r]) && open >> r & 1) list(r, scores, group);
      if (r == 3) __syncwarp();  // The next products need the warp together again.
    };
    score_tiles(rows, row, stages, tiles * part / parts, tiles * (part + 1) / parts, take);
    __syncthreads();
  }
}

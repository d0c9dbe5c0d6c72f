// Sums of rows by label in fixed point, and their means: see fixed_point.py. Integer additions are
// exact, so the order of the atomics cannot show.
#include "rows.cuh"

constexpr int THREADS = 256;
constexpr int IN_FLIGHT = 4;  // Loads that a lane starts before it uses any.

struct Sums {
  u64* words;  // (k, count, d + 1)
  const double* factors;
  i64 k, count;
  double base;  // 2^bits
};

// Add each listed (row, old label) to the sum of its label, and take it from the old one. With no
// list, add every row. If `privatised`, the block has its own sums in dynamic shared memory.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
add_rows(Rows rows, const double* weights, const int* labels, const int2* moves, const int* count,
         Sums sums, i64 privatised) {
  extern __shared__ unsigned table[];
  __shared__ int4 listed[THREADS / 32][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, columns = rows.d + 1;
  const i64 n = moves ? *count : rows.n, size = privatised ? sums.k * sums.count * columns : 0;
  // Few wide rows are spread over more warps.
  const int each = max(1ll, min(32ll, n / (grid_threads() / 32)));
  if ((i64)blockIdx.x * (THREADS / 32) * each >= n) return;
  for (int at = threadIdx.x; at < 2 * size; at += THREADS) table[at] = 0;
  __syncthreads();

  auto add = [&](int label, int word, int j, u64 digit) {
    const i64 at = (label * sums.count + word) * columns + j;
    if (privatised) add_shared(table + 2 * at, digit);
    else atomicAdd(sums.words + at, digit);
  };
  for (i64 first = grid_thread() / 32 * each; first < n; first += grid_threads() / 32 * each) {
    const int held = min((i64)each, n - first), terms = held * columns;
    if (lane < held) {
      const int2 move = moves ? moves[first + lane] : make_int2(first + lane, -1);
      listed[warp][lane] = make_int4(move.x, move.y, labels[move.x], 0);
    }
    __syncwarp();
    for (int start = lane; start < terms; start += 32 * IN_FLIGHT) {
      int owner[IN_FLIGHT], column[IN_FLIGHT];
      double x[IN_FLIGHT];
#pragma unroll
      for (int u = 0; u < IN_FLIGHT; ++u) {
        const unsigned at = min(start + 32 * u, terms - 1);
        owner[u] = at / columns, column[u] = at % columns;
      }
      auto read = [&](auto value) {
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; ++u)
          x[u] = value(listed[warp][owner[u]].x, min(column[u], columns - 2));
      };
      if (rows.kind == F32 && !rows.factors)
        read([&](i64 i, i64 j) { return widen(((const float*)rows.data)[rows.place(i, j)]); });
      else
        read(rows);
#pragma unroll
      for (int u = 0; u < IN_FLIGHT; ++u) {
        const int4 move = listed[warp][owner[u]];
        if (start + 32 * u >= terms || move.z < 0) continue;
        double rest = column[u] < columns - 1 ? x[u] : 1;
        if (weights) rest = __dmul_rn(rest, weights[move.x]);
        rest = __dmul_rn(rest, sums.factors[column[u]]);
#pragma unroll 1
        for (int word = 0; word < sums.count && rest != 0; ++word) {
          const double shifted = __dadd_rn(rest, 0x1.8p52);  // Its low bits are now rint(rest).
          if (const u64 digit = __double_as_longlong(shifted) - __double_as_longlong(0x1.8p52)) {
            add(move.z, word, column[u], digit);
            if (move.y >= 0) add(move.y, word, column[u], 0 - digit);
          }
          rest = __dmul_rn(__dsub_rn(rest, __dsub_rn(shifted, 0x1.8p52)), sums.base);
        }
      }
    }
    __syncwarp();
  }
  __syncthreads();
  for (int at = threadIdx.x; at < size; at += THREADS)
    if (const u64 sum = (u64)table[2 * at + 1] << 32 | table[2 * at])
      atomicAdd(sums.words + at, sum);
}

// A warp to each centre. `shifts` gets its squared shift, or -1 if it has no weight.
extern "C" __global__ void __launch_bounds__(THREADS)
means(Sums sums, i64 d, const double* before, i64 unit, double* centres, double* shifts) {
  const i64 c = grid_thread() / 32;
  const int lane = threadIdx.x % 32;
  if (c >= sums.k) return;
  const double lower = 1 / sums.base;
  auto decode = [&](i64 j) {
    double total = 0;
    for (i64 word = sums.count - 1; word >= 0; --word) {
      const i64 digits = sums.words[(c * sums.count + word) * (d + 1) + j];
      total = __dadd_rn(__dmul_rn(total, lower), (double)digits);
    }
    return __ddiv_rn(total, sums.factors[j]);
  };
  double* centre = centres + c * d;
  const double weight = decode(d);
  for (i64 j = lane; j < d; j += 32) centre[j] = __ddiv_rn(decode(j), weight);
  if (unit) scale_to_unit(centre, d);
  bool finite = true;
  for (i64 j = lane; j < d; j += 32) finite &= fabs(centre[j]) < INF64;
  finite = __all_sync(WARP, finite);
  double shift = 0;
  for (i64 j = lane; j < d; j += 32) {
    if (!finite) centre[j] = before[c * d + j];
    shift += squared_diff(centre[j], before[c * d + j]);
  }
  shift = warp_sum(shift);
  if (lane == 0) shifts[c] = weight == 0 ? -1 : shift;
}

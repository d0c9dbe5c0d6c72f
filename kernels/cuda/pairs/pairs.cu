// The reductions over pairs of rows: store, sum by label, fold by group, and nearest or farthest.
#include "pairs/tiles.cuh"

// The distance that `finish` gave up on, unscaled.
__device__ inline double recheck(const Rows& rows, i64 i, const double* point, bool root) {
  const double square = exact_sqdist(rows, i, point);
  return root ? sqrt(square) : square;
}

// Fills the (n, k) matrix `out`, of float32 if `narrow`. A warp takes a tile of points and a panel
// of rows, so that it writes runs of a row's results.
extern "C" __global__ void __launch_bounds__(THREADS)
    store(PairPacking packing, Rows source, Packed rows, const double* values, Packed points,
          i64 narrow, void* out) {
  const i64 warp = grid_thread() / 32, tiles = points.stride / TILE;
  const i64 first = warp / tiles * PANEL, point = warp % tiles * TILE + threadIdx.x % 32 * OWN;
  if (first >= rows.count || point >= points.count) return;
  const bool root = packing.metric == EUCLIDEAN;
  const Real unscale = root ? 1 / packing.scale : 1 / (packing.scale * packing.scale);
  const Real share = packing.share, floor = packing.floor;
  Real dists[PANEL][OWN];
  measure(packing, points, point, rows, first, dists);
  u64 doubts = 0;
#pragma unroll
  for (int at = 0; at < PANEL * OWN; ++at) {
    const i64 i = first + at / OWN, k = point + at % OWN;
    if (i >= rows.count || k >= points.count) continue;
    Real dist = dists[at / OWN][at % OWN];
    if (!finish(rows.norms[i] + points.norms[k], share, floor, root, dist)) doubts |= 1ULL << at;
    else if (SINGLE || narrow) ((float*)out)[i * points.count + k] = dist * unscale;
    else ((double*)out)[i * points.count + k] = dist;
  }
  for (; SINGLE && doubts; doubts &= doubts - 1) {
    const int at = (unsigned)doubts ? __ffs((unsigned)doubts) - 1 : __ffs(doubts >> 32) + 31;
    const i64 i = first + at / OWN, k = point + at % OWN;
    ((float*)out)[i * points.count + k] = recheck(source, i, values + k * rows.width, root);
  }
}

// For each row, in order of cluster, its cluster's size and last row.
struct Clusters {
  const int *sizes, *ends;
};

// What a row's distances from one slice of the points add up to.
struct SliceSums {
  double head;   // Their sum in the first cluster that ends in the slice, which may begin before.
  double least;  // Their least mean in the later ones that end there, but for the row's own.
  double tail;   // Their sum in a cluster that goes on beyond the slice.
};

// Take in a row's whole sum of distances from the cluster that ends at `point`.
__device__ inline void close_cluster(const Clusters& clusters, i64 row, i64 point, double sum,
                                     double* own, double& least) {
  if (clusters.ends[row] == point) own[row] = sum;
  else least = fmin(least, sum / clusters.sizes[point]);
}

// For `count` rows from `start`, and the slice of `span` points that blockIdx.y names, fill
// `parts`, which is (slices, count).
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    sum_by_label(PairPacking packing, Rows source, Packed rows, Clusters clusters, i64 start,
                 i64 count, i64 span, SliceSums* parts, double* own) {
  const i64 row = start + grid_thread() * OWN, stop = min(rows.count, (blockIdx.y + 1) * span);
  const int held = min((i64)OWN, start + count - row);
  if (held <= 0) return;
  parts += blockIdx.y * count + row - start;
  const bool root = packing.metric == EUCLIDEAN;
  const double scale = root ? packing.scale : packing.scale * packing.scale;
  const Real share = packing.share, floor = packing.floor;
  const Run norms = *(const Run*)(rows.norms + row);
  double sums[OWN] = {};
  for (int r = 0; r < held; ++r) parts[r].least = INF64;
  bool in_head = true;
  for (i64 first = blockIdx.y * span; first < stop; first += PANEL) {
    Real dists[PANEL][OWN], run[OWN] = {};
    measure(packing, rows, row, rows, first, dists);
#pragma unroll
    for (int p = 0; p < PANEL; ++p) {
      const i64 point = first + p;
      if (point >= stop) continue;
      const bool last = clusters.ends[point] == point;
      unsigned doubts = 0;
#pragma unroll
      for (int r = 0; r < OWN; ++r) {
        if (finish(norms.values[r] + rows.norms[point], share, floor, root, dists[p][r]))
          run[r] += dists[p][r];
        else if (r < held) doubts |= 1 << r;
      }
      for (; SINGLE && doubts; doubts &= doubts - 1) {
        const int doubt = __ffs(doubts) - 1;
        const double* to = (const double*)source.data + point * rows.width;
        const double dist = recheck(source, row + doubt, to, root) * scale;
#pragma unroll
        for (int r = 0; r < OWN; ++r) sums[r] += r == doubt ? dist : 0;
      }
      if (!last && p < PANEL - 1) continue;
#pragma unroll
      for (int r = 0; r < OWN; ++r) {
        sums[r] += run[r], run[r] = 0;
        if (!last || r >= held) continue;
        if (in_head) parts[r].head = sums[r] / scale;
        else close_cluster(clusters, row + r, point, sums[r] / scale, own, parts[r].least);
        sums[r] = 0;
      }
      in_head &= !last;
    }
  }
#pragma unroll
  for (int r = 0; r < OWN; ++r)
    if (r < held) parts[r].tail = sums[r] / scale;
}

// Join each row's slices: the sum of distances within its own cluster, and the least mean distance
// to another.
extern "C" __global__ void __launch_bounds__(THREADS)
    join_slices(Clusters clusters, i64 n, i64 start, i64 count, i64 span, const SliceSums* parts,
                double* own, double* other) {
  if (grid_thread() >= count) return;
  const i64 row = start + grid_thread();
  double carried = 0, least = INF64;
  for (i64 first = 0; first < n; first += span) {
    const SliceSums& part = parts[first / span * count + grid_thread()];
    if (const i64 end = clusters.ends[first]; end < first + span) {
      close_cluster(clusters, row, end, carried + part.head, own, least);
      carried = 0;
    }
    carried += part.tail, least = fmin(least, part.least);
  }
  other[row] = least;
}

// Folds the distances from the members of `count` groups, from `top`, to all rows, into `out`. The
// lower group's members always make the outer loop, so the matrix is symmetric to the bit.
extern "C" __global__ void __launch_bounds__(THREADS)
    fold_groups(const double* dists, const i64* starts, const double* shares, i64 top, i64 count,
                i64 groups, double* out) {
  const i64 at = grid_thread();
  if (at >= count * groups) return;
  const i64 g = top + at / groups, h = at % groups, low = g < h ? g : h, high = g + h - low;
  double entry = 0;
  for (i64 a = starts[low]; a < starts[low + 1]; ++a)
    for (i64 b = starts[high]; b < starts[high + 1]; ++b) {
      const double dist = dists[((g < h ? a : b) - starts[top]) * starts[groups] + (g < h ? b : a)];
      entry = shares ? entry + shares[a] * shares[b] * dist : dist > entry ? dist : entry;
    }
  out[at] = entry;
}

// `Side.view`: what else is known of packed queries or points.
struct Side {
  const double *values, *half_inv, *variances, *floors;
  const Real *offsets, *real_half_inv;
  const int *labels, *numbers;
};

// Puts an entry into a list sorted by key and then by number, if it fits. Returns the last key.
__device__ inline double enlist(double* keys, int* found, int length, const int* numbers,
                                double key, int point) {
  int at = length;
  for (; at > 0 && key < INF64; --at) {
    const double before = keys[at - 1];
    if (before < key || (before == key && numbers[found[at - 1]] < numbers[point])) break;
    if (at < length) keys[at] = before, found[at] = found[at - 1];
  }
  if (at < length) keys[at] = key, found[at] = point;
  return keys[length - 1];
}

// Lists the least keys of each query within each slice of `span` points. `keys` starts infinite,
// and it and `found` are (slices, queries, length).
extern "C" __global__ void __launch_bounds__(THREADS)
    search(PairPacking packing, double sign, double rel_error, Packed queries, Side query_side,
           Packed points, Side point_side, i64 span, i64 length, double* keys, int* found) {
  const i64 slice = (i64)blockIdx.y * (THREADS / 32) + threadIdx.x / 32;
  const i64 row = (i64)blockIdx.x * TILE + threadIdx.x % 32 * OWN;
  const i64 stop = (slice + 1) * span < points.count ? (slice + 1) * span : points.count;
  if (row >= queries.count) return;
  const Real factor = SINGLE ? -2 * sign : sign;
  Real limits[OWN], bases[OWN];
  int labels[OWN];
#pragma unroll
  for (int r = 0; r < OWN; ++r) {
    const bool present = row + r < queries.count;
    limits[r] = bases[r] = present ? INF64 : -INF64;
    labels[r] = present ? query_side.labels[row + r] : 0;
  }
  for (i64 first = slice * span; first < stop; first += PANEL) {
    Real dists[PANEL][OWN];
    measure(packing, queries, row, points, first, dists);
#pragma unroll
    for (int p = 0; p < PANEL; ++p) {
      const i64 point = first + p;
      if (point >= stop) continue;
      const Real offset = point_side.offsets[point], half_inv = point_side.real_half_inv[point];
      const int label = point_side.labels[point];
#pragma unroll
      for (int r = 0; r < OWN; ++r) {
        const Real dist = factor * dists[p][r];
        if (!(dist + offset <= limits[r] * half_inv + bases[r]) || labels[r] == label) continue;
        const double own = query_side.offsets[row + r], own_half_inv = query_side.half_inv[row + r];
        const i64 list = (slice * queries.count + row + r) * length;
        const double floor = point_side.floors[point] * packing.scale * packing.scale;
        const double key = fmax((dist + (own + offset)) / (own_half_inv + half_inv), floor);
        double last = enlist(keys + list, found + list, length, point_side.numbers, key, point);
        last += fabs(last) * rel_error;
        limits[r] = last, bases[r] = last * own_half_inv - own;
      }
    }
  }
}

// Gathers each query's lists into the first slice's, and then its `count` exact keys into `best`,
// which starts infinite. The last of those is NaN if the screen leaves the list in doubt.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    settle(PairPacking packing, double sign, double rel_error, Packed queries, Side query_side,
           Side point_side, i64 slices, i64 length, double* keys, int* found, i64 count,
           double* best, int* chosen) {
  const i64 row = grid_thread(), d = queries.width;
  if (row >= queries.count) return;
  keys += row * length, found += row * length, best += row * count, chosen += row * count;
  double bound = keys[length - 1];
  for (i64 slice = 1; slice < slices; ++slice)
    for (i64 at = slice * queries.count * length, end = at + length; at < end; ++at) {
      if (keys[at] > bound || keys[at] == INF64) break;
      bound = enlist(keys, found, length, point_side.numbers, keys[at], found[at]);
    }
  for (int at = 0; at < length && keys[at] < INF64; ++at) {
    const i64 point = found[at];
    double key = keys[at];
    if (SINGLE) {
      double dist = 0;
      for (i64 j = 0; j < d; ++j)
        dist = __dadd_rn(
            dist, squared_diff(query_side.values[row * d + j], point_side.values[point * d + j]));
      dist = __dadd_rn(dist, __dadd_rn(query_side.variances[row], point_side.variances[point]));
      key = fmax(sign * dist / (query_side.half_inv[row] + point_side.half_inv[point]),
                 point_side.floors[point]);
    }
    enlist(best, chosen, count, point_side.numbers, key, point);
  }
  const double scaled = best[count - 1] * packing.scale * packing.scale;
  if (SINGLE && bound < INF64 && !(scaled < bound - fabs(bound) * rel_error))
    best[count - 1] = __longlong_as_double(-1);
  for (int at = 0; at < count; ++at)
    chosen[at] = chosen[at] < 0 ? -1 : point_side.numbers[chosen[at]];
}

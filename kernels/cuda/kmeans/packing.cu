// What comes before a search: rows and centres in the screens' forms, and the rows to search.
#include "kmeans/shift_scale.cuh"
#include "kmeans/float16.cuh"
#include "kmeans/assignment_state.cuh"

constexpr int THREADS = 256;

// Finite and never subnormal, since tensor cores align a subnormal as if it were larger.
__device__ inline unsigned safe_half(float x) {
  return fabsf(x) >= 0x1p-14f ? to_half(fminf(fmaxf(x, -65504.f), 65504.f)) : 0;
}

// Sixteen lanes to a row, and two columns to a lane.
extern "C" __global__ void __launch_bounds__(THREADS)
pack_rows(Rows rows, ShiftScale frame, HalfRows out) {
  const i64 mine = grid_thread() / 16, i = min(mine, rows.n - 1);
  const int d = rows.d, width = out.width;
  unsigned* pairs = (unsigned*)out.values + i * (width / 2);
  float squares = 0, lost = 0;
  with_reader(rows, frame, [&](auto read) {
    for (int first = threadIdx.x % 16 * 2; first < width; first += 64) {
      float x[4];
#pragma unroll
      for (int u = 0; u < 4; ++u) x[u] = read(i, min(first + u / 2 * 32 + u % 2, d - 1));
#pragma unroll
      for (int u = 0; u < 4; u += 2) {
        const int j = first + 16 * u;
        const float a = j < d ? x[u] : 0, b = j + 1 < d ? x[u + 1] : 0;
        const unsigned low = safe_half(a), high = safe_half(b);
        const float off_a = a - from_half(low), off_b = b - from_half(high);
        squares += a * a + b * b, lost += off_a * off_a + off_b * off_b;
        if (mine == i && j < width) pairs[j / 2] = high << 16 | low;
      }
    }
  });
  for (int flip = 8; flip; flip >>= 1)
    squares += __shfl_xor_sync(WARP, squares, flip), lost += __shfl_xor_sync(WARP, lost, flip);
  const float rel_error = sum_rel_error(width), off = sqrtf(lost), length = sqrtf(squares) + off;
  const float error =
      (off + (F16_REL_ERROR + rel_error + 0x1p-22f) * length) * (1 + 4 * rel_error) +
      UNDERFLOW_ERROR;
  if (mine == i && threadIdx.x % 16 == 0)
    out.sizes[i] = make_float2(length < MAX_NORM / 100 ? error : INF, squares / 2);
}

// Centres as screen_f16.cu reads them: tiles of `tile` centres, cut into stages of `depth` columns.
struct StagedCentres {
  unsigned short* stages;  // Null if there is no tensor-core screen.
  float2* error_terms;         // Each centre's weight and slack.
  i64 width, tile, depth;

  __device__ unsigned short* stage(i64 centre, i64 column) const {
    return stages + (centre / tile * (width / depth) + column / depth) * tile * (depth + 4);
  }

  // In the order in which lanes load their fragments: 32 centres by 32 columns at a time, in
  // which a lane has eight neighbouring columns of one centre.
  __device__ unsigned short& half(i64 centre, int column) const {
    const int c = centre % tile, j = column % (int)depth;
    return stage(centre, column)[(c / 32 * (depth / 32) + j / 32) * 1024 + c % 32 * 32 + j % 32];
  }

  // The bias and weight, which end each stage.
  __device__ float2& start(i64 centre, int column) const {
    return ((float2*)(stage(centre, column) + tile * depth))[centre % tile];
  }
};

// A warp to each of `places` centres, of which those from k on are padding that cannot win.
// `singles` is (places, width) float32. With `previous`, the running drifts are advanced, and
// `greatest`, which holds any earlier total, is raised above `greatest_before`.
extern "C" __global__ void __launch_bounds__(THREADS)
pack_centres(const double* centres, i64 k, i64 d, ShiftScale frame, i64 places, float* singles,
             i64 width, StagedCentres staged, const double* previous, float* drifts,
             const float* greatest_before, float* greatest) {
  const i64 c = grid_thread() / 32;
  const int lane = threadIdx.x % 32;
  if (c >= places) return;
  auto framed = [&](int j) {
    return c < k && j < d ? (centres[c * d + j] - frame.origin[j]) * frame.scale : 0.0;
  };
  double squares = 0, moved = 0;
  for (int j = lane; j < width; j += 32) {
    const double x = framed(j);
    squares += x * x;
    singles[c * width + j] =
        c < k ? fminf(fmaxf((float)x, -1000 * MAX_NORM), 1000 * MAX_NORM) : INF;
    if (previous && c < k && j < d) {
      const double step = (centres[c * d + j] - previous[c * d + j]) * frame.scale;
      moved += step * step;
    }
  }
  if (previous) {
    const float drift = __double2float_ru(sqrt(warp_sum(moved)) * (1 + 0x1p-20) + 0x1p-80);
    if (lane == 0 && c < k) {
      drifts[c] = __fadd_ru(drifts[c], drift);
      // Floats above zero are ordered as their bits are.
      atomicMax((int*)greatest, __float_as_int(__fadd_ru(*greatest_before, drift)));
    }
  }
  if (!staged.stages) return;

  const double h = warp_sum(squares) / 2, rel_error = sum_rel_error(staged.width);
  const bool in_range = c < k && h < 50.0 * MAX_NORM * MAX_NORM;
  double kept = 0, lost = 0;
  for (int j = lane; j < staged.width; j += 32) {
    const double x = in_range ? -framed(j) : 0;
    const double rounded = from_half(staged.half(c, j) = safe_half((float)x));
    kept += rounded * rounded, lost += (x - rounded) * (x - rounded);
  }
  const double size = sqrt(fmax(warp_sum(kept), warp_sum(lost) / (F16_REL_ERROR * F16_REL_ERROR)));
  const float weight = __double2float_ru(size * (1 + 0x1p-20) + UNDERFLOW_ERROR);
  // A centre out of range is 10 MAX_NORM from the origin. A scored row is within MAX_NORM / 100.
  const float bias = in_range ? __double2float_rd(h * (1 - rel_error) - UNDERFLOW_ERROR)
                              : 10 * MAX_NORM * MAX_NORM;
  for (int j = lane * staged.depth; j < staged.width; j += 32 * staged.depth)
    staged.start(c, j) = make_float2(bias, weight);
  if (lane == 0)
    staged.error_terms[c] =
        make_float2(weight, in_range ? (float)(2.5 * rel_error * h + 3 * UNDERFLOW_ERROR) : INF);
}

// List the rows whose bounds no longer hold. A warp takes 256.
extern "C" __global__ void __launch_bounds__(THREADS)
list_survivors(AssignmentState state, i64 n, int* survivors) {
  const int first = grid_thread() / 32 * 256 + threadIdx.x % 32;
  bool open[8];
  int at[8];
#pragma unroll
  for (int u = 0; u < 8; ++u)
    open[u] = !state.holds(min(first + 32 * u, (int)n - 1)) & (first + 32 * u < n);
  reserve(state.counts + SURVIVED, open, at);
#pragma unroll
  for (int u = 0; u < 8; ++u)
    if (open[u]) survivors[at[u]] = first + 32 * u;
}

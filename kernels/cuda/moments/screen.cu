// Bounds on log densities from float16 tensor cores, so that few need be computed exactly.
//
// Let U be a component's precision_cholesky.
// With z = (x - origin) / scales, V = scales * U by rows, and b = (mean - origin) U, the whitened
// row is y = z V - b. Both z and V are scaled to length one and rounded to float16, which moves
// each by at most 2^-11 and some underflow. Truncated sums of 256 terms lose under 2^-14 more. So
// by Cauchy-Schwarz, y is off by at most PRODUCT_ERROR |z| |V|, plus float32's rounding.
#include "rows.cuh"

constexpr float PRODUCT_ERROR = 1.125f * 0x1p-10f, REL_ERROR = 0x1p-16f;
constexpr int TILES = STEPS > 8 ? 1 : 2;  // Of 16 rows, which a warp keeps in registers.

// A `HalfGaussians` of screen.py. Columns are padded to 16 STEPS.
struct HalfGaussians {
  const uint2* fragments;  // (k, 2 STEPS, STEPS, 32): each 16 x 8 block of V, by lane.
  const float2* biases;    // (k, 8 STEPS).
  const float *lengths, *log_scales, *origin, *inverse_scales;
  i64 k;
};

__device__ inline float quad_sum(float x) {
  x += __shfl_xor_sync(WARP, x, 1);
  return x + __shfl_xor_sync(WARP, x, 2);
}

// Set logs[c][i] to an upper bound, and lows[i] to a lower bound on the row's greatest. Overflow
// and bad values give bounds that rule nothing out.
extern "C" __global__ void __launch_bounds__(128, 2)
    screen(Rows rows, HalfGaussians model, float* logs, float* lows) {
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const i64 first = grid_thread() / 32 * (16 * TILES) + g;
  if (first - g >= rows.n) return;
  unsigned z[TILES][STEPS][4];
  float length[2 * TILES], low[2 * TILES];
#pragma unroll
  for (int r = 0; r < 2 * TILES; ++r) {
    const i64 i = min(first + 8 * r, rows.n - 1);
    auto moved = [&](int j) {
      return j < rows.d
                 ? (rows.single(rows.place(i, j)) - model.origin[j]) * model.inverse_scales[j]
                 : 0.f;
    };
    float squares = 0;
    for (int j = t; j < rows.d; j += 4) squares += moved(j) * moved(j);
    length[r] = sqrtf(quad_sum(squares) + 1e-30f), low[r] = -INF;
    const float inverse = 1 / length[r];
#pragma unroll
    for (int at = 0; at < 2 * STEPS; ++at) {
      const unsigned even = to_half(moved(8 * at + 2 * t) * inverse);
      const unsigned odd = to_half(moved(8 * at + 2 * t + 1) * inverse);
      z[r / 2][at / 2][r % 2 + 2 * (at % 2)] = even | odd << 16;
    }
  }

  for (i64 c = 0; c < model.k; ++c) {
    const uint2* fragments = model.fragments + c * (2 * STEPS * STEPS * 32) + lane;
    float squares[2 * TILES] = {}, size[2 * TILES];
#pragma unroll
    for (int r = 0; r < 2 * TILES; ++r) size[r] = length[r] * model.lengths[c];
#pragma unroll
    for (int out = 0; out < 2 * STEPS; ++out) {
      if (8 * out >= rows.d) continue;
      float sums[TILES][4] = {};
#pragma unroll
      for (int step = 0; step <= out / 2; ++step) {
        const uint2 v = fragments[(out * STEPS + step) * 32];
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
          multiply_halves(sums[tile], z[tile][step], v.x, v.y);
      }
      const float2 bias = model.biases[c * (8 * STEPS) + 4 * out + t];
#pragma unroll
      for (int at = 0; at < 4 * TILES; ++at) {
        const float y = sums[at / 4][at % 4] * size[at / 2] - (at % 2 ? bias.y : bias.x);
        squares[at / 2] += y * y;
      }
    }
#pragma unroll
    for (int r = 0; r < 2 * TILES; ++r) {
      const float distance = sqrtf(quad_sum(squares[r]));
      const float error = PRODUCT_ERROR * size[r] + REL_ERROR * distance;
      const float least = fmaxf(distance - error, 0.f), most = distance + error;
      low[r] = fmaxf(low[r], model.log_scales[c] - most * most / 2);
      if (t == r && first + 8 * r < rows.n)
        logs[c * rows.n + first + 8 * r] = model.log_scales[c] - least * least / 2;
    }
  }
#pragma unroll
  for (int r = 0; r < 2 * TILES; ++r)
    if (t == r && first + 8 * r < rows.n) lows[first + 8 * r] = low[r];
}

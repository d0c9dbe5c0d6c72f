// The E-step on a slab of rows: logs[c][i], a component's weighted log density, and its softmax.
#include "moments/real.cuh"

// The arrays of a `DeviceGaussians`, in float64 and C order.
struct Gaussians {
  const double *log_scales, *means, *precision_cholesky;
  i64 k;
};

// Full covariances in at most WIDTH columns: a thread holds its row in registers.
template <int WIDTH>
__device__ inline void narrow(const Rows& rows, const Gaussians& model, real* logs) {
  constexpr int TOGETHER = 8;
  __shared__ Four columns[TOGETHER][WIDTH][WIDTH / 4];
  __shared__ Split means[TOGETHER][WIDTH];
  __shared__ real scales[TOGETHER];
  const i64 i = grid_thread(), d = rows.d;
  real x[WIDTH];
#pragma unroll
  for (int j = 0; j < WIDTH; ++j) x[j] = i < rows.n && j < d ? value(rows, i, j) : real(0);
  for (i64 first = 0; first < model.k; first += TOGETHER) {
    const int count = (int)min((i64)TOGETHER, model.k - first);
    __syncthreads();
    for (int at = threadIdx.x; at < count * WIDTH * WIDTH; at += THREADS) {
      const int c = at / (WIDTH * WIDTH), j = at / WIDTH % WIDTH, out = at % WIDTH;
      const i64 row = (first + c) * d + j;
      columns[c][out][j / 4].at[j % 4] =
          j < d && out < d ? (real)model.precision_cholesky[row * d + out] : 0;
      if (out == 0) means[c][j] = Split::of(j < d ? model.means[row] : 0.0);
      if (out == 0 && j == 0) scales[c] = (real)model.log_scales[first + c];
    }
    __syncthreads();
    for (int c = 0; c < count && i < rows.n; ++c) {
      real deviation[WIDTH], squares = 0;
#pragma unroll
      for (int out = 0; out < WIDTH; ++out) {
        deviation[out] = means[c][out].from(x[out]);
        real y = 0;
#pragma unroll
        for (int quad = 0; quad <= out / 4; ++quad) {
          const Four entries = columns[c][out][quad];
#pragma unroll
          for (int e = 0; e < 4; ++e)
            if (4 * quad + e <= out) y += deviation[4 * quad + e] * entries.at[e];
        }
        squares += y * y;
      }
      logs[(first + c) * rows.n + i] = scales[c] - squares / 2;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    narrow4(Rows rows, Gaussians model, real* logs) {
  narrow<4>(rows, model, logs);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    narrow16(Rows rows, Gaussians model, real* logs) {
  narrow<16>(rows, model, logs);
}

// The tiled kernels: a lane has four of TILE rows, which pass through shared memory DEPTH columns
// at a time.
constexpr int TILE = 128, DEPTH = 16, WARPS = THREADS / 32;

struct Slice {
  Four columns[DEPTH][TILE / 4 + 1];  // The spare one spreads a row's columns over the banks.

  // Store `read(r, j)` for each row of the tile and column of the slice.
  template <class Read>
  __device__ void fill(Read read) {
    for (int r = threadIdx.x / DEPTH; r < TILE; r += THREADS / DEPTH)
      columns[threadIdx.x % DEPTH][r / 4].at[r % 4] = read(r, threadIdx.x % DEPTH);
  }
};

// Diagonal covariances. A block has a tile of rows, and each warp four components at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
    diagonal(Rows rows, Gaussians model, real* logs) {
  __shared__ Slice slice;
  __shared__ Four means[DEPTH][WARPS], offsets[DEPTH][WARPS], factors[DEPTH][WARPS];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const i64 top = (i64)blockIdx.x * TILE, d = rows.d;
  for (i64 first = 0; first < model.k; first += 4 * WARPS) {
    real squares[4][4] = {};
    for (i64 left = 0; left < d; left += DEPTH) {
      __syncthreads();
      slice.fill([&](int r, int j) {
        return top + r < rows.n && left + j < d ? value(rows, top + r, left + j) : real(0);
      });
      for (int at = threadIdx.x; at < 4 * WARPS * DEPTH; at += THREADS) {
        const int c = at / DEPTH, j = at % DEPTH;
        const bool inside = first + c < model.k && left + j < d;
        const i64 place = (first + c) * d + left + j;
        const Split mean = Split::of(inside ? model.means[place] : 0.0);
        const real factor = inside ? (real)model.precision_cholesky[place] : real(0);
        means[j][c / 4].at[c % 4] = mean.rounded, factors[j][c / 4].at[c % 4] = factor;
        offsets[j][c / 4].at[c % 4] = -mean.remainder * factor;
      }
      __syncthreads();
      const int depth = first + 4 * warp < model.k ? (int)min((i64)DEPTH, d - left) : 0;
      for (int j = 0; j < depth; ++j) {
        const Four x = slice.columns[j][lane];
        const Four mean = means[j][warp], offset = offsets[j][warp], factor = factors[j][warp];
#pragma unroll
        for (int at = 0; at < 16; ++at) {
          const int c = at / 4, r = at % 4;
          const real y = (x.at[r] - mean.at[c]) * factor.at[c] + offset.at[c];
          squares[c][r] += y * y;
        }
      }
    }
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      const i64 c = first + 4 * warp + at / 4, i = top + 4 * lane + at % 4;
      if (c < model.k && i < rows.n)
        logs[c * rows.n + i] = (real)model.log_scales[c] - squares[at / 4][at % 4] / 2;
    }
  }
}

// Full covariances of any width. A block has the component blockIdx.x, and each warp eight whitened
// columns at a time, for which it stops at the triangle's edge.
//
// With `lows`, `logs` holds upper bounds, and `lows` a lower bound on each row's greatest. A row
// whose bound is further below that than the component's `cutoffs` gets minus infinity.
extern "C" __global__ void __launch_bounds__(THREADS)
    wide(Rows rows, Gaussians model, const float* lows, const double* cutoffs, real* logs) {
  __shared__ RowQueue queue;
  __shared__ Slice slice;
  __shared__ Four entries[DEPTH][2 * WARPS];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const i64 c = blockIdx.x, d = rows.d;
  const double *mean = model.means + c * d, *factor = model.precision_cholesky + c * d * d;
  const real cutoff = lows ? (real)cutoffs[c] : real(0);
  real* own = logs + c * rows.n;

  auto mark = [&](i64 i) {
    const bool ruled_out = lows && own[i] < lows[i] + cutoff;
    if (ruled_out) own[i] = -INF;
    return real(!ruled_out);
  };
  for_marked(rows.n, TILE, queue, mark, [&](int first, int count) {
    Four squares = {};
    for (i64 outputs = 0; outputs < d; outputs += 8 * WARPS) {
      real y[8][4] = {};
      const i64 edge = outputs + 8 * warp < d ? min(d, outputs + 8 * warp + 8) : 0;
      for (i64 left = 0; left < min(d, outputs + 8 * WARPS); left += DEPTH) {
        const i64 column = left + threadIdx.x % DEPTH;
        const Split centre = Split::of(column < d ? mean[column] : 0.0);
        __syncthreads();
        slice.fill([&](int r, int) {
          if (r >= count || column >= d) return real(0);
          return centre.from(value(rows, queue.rows[(first + r) % RowQueue::SIZE], column));
        });
        for (int at = threadIdx.x; at < DEPTH * 8 * WARPS; at += THREADS) {
          const int j = at / (8 * WARPS), out = at % (8 * WARPS);
          const bool inside = left + j < d && outputs + out < d;
          entries[j][out / 4].at[out % 4] =
              inside ? (real)factor[(left + j) * d + outputs + out] : 0;
        }
        __syncthreads();
        const int depth = (int)min((i64)DEPTH, edge - left);
#pragma unroll 4
        for (int j = 0; j < depth; ++j) {
          const Four x = slice.columns[j][lane];
          const Four low = entries[j][2 * warp], high = entries[j][2 * warp + 1];
#pragma unroll
          for (int at = 0; at < 16; ++at) {
            y[at / 4][at % 4] += x.at[at % 4] * low.at[at / 4];
            y[4 + at / 4][at % 4] += x.at[at % 4] * high.at[at / 4];
          }
        }
      }
#pragma unroll
      for (int at = 0; at < 32; ++at) squares.at[at % 4] += y[at / 4][at % 4] * y[at / 4][at % 4];
    }
    __syncthreads();
    slice.columns[warp][lane] = squares;
    __syncthreads();
    if ((int)threadIdx.x < count) {
      real total = 0;
      for (int part = 0; part < WARPS; ++part)
        total += slice.columns[part][threadIdx.x / 4].at[threadIdx.x % 4];
      own[queue.rows[(first + threadIdx.x) % RowQueue::SIZE]] =
          (real)model.log_scales[c] - total / 2;
    }
  });
}

// Turn each row's logs into its responsibilities, and give its log density; both times its weight,
// if there are `weights`. A responsibility not above its floor becomes zero. `labels` and `floors`
// may be null too.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    softmax(real* logs, i64 n, i64 k, const double* weights, const double* floors, i64 hard,
            i64* labels, double* log_densities) {
  const i64 i = grid_thread();
  if (i >= n) return;
  real top = logs[i], total = 0;
  i64 best = 0;
#pragma unroll 8
  for (i64 c = 1; c < k; ++c) {
    const real other = logs[c * n + i];
    if (other > top) top = other, best = c;
  }
#pragma unroll 8
  for (i64 c = 0; c < k; ++c) total += exp(logs[c * n + i] - top);
  const double weight = weights ? weights[i] : 1.0;
  const real inverse = 1 / total;
#pragma unroll 8
  for (i64 c = 0; c < k; ++c) {
    const real responsibility = hard ? real(c == best) : exp(logs[c * n + i] - top) * inverse;
    logs[c * n + i] =
        floors && responsibility <= (real)floors[c] ? real(0) : responsibility * (real)weight;
  }
  if (labels) labels[i] = best;
  log_densities[i] = weight * ((double)top + (double)log(total));
}

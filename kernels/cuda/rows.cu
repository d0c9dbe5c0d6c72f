// The kernels that read each row once.
#include "rows.cuh"

constexpr int THREADS = 256;

// out[i] = the rows with these numbers, as a (count, d) matrix.
extern "C" __global__ void __launch_bounds__(THREADS)
gather(Rows rows, const i64* numbers, i64 count, double* out) {
  const i64 at = grid_thread();
  if (at < count * rows.d) out[at] = rows(numbers[at / rows.d], at % rows.d);
}

// Each row's deciding distance from the point that its label names. With no points, the factor
// that scales it to length one.
extern "C" __global__ void __launch_bounds__(THREADS)
distances(Rows rows, const double* points, const int* labels, double* out) {
  __shared__ SqdistScratch scratch[THREADS / 32];
  const i64 i = grid_thread() < rows.n ? grid_thread() : -1;
  const double* point = points && i >= 0 ? points + labels[i] * rows.d : nullptr;
  const double distance = warp_exact_sqdist(rows, i, point, scratch[threadIdx.x / 32]);
  if (i >= 0) out[i] = points ? distance : __ddiv_rn(1, __dsqrt_rn(distance));
}

// A column's greatest and least magnitude above zero, and its deviations from the first row.
struct ColumnSums {
  double largest, smallest, sum, squares;

  __device__ void merge(const ColumnSums& other) {
    largest = fmax(largest, other.largest), smallest = fmin(smallest, other.smallest);
    sum += other.sum, squares += other.squares;
  }
};

// Threads are (column, row). Returns the merged sums of a column, in the threads of row 0.
__device__ inline ColumnSums merge_rows(ColumnSums column) {
  __shared__ ColumnSums columns[THREADS];
  columns[threadIdx.y * blockDim.x + threadIdx.x] = column;
  __syncthreads();
  if (threadIdx.y == 0)
    for (unsigned y = 1; y < blockDim.y; ++y) column.merge(columns[y * blockDim.x + threadIdx.x]);
  return column;
}

// parts[blockIdx.y, j] sums column j over a part of the rows.
extern "C" __global__ void __launch_bounds__(THREADS) survey(Rows rows, ColumnSums* parts) {
  const i64 j = grid_thread();
  ColumnSums column = {0, INF64, 0, 0};
  if (j < rows.d) {
    const double origin = rows(0, j);
#pragma unroll 4
    for (i64 i = blockIdx.y * blockDim.y + threadIdx.y; i < rows.n; i += gridDim.y * blockDim.y) {
      const double x = rows(i, j), size = fabs(x), deviation = x - origin;
      column.merge({size, size > 0 ? size : INF64, deviation, deviation * deviation});
    }
  }
  column = merge_rows(column);
  if (j < rows.d && threadIdx.y == 0) parts[blockIdx.y * rows.d + j] = column;
}

// out is (4, d): largest, smallest, mean and scatter.
extern "C" __global__ void __launch_bounds__(THREADS)
finish_survey(Rows rows, const ColumnSums* parts, i64 count, double* out) {
  const i64 j = grid_thread(), d = rows.d;
  ColumnSums column = {0, INF64, 0, 0};
  for (i64 part = threadIdx.y; part < count && j < d; part += blockDim.y)
    column.merge(parts[part * d + j]);
  column = merge_rows(column);
  if (j >= d || threadIdx.y) return;
  const double step = column.sum / rows.n;
  out[j] = column.largest, out[d + j] = column.smallest;
  out[2 * d + j] = rows(0, j) + step;
  out[3 * d + j] = fmax(column.squares - column.sum * step, 0.0);
}

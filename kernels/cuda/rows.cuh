// Reading a block of rows of any type and strides, and the deciding distance.
#include "hardware.cuh"

// The order of `_KINDS` in rows.py.
enum Kind { F32, F64, F16, BF16, U8, I8, U16, I16, U32, I32, U64, I64 };

// `DeviceRows.view`.
struct Rows {
  const void* data;
  const double* factors;  // What scales each row to length one, or null.
  i64 n, d, row_step, column_step, kind;

  __device__ i64 place(i64 i, i64 j) const { return i * row_step + j * column_step; }

  // Whether `single` holds every value exactly.
  __device__ bool fits_single() const { return kind != F64 && kind < U32 && !factors; }

  // A stored value of a kind that fits in float32.
  __device__ float single(i64 at) const {
    if (kind == F32) return ((const float*)data)[at];
    if (kind == U8) return ((const unsigned char*)data)[at];
    if (kind == I8) return ((const signed char*)data)[at];
    const unsigned short bits = ((const unsigned short*)data)[at];
    if (kind == F16) return from_half(bits);
    if (kind == BF16) return __uint_as_float((unsigned)bits << 16);
    return kind == U16 ? (float)bits : (float)(short)bits;
  }

  __device__ double stored(i64 at) const {
    if (kind == F64) return ((const double*)data)[at];
    if (kind < U32) return widen(single(at));
    if (kind == U32) return ((const unsigned*)data)[at];
    if (kind == I32) return ((const int*)data)[at];
    return kind == U64 ? (double)((const u64*)data)[at] : (double)((const i64*)data)[at];
  }

  // The value that every kernel sees.
  __device__ double operator()(i64 i, i64 j) const {
    const double x = stored(place(i, j));
    return factors ? __dmul_rn(x, factors[i]) : x;
  }
};

__device__ inline double squared_diff(double x, double c) {
  const double diff = __dsub_rn(x, c);
  return __dmul_rn(diff, diff);
}

// The deciding distance of row i from a point, by one thread. A null point is the origin.
__device__ inline double exact_sqdist(const Rows& rows, i64 i, const double* point) {
  double total = 0;
  for (i64 j = 0; j < rows.d; ++j)
    total = __dadd_rn(total, squared_diff(rows(i, j), point ? point[j] : 0.0));
  return total;
}

// A warp scales a point that it has just written, as `prepare` scales a row. Returns whether the
// point had a direction.
__device__ inline bool scale_to_unit(double* point, i64 d) {
  const int lane = threadIdx.x % 32;
  __syncwarp();
  double squares = 0;
  for (i64 j = 0; j < d && lane == 0; ++j) squares = __dadd_rn(squares, squared_diff(point[j], 0));
  __syncwarp();
  squares = __shfl_sync(WARP, squares, 0);
  const double factor = __ddiv_rn(1, __dsqrt_rn(squares));
  for (i64 j = lane; j < d; j += 32) point[j] = __dmul_rn(point[j], factor);
  return squares != 0;
}

// Shared memory for one warp's `warp_exact_sqdist`. The odd stride avoids bank conflicts.
struct SqdistScratch {
  double squares[32][17];
  i64 row[32];
  const double* point[32];
};
static_assert(sizeof(SqdistScratch) == 32 * 19 * 8, "SQDIST_SCRATCH_BYTES in rows.py");

// The same for a row and a point in each lane, where a row of -1 is none. All 32 lanes call it.
// They read each row together, 16 columns at a time, and then each adds its own squares in order.
__device__ inline double warp_exact_sqdist(const Rows& rows, i64 i, const double* point,
                                           SqdistScratch& scratch) {
  if (rows.d <= 8 || rows.column_step != 1) return i < 0 ? 0 : exact_sqdist(rows, i, point);
  const int lane = threadIdx.x % 32, column = lane % 16;
  scratch.row[lane] = i, scratch.point[lane] = point;
  double total = 0;
  for (i64 first = 0; first < rows.d; first += 16) {
    const i64 j = first + column;
    __syncwarp();
#pragma unroll 4
    for (int owner = lane / 16; owner < 32; owner += 2) {
      const i64 row = scratch.row[owner];
      const double* to = scratch.point[owner];
      scratch.squares[owner][column] =
          row >= 0 && j < rows.d ? squared_diff(rows(row, j), to ? to[j] : 0.0) : 0.0;
    }
    __syncwarp();
#pragma unroll
    for (int at = 0; at < 16; ++at) total = __dadd_rn(total, scratch.squares[lane][at]);
  }
  return total;
}

// The frame in which the screens see rows and centres: (x - origin) * scale, where the scale is a
// power of two that gives a typical row a length near 64.
#include "rows.cuh"

// Constants of the proofs. No bound is given for a length above MAX_NORM, whose square may
// overflow. Underflow, here or in float64, takes less than UNDERFLOW_ERROR from a length.
constexpr float MAX_NORM = 1e12f, UNDERFLOW_ERROR = 0x1p-40f;

// `DeviceShiftScale.view`.
struct ShiftScale {
  const double* origin;
  const float* single_origin;  // The same values, or null if rows need float64 to be moved.
  double scale;
  float single_scale;

  // The value at `column` of row i, within 2^-24 of its size plus an underflow.
  __device__ float operator()(const Rows& rows, i64 i, i64 column) const {
    if (single_origin)
      return (rows.single(rows.place(i, column)) - single_origin[column]) * single_scale;
    return (float)((rows(i, column) - origin[column]) * scale);
  }
};

// Whether a `Reader` can address the rows.
__device__ inline bool is_packed(const Rows& rows) {
  return rows.column_step == 1 && (u64)rows.row_step < 1ull << 32 && !rows.factors;
}

// Reads rows of one common kind without a branch, so that several loads can be in flight.
template <int KIND> struct Reader {
  static constexpr bool BRANCHES = false;
  const Rows& rows;
  const ShiftScale& frame;

  __device__ float operator()(int i, int column) const {
    const i64 at = (u64)(unsigned)i * (unsigned)rows.row_step + column;
    if (KIND == F64)
      return (float)((((const double*)rows.data)[at] - frame.origin[column]) * frame.scale);
    const float x = KIND == F32 ? ((const float*)rows.data)[at]
                                : from_half(((const unsigned short*)rows.data)[at]);
    return (x - frame.single_origin[column]) * frame.single_scale;
  }
};

struct AnyReader {
  static constexpr bool BRANCHES = true;
  const Rows& rows;
  const ShiftScale& frame;

  __device__ float operator()(int i, int column) const { return frame(rows, i, column); }
};

// Call `body(read)` with the fastest reader that suits the rows.
template <class Body>
__device__ inline void with_reader(const Rows& rows, const ShiftScale& frame, Body body) {
  const bool packed = is_packed(rows), single = packed && frame.single_origin;
  if (single && rows.kind == F32) body(Reader<F32>{rows, frame});
  else if (single && rows.kind == F16) body(Reader<F16>{rows, frame});
  else if (packed && rows.kind == F64) body(Reader<F64>{rows, frame});
  else body(AnyReader{rows, frame});
}

// How much nearer, at least, a row is to one centre than to any other; certain only if above zero.
//
// `least` and `next` are float32 sums of squared differences, of which no term went through more
// than `depth` additions, and `squares` is the row's own. Their roots are within (depth + 3) 2^-25
// of their size. Rounding into the frame moved the row by 2^-24 |x| and the centre by 2^-24 |c|,
// where |c| is at most |x| and the distance. Twice those also covers the rounding here, and in the
// deciding distance.
__device__ inline float certain_margin(float least, float next, float squares, int depth) {
  const float rel_error = (depth + 16) * 0x1p-24f, length = sqrtf(squares), upper = sqrtf(least);
  if (!(length < MAX_NORM && upper < MAX_NORM)) return -INF;
  const float lower = fminf(sqrtf(next), MAX_NORM);
  return lower * (1 - rel_error) - upper * (1 + rel_error) -
         2 * (0x1p-22f * length + UNDERFLOW_ERROR);
}

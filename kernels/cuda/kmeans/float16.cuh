// Rows and centres in float16, and what that rounding can hide.
//
// In the frame, the nearest centre has the least t = h - x.c, where h = |c|^2 / 2. With X and C
// the rounded vectors, the tensor cores compute
//
//     score = bias - error * weight - X.C.
//
// x.c - X.C = (x - X).C + x.(c - C). A centre's weight is at least |C| and |c - C| / F16_REL_ERROR,
// so that is within (|x - X| + F16_REL_ERROR |x|) * weight. Each addition may truncate 2^-23 of the
// largest term or partial sum, and there are at most 1.5 for each column, so the sum is within
// `sum_rel_error` of |bias| + error * weight + |X| |C|. The row's error, and the centre's bias and
// slack, are widened to hold these, and so
//
//     score <= t <= score + 2 * error * weight + slack.

// About what rounding to float16 loses. The bound holds for any value, so this sets only the speed.
constexpr float F16_REL_ERROR = 0x1p-12f;

__device__ inline float sum_rel_error(long long width) { return width * 0x1p-22f; }

// `HalfRows.view`.
struct HalfRows {
  uint4* values;  // (n, width) halves.
  float2* sizes;  // The error, and |x|^2 / 2 to within `sum_rel_error`.
  long long width;
};

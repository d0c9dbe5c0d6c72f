// Rows and centres in float16, and what that rounding can hide.
//
// In the frame, the nearest centre has the least t = h - x.c, where h = |c|^2 / 2. With X and C
// the rounded vectors, the tensor cores compute
//
//     score = bias - error * weight - X.C.
//
// x.c - X.C = (x - X).C + x.(c - C). A centre's weight is at least |C| and |c - C| / HALF_SHARE, so
// that is within (|x - X| + HALF_SHARE |x|) * weight. Each addition may cut off 2^-23 of the
// largest term or partial sum, and there are at most 1.5 for each column, so the sum is within
// `cut_share` of |bias| + error * weight + |X| |C|. The row's error, and the centre's bias and
// slack, are widened to hold these, and so
//
//     score <= t <= score + 2 * error * weight + slack.

constexpr float HALF_SHARE = 0x1p-12f;  // About what rounding takes. Any value would be right.

__device__ inline float cut_share(long long width) { return width * 0x1p-22f; }

// `HalfRows.view`.
struct HalfRows {
  uint4* values;  // (n, width) halves.
  float2* sizes;  // The error, and |x|^2 / 2 to within `cut_share`.
  long long width;
};

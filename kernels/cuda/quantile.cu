// A weighted quantile by radix selection (Alabi and others, "Fast k-selection algorithms for
// graphics processing units", 2012). The bits of a float64 that is not negative rise with it. Each
// round adds up the weight under every value of their next digit, and then keeps one value.
#include "hardware.cuh"

constexpr int THREADS = 256, DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS, EACH = BINS / THREADS;

// A weight is two whole numbers of `bits` bits, so that the order of the atomics cannot show.
struct Selection {
  double quantile;  // The digits chosen so far, and then zeros.
  double allowed;   // The weight that may yet lie above it among the values that have those digits.
  u64 bins[2][BINS];
};

// Add the weights to the bins of the digit that starts at bit `shift`.
extern "C" __global__ void __launch_bounds__(THREADS)
histogram(const double* values, const double* weights, const double* heaviest, i64 n, i64 bits,
          i64 shift, Selection* selection) {
  __shared__ unsigned halves[2 * BINS][2];
  for (int at = threadIdx.x; at < 2 * BINS; at += THREADS) halves[at][0] = halves[at][1] = 0;
  __syncthreads();
  const u64 chosen = (u64)__double_as_longlong(selection->quantile) >> shift;
  const int exponent = weights ? bits - 1 - ilogb(*heaviest) : 0;
  for (i64 i = grid_thread(); i < n; i += grid_threads()) {
    const u64 digits = (u64)__double_as_longlong(values[i]) >> shift;
    if ((digits ^ chosen) >= BINS) continue;
    const double weight = weights ? ldexp(weights[i], exponent) : 1;
    const u64 whole = weight;
    add_shared(halves[digits % BINS], whole);
    if (weights) add_shared(halves[BINS + digits % BINS], ldexp(weight - whole, bits));
  }
  __syncthreads();
  for (int at = threadIdx.x; at < 2 * BINS; at += THREADS)
    if (const u64 sum = (u64)halves[at][1] << 32 | halves[at][0])
      atomicAdd(&selection->bins[at / BINS][at % BINS], sum);
}

// Keep the least digit that has weight, and no more than is allowed above it. Empty the bins. The
// first round has a `share`, which sets what is allowed. It runs as one block.
extern "C" __global__ void __launch_bounds__(THREADS)
choose(i64 bits, i64 shift, i64 is_first, double share, Selection* selection) {
  __shared__ double totals[THREADS];
  __shared__ int least;
  const int first = EACH * threadIdx.x;
  double weights[EACH], own = 0;
#pragma unroll
  for (int at = 0; at < EACH; ++at) {
    u64 &whole = selection->bins[0][first + at], &fraction = selection->bins[1][first + at];
    own += weights[at] = whole + ldexp((double)fraction, -bits);
    whole = fraction = 0;
  }
  totals[threadIdx.x] = own;
  if (threadIdx.x == 0) least = BINS;
  __syncthreads();

  double above = 0, total = 0;
  for (int other = THREADS - 1; other >= 0; --other) {
    above = other == (int)threadIdx.x ? total : above;
    total += totals[other];
  }
  const double allowed = is_first ? share * total : selection->allowed;
  double left = 0;
  int digit = BINS;
#pragma unroll
  for (int at = EACH - 1; at >= 0; --at) {
    if (weights[at] > 0 && above <= allowed) digit = first + at, left = allowed - above;
    above += weights[at];
  }
  atomicMin(&least, digit);
  __syncthreads();
  if (digit != least || digit == BINS) return;
  selection->allowed = left;
  selection->quantile =
      __longlong_as_double(__double_as_longlong(selection->quantile) | (i64)digit << shift);
}

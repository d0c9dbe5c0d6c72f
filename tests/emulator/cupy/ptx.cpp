// PTX instructions, each under its own name with underscores for dots.
//
// `slots` holds the bits of the operands in the order in which the instruction lists them. The
// fragment layouts are those of the PTX ISA manual, in which g = lane / 4 and t = lane % 4.
#include <cmath>
#include <cstring>

#include "machine.h"

namespace {
template <class To, class From> To cast(From x) { return __builtin_bit_cast(To, x); }
float single(u64 bits) { return cast<float>((unsigned)bits); }
float half(u64 bits) { return cast<_Float16>((unsigned short)bits); }
u64 to_half(u64 bits) { return cast<unsigned short>((_Float16)single(bits)); }

void require_all(u64** lanes) {
  for (int lane = 0; lane < 32; ++lane)
    if (!lanes[lane]) emu_fail("an aligned instruction needs all 32 lanes");
}

// D = A B + C for a 16 x K by K x 8 product. Tensor cores align the terms to the largest and cut
// them off, then cut off the sum; this keeps 24 bits of the largest, as the least exact cards do.
template <int K> void accumulate(u64** lanes, const float (&a)[16][K], const float (&b)[K][8], int c_at) {
  typedef float Floats __attribute__((vector_size(32)));
  typedef int Ints __attribute__((vector_size(32)));
  Floats columns[K];
  memcpy(columns, b, sizeof columns);
  for (int row = 0; row < 16; ++row) {
    u64** group = lanes + row % 8 * 4;
    Floats terms[K + 1];
    for (int j = 0; j < 8; ++j) terms[K][j] = single(group[j / 2][c_at + row / 8 * 2 + j % 2]);
    for (int i = 0; i < K; ++i) terms[i] = a[row][i] * columns[i];
    Ints top = Ints{} + (24 << 23), sum = {};
    Floats plain = {};
    for (const Floats& term : terms) {
      Ints exponent = (Ints)term & 0x7F800000;
      top = exponent > top ? exponent : top, plain += term;
    }
    Floats quantum = (Floats)(top - (23 << 23)), inverse = 1 / quantum;
    for (const Floats& term : terms) sum += __builtin_convertvector(term * inverse, Ints);
    for (int j = 0; j < 8; ++j) {
      float cut = cast<double>(cast<u64>((double)sum[j]) & ~0x1FFFFFFFull);
      group[j / 2][row / 8 * 2 + j % 2] = cast<unsigned>(std::isfinite(plain[j]) ? cut * quantum[j] : plain[j]);
    }
  }
}

// A register holds two neighbours along k. A's registers alternate between rows g and g + 8, and
// then move along k; B's move along k in column g.
template <int K> void mma(u64** lanes) {
  require_all(lanes);
  constexpr int STEPS = K / 8;
  float a[16][K], b[K][8];
  for (int lane = 0; lane < 32; ++lane)
    for (int step = 0; step < STEPS; ++step)
      for (int i = 0; i < 2; ++i) {
        int g = lane / 4, k = (step * 4 + lane % 4) * 2 + i, shift = 16 * i;
        a[g][k] = half(lanes[lane][4 + 2 * step] >> shift);
        a[g + 8][k] = half(lanes[lane][5 + 2 * step] >> shift);
        b[k][g] = half(lanes[lane][4 + 2 * STEPS + step] >> shift);
      }
  accumulate(lanes, a, b, 4 + 3 * STEPS);
}
}  // namespace

extern "C" {
void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(u64* slots) { meet(~0u, slots, mma<16>); }
void mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(u64* slots) { meet(~0u, slots, mma<8>); }

void cp_async_cg_shared_global(u64* slots) { copy_later(slots[0], (const void*)slots[1], slots[2]); }
void cp_async_commit_group(u64*) { commit_copies(); }
void cp_async_wait_group(u64* slots) { finish_copies(slots[0]); }

void cvt_f64_f32(u64* slots) { slots[0] = cast<u64>((double)single(slots[1])); }
void cvt_f32_f16(u64* slots) { slots[0] = cast<unsigned>(half(slots[1])); }
void cvt_rn_f16_f32(u64* slots) { slots[0] = to_half(slots[1]); }
}

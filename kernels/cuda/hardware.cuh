// Types, and the instructions that have no intrinsic in a header that NVRTC can read.
//
// Each `asm` statement holds one instruction. In a fragment, g = lane / 4 and t = lane % 4.

typedef long long i64;
typedef unsigned long long u64;

constexpr unsigned WARP = 0xffffffffu;
#define INF __int_as_float(0x7f800000)
#define INF64 __longlong_as_double(0x7ff0000000000000ll)

__device__ inline i64 grid_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline i64 grid_threads() { return (i64)gridDim.x * blockDim.x; }

// Exact. CuPy compiles with -ftz=true, under which a plain cast makes a subnormal zero.
__device__ inline double widen(float x) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
}

__device__ inline float from_half(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ inline unsigned short to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

// Start copying 16 aligned bytes to shared memory. They are there after `await_copies`, for this
// thread, and after a barrier that follows it, for the others.
__device__ inline void copy_async(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
#else
  *(uint4*)to = *(const uint4*)from;
#endif
}

// Close a group of this thread's copies.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Wait for all but the last LEFT groups.
template <int LEFT> __device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
#endif
}

// c += a b for 16 x 16 halves by 16 x 8. Products are exact, and sums are truncated.
//   a: the pairs at (g, 2t), (g + 8, 2t), (g, 2t + 8), (g + 8, 2t + 8)
//   b0, b1: the pairs at (2t, g) and (2t + 8, g)
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
__device__ inline void multiply_halves(float (&c)[4], const unsigned (&a)[4], unsigned b0,
                                       unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int h = 0; h < 2; ++h)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[2 * h]), "r"(a[2 * h + 1]), "r"(h ? b1 : b0));
#endif
}

// The sum over a warp, in a fixed order, in every lane.
template <class T> __device__ inline T warp_sum(T x) {
#pragma unroll
  for (int flip = 16; flip; flip >>= 1) x += __shfl_xor_sync(WARP, x, flip);
  return x;
}

// Shared memory has no 64-bit addition of its own, so this carries between two of 32 bits.
__device__ inline void add_shared(unsigned* halves, u64 x) {
  const unsigned low = x, carry = low && atomicAdd(halves, low) > ~low;
  if (const unsigned high = (x >> 32) + carry) atomicAdd(halves + 1, high);
}

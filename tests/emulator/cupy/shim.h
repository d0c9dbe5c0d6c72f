// What CUDA C++ takes for granted, for g++. It includes nothing, as under NVRTC.

typedef unsigned long size_t;
struct uint3 { unsigned x, y, z; };

extern "C" {
// Constant for as long as a thread lives, since each thread is a fibre with its own registers.
__attribute__((const)) uint3 emu_index(int which);
__attribute__((const)) char* emu_shared(const void* declaration, size_t size, size_t alignment);
__attribute__((const)) char* emu_dynamic_shared();
size_t emu_shared_address(const void* pointer);
int emu_barrier(int vote);
void emu_sync_warp(unsigned mask);
unsigned long long emu_shuffle(unsigned mask, unsigned long long value, int source);
unsigned emu_ballot(unsigned mask, int vote);
unsigned emu_match(unsigned mask, unsigned long long value);
void emu_atomic(const void* address, size_t size);
float emu_directed(char operation, double a, double b, int up);
[[noreturn]] void emu_fail(const char* why);
}

#define threadIdx emu_index(0)
#define blockIdx emu_index(1)
#define blockDim emu_index(2)
#define gridDim emu_index(3)
#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
constexpr int warpSize = 32;

#define VECTORS(T, name)                                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(unsigned, uint)

namespace emu {
typedef unsigned long long u64;
template <class To, class From> inline To cast(From x) { return __builtin_bit_cast(To, x); }
template <class T> inline u64 bits(T x) {
  if constexpr (sizeof(T) == 8) return cast<u64>(x);
  else if constexpr (sizeof(T) == 4) return cast<unsigned>(x);
  else return (unsigned short)x;
}
template <class T> inline T from_bits(u64 x) {
  if constexpr (sizeof(T) == 8) return cast<T>(x);
  else if constexpr (sizeof(T) == 4) return cast<T>((unsigned)x);
  else return (T)x;
}
template <class T> inline void set(T& x, u64 value) { x = from_bits<T>(value); }
template <class T> inline T& shared() {
  static const char declaration = 0;
  return *(T*)emu_shared(&declaration, sizeof(T), alignof(T));
}
// Hides a product from the compiler, which otherwise fuses it with a sum as nvcc does.
template <class T> inline T rounded(T x) {
#ifdef __x86_64__
  asm("" : "+x"(x));
#else
  asm("" : "+m"(x));
#endif
  return x;
}
inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) & 31; }
template <class T> struct Same { typedef T type; };

// A parameter's type for the launcher: whether it is a pointer, its kind as in NumPy, its size.
template <class T> struct Type { static constexpr int kind = 'V', size = sizeof(T), pointer = 0; };
#define NUMBER(T, letter) \
  template <> struct Type<T> { static constexpr int kind = letter, size = sizeof(T), pointer = 0; };
NUMBER(float, 'f') NUMBER(double, 'f') NUMBER(bool, 'b') NUMBER(int, 'i') NUMBER(unsigned, 'i')
NUMBER(long long, 'i') NUMBER(unsigned long long, 'i') NUMBER(long, 'i') NUMBER(unsigned long, 'i')
template <> struct Type<void> { static constexpr int kind = 'V', size = 0; };
template <class T> struct Type<const T> : Type<T> {};
template <class T> struct Type<T*> : Type<T> { static constexpr int pointer = 1; };

template <class... A> UNCHECKED void describe(void (*)(A...), int* out) {
  *out++ = sizeof...(A);
  ((*out++ = Type<A>::pointer, *out++ = Type<A>::kind, *out++ = Type<A>::size), ...);
}
template <int... I> struct Places {};
template <class... A, int... I> UNCHECKED void call(void (*kernel)(A...), void** at, Places<I...>) {
  kernel(*(A*)at[I]...);
}
template <class... A> UNCHECKED void call(void (*kernel)(A...), void** at) {
  call(kernel, at, Places<__integer_pack(sizeof...(A))...>());
}
constexpr int first(int threads = 1024, int = 0) { return threads; }
}  // namespace emu

#define EXPORT(name, ...)                                                         \
  extern "C" UNCHECKED void run_##name(void** at) { emu::call(name, at); }        \
  extern "C" UNCHECKED int describe_##name(int* out) {                            \
    return emu::describe(name, out), emu::first(__VA_ARGS__);                     \
  }

inline void __syncthreads() { emu_barrier(0); }
inline int __syncthreads_count(int vote) { return emu_barrier(vote != 0); }
inline int __syncthreads_or(int vote) { return emu_barrier(vote != 0) != 0; }
inline void __syncwarp(unsigned mask = ~0u) { emu_sync_warp(mask); }
inline void __threadfence() {}
inline void __trap() { emu_fail("trap"); }
inline size_t __cvta_generic_to_shared(const void* pointer) { return emu_shared_address(pointer); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emu_ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return emu_ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return emu_ballot(mask, !vote) == 0; }
template <class T> unsigned __match_any_sync(unsigned mask, T x) { return emu_match(mask, emu::bits(x)); }
template <class T> T __shfl_sync(unsigned mask, T x, int source, int width = 32) {
  return emu::from_bits<T>(emu_shuffle(mask, emu::bits(x), (emu::lane() & -width) | (source & (width - 1))));
}
template <class T> T __shfl_xor_sync(unsigned mask, T x, int flip, int width = 32) {
  int lane = emu::lane(), source = lane ^ flip;
  return __shfl_sync(mask, x, source < (lane & -width) + width ? source : lane);
}
template <class T> T __shfl_down_sync(unsigned mask, T x, unsigned step, int width = 32) {
  int lane = emu::lane();
  return __shfl_sync(mask, x, (lane & (width - 1)) + (int)step < width ? lane + step : lane);
}
template <class T> T __shfl_up_sync(unsigned mask, T x, unsigned step, int width = 32) {
  int lane = emu::lane();
  return __shfl_sync(mask, x, (lane & (width - 1)) >= (int)step ? lane - step : lane);
}

#define ATOMIC(name, result)                                                              \
  template <class T> __attribute__((noinline)) UNCHECKED T name(T* at, typename emu::Same<T>::type x) { \
    emu_atomic(at, sizeof(T));                                                            \
    T old = *at;                                                                          \
    *at = result;                                                                         \
    return old;                                                                           \
  }
ATOMIC(atomicAdd, old + x) ATOMIC(atomicSub, old - x) ATOMIC(atomicExch, x) ATOMIC(atomicOr, old | x)
ATOMIC(atomicMin, x < old ? x : old) ATOMIC(atomicMax, x > old ? x : old) ATOMIC(atomicAnd, old & x)
template <class T> __attribute__((noinline)) UNCHECKED T atomicCAS(T* at, T expected, T x) {
  emu_atomic(at, sizeof(T));
  T old = *at;
  if (old == expected) *at = x;
  return old;
}
template <class T> inline T __ldg(const T* at) { return *at; }
template <class T> inline T __ldcg(const T* at) { return *at; }

#define UNARY(name)                                              \
  inline double name(double x) { return __builtin_##name(x); }   \
  inline float name(float x) { return __builtin_##name##f(x); }  \
  inline float name##f(float x) { return __builtin_##name##f(x); }
UNARY(sqrt) UNARY(fabs) UNARY(rint) UNARY(floor) UNARY(ceil) UNARY(exp) UNARY(exp2) UNARY(log)
UNARY(log2) UNARY(log1p)
#define EXTREMES(T, low, high)                                          \
  inline T low(T a, T b) { return b < a || a != a ? b : a; }            \
  inline T high(T a, T b) { return b > a || a != a ? b : a; }
EXTREMES(float, fminf, fmaxf) EXTREMES(double, fmin, fmax) EXTREMES(float, fmin, fmax)
EXTREMES(float, min, max) EXTREMES(double, min, max) EXTREMES(int, min, max)
EXTREMES(unsigned, min, max) EXTREMES(long long, min, max) EXTREMES(unsigned long long, min, max)
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __expf(float x) { return __builtin_expf(x); }
inline float __logf(float x) { return __builtin_logf(x); }
inline double ldexp(double x, int n) { return __builtin_ldexp(x, n); }
inline int ilogb(double x) { return __builtin_ilogb(x); }
inline int abs(int x) { return __builtin_abs(x); }
template <class T> inline bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> inline bool isnan(T x) { return __builtin_isnan(x); }
template <class T> inline bool isinf(T x) { return __builtin_isinf(x); }

inline double __dadd_rn(double a, double b) { return emu::rounded(a) + emu::rounded(b); }
inline double __dsub_rn(double a, double b) { return emu::rounded(a) - emu::rounded(b); }
inline double __dmul_rn(double a, double b) { return emu::rounded(a * b); }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __dsqrt_rn(double x) { return __builtin_sqrt(x); }
inline float __fadd_rn(float a, float b) { return emu::rounded(a) + emu::rounded(b); }
inline float __fmul_rn(float a, float b) { return emu::rounded(a * b); }
#define DIRECTED(suffix, up)                                                                   \
  inline float __fadd_##suffix(float a, float b) { return emu_directed('+', a, b, up); }       \
  inline float __fsub_##suffix(float a, float b) { return emu_directed('+', a, -b, up); }      \
  inline float __fmul_##suffix(float a, float b) { return emu_directed('*', a, b, up); }       \
  inline float __fsqrt_##suffix(float x) { return emu_directed('r', x, 0, up); }               \
  inline float __double2float_##suffix(double x) { return emu_directed('+', x, 0, up); }
DIRECTED(ru, 1) DIRECTED(rd, 0)
inline float __double2float_rn(double x) { return (float)x; }
inline long long __double2ll_rn(double x) { return (long long)__builtin_rint(x); }
inline long long __float2ll_rn(float x) { return (long long)__builtin_rintf(x); }
inline int __float2int_rn(float x) { return (int)__builtin_rintf(x); }
inline int __float_as_int(float x) { return emu::cast<int>(x); }
inline unsigned __float_as_uint(float x) { return emu::cast<unsigned>(x); }
inline float __int_as_float(int x) { return emu::cast<float>(x); }
inline float __uint_as_float(unsigned x) { return emu::cast<float>(x); }
inline long long __double_as_longlong(double x) { return emu::cast<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::cast<double>(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

// Runs a grid on one CPU thread: blocks one after another, and a block's threads as fibres.
//
// Kernels are compiled with -fsanitize=thread but linked with this file, whose hooks therefore see
// every load and store. They refuse what lies outside the arrays given, and races on shared memory.
#include "machine.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

struct uint3 { unsigned x, y, z; };

namespace {
constexpr size_t MOST_THREADS = 1024, STACK = 64 * 1024 + 64, SHARED = 512 * 1024, GAP = 256;
constexpr int POISON = 0xFF;  // NaN in every float type.

struct Copy { u64 address; const void* from; size_t size, group; };
struct Thread {
  enum { READY, AT_BARRIER, IN_WARP, DONE } state;
  void* resume[5];
  bool started;
  uint3 index;
  unsigned mask;
  u64* slots;
  void (*act)(u64**);
  std::vector<Copy> copies;
  size_t groups;
};
struct Range { size_t start, stop; };
struct Stamp { u64 time : 48, thread : 16; };
struct Declaration { const void* name; size_t start, size; };

Thread threads[MOST_THREADS], *self;
char* stacks = (char*)mmap(0, MOST_THREADS * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
void* scheduler[5];
uint3 block_index, block_size, grid_size;
void (*kernel)(void**);
void** arguments;
int count, votes, tally;
char failure[512];

const Range* ranges;
size_t range_count;
Range recent[2];

alignas(1024) char shared[SHARED];
bool declared[SHARED];
size_t shared_end;
std::vector<Declaration> declarations;
Stamp writes[SHARED / 4], reads[SHARED / 4];
u64 now = 1, block_time, warp_time[MOST_THREADS / 32], launches;

__attribute__((noinline)) void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) void pass(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}
void wait() { pass(self->resume, scheduler); }

void live() {
  for (;;) {
    kernel(arguments);
    self->state = Thread::DONE;
    wait();
  }
}

__attribute__((noinline)) void start(Thread& thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + (&thread - threads) * STACK, 0, STACK};
  makecontext(&context, live, 0);
  thread.started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

bool unordered(Stamp other, unsigned thread) {
  if (other.time < block_time || other.thread == thread) return false;
  return other.thread / 32 != thread / 32 || other.time >= warp_time[thread / 32];
}

void touch_shared(size_t at, size_t size, bool write, unsigned thread) {
  if (at + size > SHARED || !declared[at] || !declared[at + size - 1]) emu_fail("out of bounds in shared memory");
  for (size_t word = at / 4; word < (at + size) / 4 && size >= 4; ++word) {
    if (unordered(writes[word], thread) || (write && unordered(reads[word], thread)))
      emu_fail("race on shared memory");
    // Of several readers, keep one that a later write by this thread would race with.
    if (write) writes[word] = {now, thread};
    else if (!unordered(reads[word], thread)) reads[word] = {now, thread};
  }
}

__attribute__((noinline)) void find_range(size_t at, size_t size) {
  for (size_t i = 0; i < range_count; ++i)
    if (at >= ranges[i].start && at + size <= ranges[i].stop) {
      recent[1] = recent[0], recent[0] = ranges[i];
      return;
    }
  Dl_info constant;
  if (!dladdr((void*)at, &constant)) emu_fail("out of bounds in global memory");
}

inline void touch(const void* pointer, size_t size, bool write) {
  size_t at = (size_t)pointer;
  if (at - (size_t)stacks < MOST_THREADS * STACK) return;
  if (at - (size_t)shared < SHARED) return touch_shared(at - (size_t)shared, size, write, self - threads);
  for (const Range& range : recent)
    if (at >= range.start && at + size <= range.stop) return;
  find_range(at, size);
}

size_t declare(size_t size, size_t alignment) {
  // No better aligned than it asked to be, so that a kernel cannot count on luck.
  size_t at = (shared_end + 2 * GAP - 1) / GAP * GAP + alignment % GAP;
  shared_end = at + size;
  memset(declared + at, true, size), memset(shared + at, POISON, size);
  return at;
}

// Let the lanes that wait with `waiting` go on, if all that it names have come or left.
void release(Thread& waiting) {
  size_t warp = (&waiting - threads) / 32;
  Thread* lanes = threads + warp * 32;
  u64* slots[32] = {};
  for (int lane = 0; lane < 32 && warp * 32 + lane < (size_t)count; ++lane) {
    if (!(waiting.mask >> lane & 1) || lanes[lane].state == Thread::DONE) continue;
    if (lanes[lane].state != Thread::IN_WARP || lanes[lane].mask != waiting.mask || lanes[lane].act != waiting.act) return;
    slots[lane] = lanes[lane].slots;
  }
  self = &waiting;
  waiting.act(slots);
  for (int lane = 0; lane < 32; ++lane)
    if (slots[lane]) lanes[lane].state = Thread::READY;
}

// Run a warp until each of its lanes is at the block's barrier or has left.
void run_warp(int first, int lanes, bool backwards) {
  for (bool ran = true; ran;) {
    ran = false;
    for (int i = 0; i < lanes; ++i) {
      self = threads + first + (backwards ? lanes - 1 - i : i);
      if (self->state != Thread::READY) continue;
      self->started ? pass(scheduler, self->resume) : start(*self);
      if (*failure) return;
      ran = true;
    }
    for (int i = 0; i < lanes; ++i) {
      if (threads[first + i].state != Thread::IN_WARP) continue;
      if (!ran) emu_fail("a warp waits for lanes that never come");
      release(threads[first + i]);
    }
  }
}

void run_block(bool backwards) {
  for (const Declaration& each : declarations) memset(shared + each.start, POISON, each.size);
  for (int i = 0; i < count; ++i) threads[i].state = Thread::READY, threads[i].copies.clear();
  int warps = (count + 31) / 32;
  for (bool waiting = true; waiting;) {
    block_time = ++now, tally = votes, votes = 0, waiting = false;
    for (int i = 0; i < warps && !*failure; ++i) {
      int first = 32 * (backwards ? warps - 1 - i : i);
      run_warp(first, count - first < 32 ? count - first : 32, backwards);
    }
    for (int i = 0; i < count && !*failure; ++i)
      if (threads[i].state == Thread::AT_BARRIER) threads[i].state = Thread::READY, waiting = true;
  }
}

void* abandon[5];
__attribute__((noinline)) void run_grid() {
  if (__builtin_setjmp(abandon)) return;
  // Launches alternate their order, so that nothing can depend on it.
  bool backwards = ++launches & 1;
  size_t blocks = (size_t)grid_size.x * grid_size.y * grid_size.z;
  for (size_t i = 0; i < blocks; ++i) {
    size_t b = backwards ? blocks - 1 - i : i;
    block_index = {unsigned(b % grid_size.x), unsigned(b / grid_size.x % grid_size.y), unsigned(b / grid_size.x / grid_size.y)};
    run_block(backwards);
  }
}
}  // namespace

void meet(unsigned mask, u64* slots, void (*act)(u64**)) {
  if (!(mask >> (self - threads) % 32 & 1)) emu_fail("a lane is missing from its own mask");
  self->state = Thread::IN_WARP, self->mask = mask, self->slots = slots, self->act = act;
  wait();
}

static char* written_at(u64 address, size_t size) {
  if (address % size) emu_fail("misaligned address in shared memory");
  touch_shared(address, size, true, self - threads);
  return shared + address;
}

void copy_later(u64 address, const void* from, size_t size) {
  if ((size_t)from % size) emu_fail("misaligned address");
  touch(from, size, false);
  memset(written_at(address, size), POISON, size);
  self->copies.push_back({address, from, size, self->groups});
}

void commit_copies() { ++self->groups; }

void finish_copies(size_t groups_left) {
  auto copy = self->copies.begin();
  for (; copy != self->copies.end() && copy->group + groups_left < self->groups; ++copy)
    memcpy(written_at(copy->address, copy->size), copy->from, copy->size);
  self->copies.erase(self->copies.begin(), copy);
}

extern "C" {
// Returns null, or why the launch failed.
const char* emu_launch(void (*run)(void**), void** at, const unsigned* shape, size_t dynamic, const Range* arrays, size_t array_count) {
  kernel = run, arguments = at, ranges = arrays, range_count = array_count;
  grid_size = {shape[0], shape[1], shape[2]}, block_size = {shape[3], shape[4], shape[5]};
  count = block_size.x * block_size.y * block_size.z;
  for (unsigned i = 0; i < (unsigned)count; ++i)
    threads[i].index = {i % block_size.x, i / block_size.x % block_size.y, i / block_size.x / block_size.y};
  memset(declared, false, shared_end);
  recent[0] = recent[1] = {}, shared_end = 0, *failure = 0;
  declarations.assign(1, {nullptr, declare(dynamic, 16), dynamic});
  run_grid();
  if (!*failure) return nullptr;
  for (Thread& thread : threads) thread.started = false;
  return failure;
}

void emu_fail(const char* why) {
  snprintf(failure, sizeof failure, "%s, in thread %d of block (%u, %u, %u)", why, int(self - threads), block_index.x, block_index.y, block_index.z);
  jump(abandon);
  __builtin_unreachable();
}

uint3 emu_index(int which) { return which == 0 ? self->index : which == 1 ? block_index : which == 2 ? block_size : grid_size; }
char* emu_dynamic_shared() { return shared + declarations[0].start; }
char* emu_shared(const void* name, size_t size, size_t alignment) {
  for (const Declaration& each : declarations)
    if (each.name == name) return shared + each.start;
  declarations.push_back({name, declare(size, alignment), size});
  return shared + declarations.back().start;
}
size_t emu_shared_address(const void* pointer) {
  if ((size_t)pointer - (size_t)shared >= SHARED) emu_fail("not an address in shared memory");
  return (const char*)pointer - shared;
}

int emu_barrier(int vote) {
  votes += vote, self->state = Thread::AT_BARRIER;
  wait();
  return tally;
}
void emu_sync_warp(unsigned mask) {
  u64 none;
  meet(mask, &none, [](u64**) { warp_time[(self - threads) / 32] = ++now; });
}
u64 emu_shuffle(unsigned mask, u64 value, int source) {
  u64 slots[] = {value, (u64)source};
  meet(mask, slots, [](u64** lanes) {
    for (int i = 0; i < 32; ++i)
      if (lanes[i]) lanes[i][1] = lanes[lanes[i][1]] ? lanes[lanes[i][1]][0] : ~0ull;
  });
  return slots[1];
}
unsigned emu_ballot(unsigned mask, int vote) {
  u64 slot = vote != 0;
  meet(mask, &slot, [](u64** lanes) {
    u64 all = 0;
    for (int i = 0; i < 32; ++i) all |= (lanes[i] ? *lanes[i] : 0) << i;
    for (int i = 0; i < 32; ++i)
      if (lanes[i]) *lanes[i] = all;
  });
  return slot;
}
unsigned emu_match(unsigned mask, u64 value) {
  u64 slots[] = {value, 0};
  meet(mask, slots, [](u64** lanes) {
    for (int i = 0; i < 32; ++i)
      for (int j = 0; j < 32 && lanes[i]; ++j) lanes[i][1] |= u64(lanes[j] && lanes[j][0] == lanes[i][0]) << j;
  });
  return slots[1];
}

void emu_atomic(const void* pointer, size_t size) {
  size_t at = (size_t)pointer - (size_t)shared;
  if ((size_t)pointer % size) emu_fail("misaligned address");
  if (at >= SHARED) touch(pointer, size, true);
  else if (!declared[at]) emu_fail("out of bounds in shared memory");
  else if (unordered(writes[at / 4], self - threads)) emu_fail("race on shared memory");
}

// A float32 operation that rounds up or down, and flushes subnormal results as -ftz=true does.
float emu_directed(char operation, double a, double b, int up) {
  double near = operation == '+' ? a + b : operation == '*' ? a * b : std::sqrt(a);
  double rest = operation == '+' ? (a - (near - (near - a))) + (b - (near - a)) : 0;
  float result = near;
  double excess = result == near ? -rest : result - near;
  if (up ? excess < 0 : excess > 0) result = std::nextafter(result, up ? INFINITY : -INFINITY);
  return std::fpclassify(result) == FP_SUBNORMAL ? 0 : result;
}

#define HOOKS(size)                                                       \
  void __tsan_read##size(void* at) { touch(at, size, false); }            \
  void __tsan_write##size(void* at) { touch(at, size, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) { touch(at, size, false); }
void __tsan_write_range(void* at, size_t size) { touch(at, size, true); }
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1_abort() { emu_fail("misaligned address"); }
void __ubsan_handle_out_of_bounds_abort() { emu_fail("out of bounds in an array"); }
}

// What the instructions in ptx.cpp need of the machine in machine.cpp.
#include <cstddef>

typedef unsigned long long u64;

// Wait for the lanes in `mask`. The last to come calls `act` with every lane's `slots`, which are
// null for a lane that has left the kernel.
void meet(unsigned mask, u64* slots, void (*act)(u64** lanes));
// A copy to shared memory that is made as late as the program allows.
void copy_later(u64 address, const void* from, size_t size);
void commit_copies();
void finish_copies(size_t groups_left);
extern "C" [[noreturn]] void emu_fail(const char* why);

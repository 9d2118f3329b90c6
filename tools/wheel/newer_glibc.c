// What Debian 12's static libraries call, and glibc 2.28 lacks. `stat` and its kin are in that
// version's libc_nonshared.a.

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)

/// Zero means that there may be threads, which is always safe to assume.
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
  uint32_t value = 0;
  while (getentropy(&value, sizeof(value)) != 0) sleep(1);
  return value;
}

/// LLVM's timers ask for these statistics, and Plait starts none of them.
struct mallinfo2 {
  size_t fields[10];
};

struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){{0}}; }

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

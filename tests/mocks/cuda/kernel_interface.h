#pragma once

// The interface between the driver and a module that was compiled for the host. This header
// includes nothing, since every module includes it.

namespace mock {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

/// An image is this line, with its kind, architecture and length, and then a shared object. That is
/// in hexadecimal for PTX, which callers may take for text.
constexpr char image_header[] = "mock %5s %d %lld;";

struct Index {
  unsigned x;
};

/// Each module has one Machine, named `mock_machine`, which the driver fills.
struct Machine {
  Index thread, block, threads, blocks;
  void (*barrier)(int site);
  unsigned long long (*shuffle)(unsigned members, unsigned long long value, int mask);
};

/// Each kernel has one such record, named `mock_kernel_` and then the kernel's own name.
struct Kernel {
  void (*run)(const unsigned long long* arguments);
  /// The signature has `p` for each parameter that is a pointer, and `i` for any other.
  const char* signature;
  unsigned most_threads;
  char* shared_begin;
  char* shared_end;
};

}  // namespace mock

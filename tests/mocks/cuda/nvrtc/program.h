#pragma once

#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include <string>
#include <vector>

#include "mock.h"

namespace mock {

struct Program {
  std::string source;
  /// The compiler's options, apart from the architecture.
  std::vector<std::string> options = {};
  std::string standard = "c++17";
  int architecture = 75;
  bool wants_cubin = false;
  std::string log = {}, cubin = {}, ptx = {};
};

/// Returns a shared object with the program's kernels. Errors go to the program's log.
std::string compile_for_host(Program& program);

/// Compiles with the real NVRTC, and appends each kernel's use of registers and stack to the file.
void report_on_kernels(Program& program, const char* path);

}  // namespace mock

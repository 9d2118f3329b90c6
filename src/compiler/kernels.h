#pragma once

#include <vector>

#include "backends/backend.h"
#include "compiler/dump.h"

namespace plait {

struct CompiledKernel {
  Launch launch;
  LoadedKernel code;
};

/// One kernel for each request. Equal requests, such as those of repeated layers, share theirs. The
/// rest come from the disk cache, or are compiled on `threads` threads.
std::vector<CompiledKernel> compile_kernels(const std::vector<kernel::Request>& requests,
                                            const Backend& backend, int threads, const Dump& dump);

}  // namespace plait

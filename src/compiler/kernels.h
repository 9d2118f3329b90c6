#pragma once

#include <vector>

#include "backends/backend.h"
#include "inspect/dump.h"

namespace plait {

struct CompiledKernel {
  Launch launch;
  LoadedKernel code;
  /// `fallback` and `spans` mean what they do in a Step.
  std::string fallback = {};
  std::vector<Expr> spans = {};
  /// Where the KernelCache has the compiled form, if the kernel has one.
  std::string key = {};
};

/// Gives one kernel for each request. Equal requests, such as those of repeated layers, share
/// theirs. The rest come from the disk cache, or are compiled on `threads` threads. What a device
/// cannot run is compiled for the CPU.
std::vector<CompiledKernel> compile_kernels(const std::vector<kernel::Request>& requests,
                                            const Backend& backend, int threads, const Dump& dump);

}  // namespace plait

#include "backends/cpu/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/text.h"
#include "platform/cores.h"
#include "platform/shared_library.h"

namespace plait::cpu {
namespace {

/// On x86-64, glibc has had vector forms of all the functions that kernels call since 2.35.
bool has_vector_math_library() {
  static const bool has_library = [] {
    const std::optional<SharedLibrary> library = SharedLibrary::find({vector_math_library});
    return library && library->has("_ZGVbN4v_erfcf");
  }();
  return has_library;
}

}  // namespace

Target native_target(const std::string& triple, const std::string& processor,
                     const std::map<std::string, bool>& offered) {
  const auto has = [&](const std::string& name) {
    return offered.contains(name) && offered.at(name);
  };
  std::vector<std::string> features;
  features.reserve(offered.size());
  for (const auto& [name, is_on] : offered) features.push_back((is_on ? "+" : "-") + name);
  // LLVM applies them in order, so what is switched off must come last.
  std::ranges::sort(features);
  Target target{triple, processor, join(features, ",")};
  const bool is_arm = triple.starts_with("aarch64");
  if (is_arm) {
    // Here LLVM lists only a few features, and none that is absent. It would infer the rest from
    // the name, such as SVE, which a kernel or a hypervisor may not offer.
    target.tuned_for = std::exchange(target.processor, "generic");
  }

  if (has("avx")) target.vector_bytes = 32;
  if (has("avx512f")) target.vector_bytes = 64;
  if (has("avx512f") || is_arm) target.vector_registers = 32;
  if (has(target.vector_bytes == 64 ? "avx512vnni" : "avxvnni")) {
    target.dot_product_type = DType::UInt8;
  }
  if (has("dotprod")) target.dot_product_type = DType::Int8;
  target.has_matrix_product = has("dotprod") && has("i8mm");
  // Only AMD's processors, which SSE4a marks, start as many of these as of FMAs in a cycle.
  target.has_bfloat16_dot_product = has("avx512bf16") && has("sse4a");
  return target;
}

std::string to_string(const Target& target) {
  const auto& [triple, processor, features, bytes, registers, level1, level2, level3, library_bytes,
               dot_type, has_matrix_product, tuned_for, has_bfloat16] = target;
  return text("{} {} {} {} {} {} {} {} {} {} {} {} {}", triple, processor, features, bytes,
              registers, level1, level2, level3, library_bytes, dot_type, has_matrix_product,
              tuned_for, has_bfloat16);
}

Target host_target() {
  std::map<std::string, bool> offered;
  for (const auto& entry : llvm::sys::getHostCPUFeatures()) {
    offered.emplace(entry.first().str(), entry.second);
  }
  // LLVM does not list these among the host's features.
  if (has_neon_dot_product()) offered["dotprod"] = true;
  if (has_neon_matrix_product()) offered["i8mm"] = true;
  Target target =
      native_target(llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), offered);
  if (has_vector_math_library()) {
    target.library_vector_bytes = offered["avx2"] ? target.vector_bytes : 16;
  }
  target.level1_bytes = data_cache_bytes(1).value_or(target.level1_bytes);
  target.level2_bytes = data_cache_bytes(2).value_or(target.level2_bytes);
  target.level3_bytes = data_cache_bytes(3).value_or(target.level3_bytes);
  return target;
}

Target portable_target(const std::string& name, bool has_these_caches) {
  Target target{"x86_64-unknown-linux-gnu", name, ""};
  if (name == "aarch64") {
    target = {"aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32};
  } else {
    target.vector_bytes = name == "x86-64-v4" ? 64 : name == "x86-64-v3" ? 32 : 16;
    target.vector_registers = name == "x86-64-v4" ? 32 : 16;
    target.library_vector_bytes = target.vector_bytes;
  }
  if (has_these_caches) {
    const Target host = host_target();
    target.level1_bytes = host.level1_bytes;
    target.level2_bytes = host.level2_bytes;
    target.level3_bytes = host.level3_bytes;
  }
  return target;
}

}  // namespace plait::cpu

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/dtype.h"

namespace plait::cpu {

/// The machine that code is generated for. The schedules read only the numbers, and LLVM only the
/// names, so any schedule can be run on any host.
struct Target {
  int lanes(DType dtype) const { return vector_bytes / std::max(byte_width(dtype), 4); }
  std::string name() const { return tuned_for.empty() ? processor : tuned_for; }

  std::string triple;
  std::string processor;
  std::string features;
  int vector_bytes = 16;
  int vector_registers = 16;
  int64_t level1_bytes = int64_t{32} << 10;
  int64_t level2_bytes = int64_t{512} << 10;
  int64_t level3_bytes = int64_t{32} << 20;
  /// The widest vector that glibc's libmvec takes there, or 0 to call libm for each lane.
  int library_vector_bytes = 0;
  /// What the left operand of its best integer dot product is: pairs of int16, or else groups of
  /// four uint8 (VNNI) or int8 (NEON). The right one is signed.
  DType dot_product_type = DType::Int16;
  /// Whether it multiplies small matrices of int8, as NEON's i8mm does.
  bool has_matrix_product = false;
  /// A processor to schedule the instructions for, whose name implies no features.
  std::string tuned_for = {};
  /// Whether it multiplies pairs of bfloat16 faster than it would the float32 that they widen to.
  bool has_bfloat16_dot_product = false;
};

/// The text shows every member.
std::string to_string(const Target& target);

constexpr const char* vector_math_library = "libmvec.so.1";

/// Describes the processor of this LLVM name, with only the features that the system offers.
Target native_target(const std::string& triple, const std::string& processor,
                     const std::map<std::string, bool>& offered);

/// The only place that reads the host.
Target host_target();

/// "aarch64", or a level of x86-64. Unless it `has_these_caches`, it gets those of a modest CPU.
Target portable_target(const std::string& name, bool has_these_caches);

}  // namespace plait::cpu

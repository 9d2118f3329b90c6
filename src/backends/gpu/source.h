#pragma once

#include "backends/gpu/dialect.h"
#include "backends/gpu/kernel_stages.h"

namespace plait::gpu {

/// What a kernel is passed. The first three are addresses.
struct Parameter {
  enum class Kind : uint8_t { Buffer, Scratch, Status, EarlierChecks, Symbol, Repetition };

  bool is_address() const { return kind <= Kind::Status; }
  friend auto operator<=>(const Parameter&, const Parameter&) = default;

  Kind kind = Kind::Buffer;
  int64_t number = 0;
};

/// A stage, with what its source takes for granted.
struct StageForm {
  /// The usual form has buffers that start on whole vectors, and sizes that are not huge.
  StageForm(const Stage& stage, bool is_usual, bool yields);

  bool is_aligned;
  /// As in a Request.
  bool yields_to_failure;
  std::vector<bool> is_live;
  /// Which 64-bit integers are held in 32 bits.
  std::vector<bool> is_narrow;
  std::vector<Parameter> parameters;
};

/// The name of the kernel for stage `number`.
std::string stage_name(int number);

/// One kernel, without the dialect's prelude. It holds nothing that a user named.
std::string print_stage(const Stage& stage, const StageForm& form, int number,
                        const Dialect& dialect);

}  // namespace plait::gpu

#pragma once

#include "backends/gpu/gpu.h"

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
  /// Whether the stage does nothing once a check has failed.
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

// What can be proved about the 64-bit integers that a stage computes from positions and sizes.

/// Which instructions matter: those with effects, and what they are computed from.
std::vector<bool> find_live(const kernel::Kernel& code);

/// For each instruction, whether it is such an integer and fits 32 bits at these sizes. A GPU takes
/// several instructions for each step of 64-bit arithmetic.
std::vector<bool> find_narrow(const Stage& stage, const Sizes& symbols);

/// For each scalar integer and each pointer, a power of two that divides it, given the one that
/// divides the addresses of the buffers.
std::vector<int64_t> find_divisors(const kernel::Kernel& code, int64_t buffer_divisor);

// The kernel IR's operations on scalars, as C expressions. Where C's meaning is undefined or
// differs, as for signed overflow, they spell out the IR's.

/// A half float is its bits.
std::string type_name(DType dtype);

/// A name or a constant, with the type that C gives it.
struct Spelled {
  std::string as(DType wanted) const;

  std::string words;
  DType dtype = DType::Int64;
};

std::string spell_constant(const kernel::Instruction& constant, DType held_as);

/// `dtype` is the operands' type in the IR, or its 32-bit form if they and the result all fit that.
/// The expression may have to be converted to the result's type.
std::string spell_operation(const kernel::Instruction& instruction, DType dtype,
                            const std::vector<Spelled>& operands, const Dialect& dialect);

}  // namespace plait::gpu

#pragma once

#include <string>
#include <vector>

#include "backends/gpu/dialect.h"
#include "kernel/ir.h"

// The kernel IR's operations on scalars, as C expressions. Where C's meaning is undefined or
// differs, as for signed overflow, they spell out the IR's.

namespace plait::gpu {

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

#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"

// The kernel IR: structured loops over explicit SIMD vectors, with nothing left to optimise. Its
// operations mean what the hardware's do, so an integer division needs a safe divisor, and a shift
// a count in range.

namespace plait::kernel {

/// The operands of each opcode are in brackets.
enum class Opcode : uint8_t {
  Constant,
  /// The value of symbol number `immediate`.
  Symbol,
  /// A pointer to buffer number `immediate`, and one into this thread's scratch [byte offset].
  Buffer,
  Scratch,
  /// [pointer, offset] A pointer that many elements further on.
  PointerAdd,
  /// [pointer, pointer] The bytes from the first to the second.
  Distance,
  /// The range of tasks to run.
  FirstTask,
  EndTask,
  /// On a GPU, these give the thread's number in its block, the block's number, and how often the
  /// kernel has been launched before in this step.
  Thread,
  Block,
  Repetition,
  /// A pointer to the block's array number `immediate`.
  Shared,

  Add,
  Subtract,
  Multiply,
  Divide,
  Remainder,
  /// The multiplication and the addition are fused where the target has FMA.
  MultiplyAdd,
  /// [sums, left, right] Adds the products of two or four adjacent narrow lanes to each sum. If the
  /// sums are int16, the two products must add up to what that can hold. If they are float32,
  /// the lanes hold the bits of bfloat16, and subnormal numbers may count as zero.
  DotProduct,
  /// [sums, left, right] In each 16 bytes, adds the product of the 2 by 8 int8 on the left with the
  /// transpose of those on the right to 2 by 2 sums.
  MatrixProduct,
  /// [bytes, signs] Each byte, negated where its sign is negative, and 0 where that is 0.
  ApplySign,
  /// [table, positions] Looks bytes below 16 up in the table, which repeats every 16 lanes.
  Lookup,
  /// [bytes] Looks each byte up in the 256 that `name` holds.
  Table,
  Negate,
  Abs,
  Floor,
  Ceil,
  Trunc,
  Round,
  Sqrt,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  /// A comparison is false if an operand is NaN.
  Equal,
  Less,
  LessEqual,
  Select,
  /// A conversion keeps the value. From float to integer it saturates, unless `immediate` says that
  /// the value fits.
  Convert,
  Bitcast,
  /// The C library's function `name`, or a registered one, on each lane.
  Call,

  Broadcast,
  /// The vector 0, 1, 2, ...
  LaneNumbers,
  /// Consecutive lanes from number `immediate`.
  Lanes,
  /// [first, second] In runs of |`immediate`| lanes: the even runs of both in turn, or the odd ones
  /// if it is negative.
  Interleave,
  Any,

  /// [pointer, offset, stride, mask?] Offsets and strides count elements. A vector of offsets
  /// gathers. Lanes that are masked off touch no memory, and read as zero.
  Load,
  /// [pointer, offset, stride, value, mask?]
  Store,
  /// [pointer, byte offset] Fetches into the second-level cache. Any address will do.
  Prefetch,
  /// [failed, index] Reports index check number `immediate` if it failed in any lane.
  Check,
  /// On the CPU, does what Check does, and returns from the kernel if it failed.
  Require,
  /// On the CPU, returns from the kernel if its launch is being stopped.
  Poll,
  /// Waits for the other threads of the block, and for their stores to its arrays.
  Barrier,
  /// The value in the thread of the warp whose number differs by the bits of `immediate`.
  WarpShuffle,

  /// A mutable value, with [variable] and [variable, value] to read and write it.
  Variable,
  Read,
  Write,

  /// [begin, end, next] Its own value is the counter, and `next` is computed in the body.
  Loop,
  /// [condition] An `immediate` of 1 says that it seldom holds.
  If,
};

struct Type {
  DType dtype = DType::Int64;
  /// The number of SIMD lanes, which is a power of two. A scalar has 1.
  int lanes = 1;

  friend auto operator<=>(const Type&, const Type&) = default;
};

/// Instructions refer to each other by their position in Kernel::instructions.
struct Instruction {
  Opcode opcode = Opcode::Constant;
  Type type;
  std::vector<int> operands = {};
  /// A Constant keeps its integer here, or the bits of its value as a double.
  int64_t immediate = 0;
  std::string name = {};
  std::vector<int> body = {};

  friend auto operator<=>(const Instruction&, const Instruction&) = default;
};

struct Kernel {
  std::vector<Instruction> instructions;
  std::vector<int> body;
};

/// The text says everything about the kernel, and holds nothing that a user named.
std::string to_string(const Kernel& kernel);

}  // namespace plait::kernel

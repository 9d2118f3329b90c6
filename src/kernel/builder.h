#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <optional>

#include "base/scalar.h"
#include "kernel/ir.h"

namespace plait::kernel {

class Builder;

/// The result of an instruction.
struct Value {
  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  /// The value of a scalar integer or bool constant.
  std::optional<int64_t> constant() const;

  Builder* builder = nullptr;
  int id = -1;
};

using Values = std::vector<Value>;

/// The place of a SIMD vector in memory: lane n is element offset + n * stride. The offset may be a
/// vector instead.
struct Address {
  Value pointer;
  Value offset;
  std::optional<Value> stride = std::nullopt;
};

/// Writes a kernel, with CSE and loop-invariant code motion on the way: a pure instruction is made
/// once, in the outermost loop that has its operands. So a schedule can ask for a value where it
/// needs it, and pay only where it changes.
class Builder {
 public:
  Builder() : scopes_(1) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Kernel finish() &&;
  const Instruction& instruction(Value value) const { return kernel_.instructions[value.id]; }
  /// Counts the loops and branches that enclose `value`.
  int depth(Value value) const { return depths_[value.id]; }

  Value constant(Scalar value);
  Value integer(int64_t value) { return constant(Scalar::from_integer(value, DType::Int64)); }
  Value boolean(bool value) { return constant(Scalar::from_integer(value ? 1 : 0, DType::Bool)); }
  Value splat(double value, Type type);
  Value pure(Opcode opcode, Type type, const Values& operands = {}, int64_t immediate = 0,
             std::string name = {});

  /// Loads from a buffer that the kernel does not write, so the load may move out of loops.
  Value load(Type type, const Address& address, std::optional<Value> mask = std::nullopt);
  /// Loads from memory that the kernel has written.
  Value reload(Type type, const Address& address, std::optional<Value> mask = std::nullopt);
  void store(const Address& address, Value value, std::optional<Value> mask = std::nullopt);
  void prefetch(Value pointer, Value byte_offset);
  void check(int number, Value failed, Value index);
  /// A loop whose lookup has failed might never end, so from now on a failed check ends the kernel.
  void stop_at_failed_checks() { check_opcode_ = Opcode::Require; }
  void poll() { append({Opcode::Poll, {}}); }
  void barrier() { append({Opcode::Barrier, {}}); }
  Value warp_shuffle(Value value, int bits) {
    return append({Opcode::WarpShuffle, value.type(), {value.id}, bits});
  }

  Value variable(Value initial);
  Value read(Value variable);
  void write(Value variable, Value value);

  /// `body` gets the counter and returns its next value.
  void loop_while_below(Value begin, Value end, const std::function<Value(Value)>& body);
  void loop(Value begin, Value end, int64_t step, const std::function<void(Value)>& body);
  void loop(Value end, const std::function<void(Value)>& body) { loop(integer(0), end, 1, body); }
  void when(Value condition, const std::function<void()>& body) { branch(condition, false, body); }
  /// Branches as `when` does, but the code around it gives up no registers for the sake of `body`.
  void rarely(Value condition, const std::function<void()>& body) { branch(condition, true, body); }

 private:
  struct Scope {
    std::vector<int> body;
    std::map<Instruction, int> known;
    /// Memory accesses may not move out past this depth, where a condition guards them.
    int guarded_depth = 0;
  };

  int current_depth() const { return static_cast<int>(scopes_.size()) - 1; }
  Value create(Instruction instruction, int depth);
  Value append(Instruction instruction);
  Value hoist(Instruction instruction, int least_depth);
  Address split_by_depth(const Address& address, DType dtype);
  Instruction access(Opcode opcode, Type type, const Address& whole, const Values& rest,
                     std::optional<Value> mask);
  void close_scope(Value owner);
  void branch(Value condition, bool is_rare, const std::function<void()>& body);

  Kernel kernel_;
  std::vector<int> depths_;
  std::vector<Scope> scopes_;
  Opcode check_opcode_ = Opcode::Check;
};

/// A scalar operand of the next functions is repeated to match a vector one.
Value binary(Opcode opcode, Value left, Value right);
Value select(Value condition, Value chosen, Value otherwise);
Value multiply_add(Value left, Value right, Value addend);
/// `left` has one lane's share of narrow integers, and `right` has those of all lanes.
Value dot_product(Value left, Value right, Value sums);
Value call(const std::string& function, Values arguments);

Value unary(Opcode opcode, Value value);
Value convert(Value value, DType dtype);
/// Converts a value that is known to be in the range of `dtype`.
Value convert_in_range(Value value, DType dtype);
/// The number of lanes changes if their width does.
Value bitcast(Value value, DType dtype);
Value broadcast(Value value, int lanes);
Value any(Value mask);
/// A scalar is the same in every lane.
Value lane_of(Value value, int lane);
/// Transposes as many vectors as each has lanes.
Values transpose(Values square);
/// Takes as many vectors as each has lanes. Lane n of the result is the sum of the lanes of vector
/// n.
Value sum_each(Values square);
/// Combines the lanes in pairs, down to a scalar.
Value fold_lanes(Value value, const std::function<Value(Value, Value)>& combine);

/// Makes a number with the element type of `model`.
Value like(Value model, double number);
inline Value like(Value /*model*/, Value value) { return value; }

template <class T>
concept Operand = std::same_as<T, Value> || std::is_arithmetic_v<T>;

template <Operand T>
Value operand_like(Value model, T operand) {
  if constexpr (std::integral<T>) {
    return model.builder->constant(Scalar::from_integer(operand, model.dtype()));
  } else {
    return like(model, operand);
  }
}

// clang-format off
Value operator+(Value x, Operand auto y) { return binary(Opcode::Add, x, operand_like(x, y)); }
Value operator-(Value x, Operand auto y) { return binary(Opcode::Subtract, x, operand_like(x, y)); }
Value operator*(Value x, Operand auto y) { return binary(Opcode::Multiply, x, operand_like(x, y)); }
Value operator/(Value x, Operand auto y) { return binary(Opcode::Divide, x, operand_like(x, y)); }
Value operator%(Value x, Operand auto y) { return binary(Opcode::Remainder, x, operand_like(x, y)); }
Value operator&(Value x, Operand auto y) { return binary(Opcode::And, x, operand_like(x, y)); }
Value operator|(Value x, Operand auto y) { return binary(Opcode::Or, x, operand_like(x, y)); }
Value operator^(Value x, Operand auto y) { return binary(Opcode::Xor, x, operand_like(x, y)); }
Value operator<<(Value x, Operand auto y) { return binary(Opcode::ShiftLeft, x, operand_like(x, y)); }
Value operator>>(Value x, Operand auto y) { return binary(Opcode::ShiftRight, x, operand_like(x, y)); }
Value operator<(Value x, Operand auto y) { return binary(Opcode::Less, x, operand_like(x, y)); }
Value operator>(Value x, Operand auto y) { return binary(Opcode::Less, operand_like(x, y), x); }
Value operator>=(Value x, Operand auto y) { return binary(Opcode::LessEqual, operand_like(x, y), x); }
Value equal(Value x, Operand auto y) { return binary(Opcode::Equal, x, operand_like(x, y)); }
/// `at_least` and `at_most` give `x` when the two do not compare, so a NaN in `x` stays and one in
/// `y` is ignored.
Value at_least(Value x, Operand auto y) { return select(x < y, operand_like(x, y), x); }
Value at_most(Value x, Operand auto y) { return select(x > y, operand_like(x, y), x); }
// clang-format on
inline Value operator-(Value x) { return unary(Opcode::Negate, x); }
inline Value operator!(Value x) { return x ^ 1; }
inline Value is_nan(Value x) { return !equal(x, x); }

}  // namespace plait::kernel

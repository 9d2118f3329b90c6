#include "kernel/elements.h"

#include <bit>
#include <cmath>

#include "kernel/vector_math.h"

namespace plait::kernel {
namespace {

/// Rounds toward zero and marks any loss in the last bit, so that rounding again to fewer bits
/// gives what a single rounding would.
Value narrow_to_odd(Value wide) {
  const Value nearest = convert(wide, DType::Float32);
  const Value back = convert(nearest, DType::Float64);
  const Value bits = bitcast(nearest, DType::Int32);
  const Value truncated =
      select(unary(Opcode::Abs, back) > unary(Opcode::Abs, wide), bits - 1, bits);
  return select(equal(back, wide), nearest, bitcast(truncated | 1, DType::Float32));
}

/// An integer beyond 2^53 is rounded to odd, so that the conversion itself rounds nothing.
Value to_double_or_odd(Value value) {
  if (!is_integer(value.dtype()) || bit_width(value.dtype()) < 64) {
    return convert(value, DType::Float64);
  }
  constexpr int64_t lost_bits = 0x7ff;
  const Value high = value >> 53;
  const Value odd = (value | ((value & lost_bits) + lost_bits)) & ~lost_bits;
  return convert(select(equal(high, 0) | equal(high, -1), value, odd), DType::Float64);
}

/// Floats hold the limits of a short integer type exactly, so they can be applied first.
Value to_short_integer(Value real, DType dtype) {
  const Value low = like(real, Scalar::lowest(dtype).real());
  const Value high = like(real, Scalar::highest(dtype).real());
  if (is_signed_integer(dtype)) real = select(is_nan(real), like(real, 0), real);
  const Value raised = select(real > low, real, low);
  return convert_in_range(convert_in_range(select(raised < high, raised, high), DType::Int32),
                          dtype);
}

Value cast(Value value, DType dtype) {
  if (is_float(value.dtype()) && is_integer(dtype) && bit_width(dtype) <= 16)
    return to_short_integer(value, dtype);
  if (dtype == DType::Bool) return value.dtype() == dtype ? value : !equal(value, 0);
  if (!is_half(dtype)) return convert(value, dtype);
  const bool fits_float = value.dtype() == DType::Float32 || bit_width(value.dtype()) <= 16;
  const Value single =
      fits_float ? convert(value, DType::Float32) : narrow_to_odd(to_double_or_odd(value));
  return from_memory(to_memory(single, dtype), dtype);
}

/// The hardware traps on a divisor of 0, and on -1 with the lowest dividend.
Value divide_integers(Opcode opcode, Value dividend, Value divisor) {
  const Value zero = like(dividend, 0);
  const Value is_zero = equal(divisor, 0);
  if (!is_signed_integer(divisor.dtype())) {
    return select(is_zero, zero, binary(opcode, dividend, at_least(divisor, 1)));
  }
  const Value is_minus_one = equal(divisor, -1);
  const Value result =
      binary(opcode, dividend, select(is_zero | is_minus_one, like(zero, 1), divisor));
  if (opcode == Opcode::Remainder) return result;
  return select(is_zero, zero, select(is_minus_one, -dividend, result));
}

Value divide_down(MapOp op, Value dividend, Value divisor) {
  const Value rest = divide_integers(Opcode::Remainder, dividend, divisor);
  const Value is_inexact = !equal(rest, 0);
  const Value rounded_up = is_inexact & ((rest ^ divisor) < 0);
  if (op == MapOp::Modulo) return select(rounded_up, rest + divisor, rest);
  const Value quotient = divide_integers(Opcode::Divide, dividend, divisor);
  return select(rounded_up, quotient - 1, quotient);
}

/// A count that is negative or too large shifts every bit out.
Value shift(Opcode opcode, Value value, Value count) {
  const int width = bit_width(value.dtype());
  const Value is_in_range = equal(count & -width, 0);
  const bool keeps_sign = opcode == Opcode::ShiftRight && is_signed_integer(value.dtype());
  const Value emptied = keeps_sign ? value >> (width - 1) : like(value, 0);
  return select(is_in_range, binary(opcode, value, count & (width - 1)), emptied);
}

/// `is_beyond` says whether its first argument wins over its second.
Value extreme(Value left, Value right, Value (*is_beyond)(Value, Value)) {
  if (!is_float(left.dtype())) return select(is_beyond(left, right), left, right);
  // A bound that is neither NaN nor a signed zero leaves just what one instruction of x86 does.
  const Instruction& bound = right.builder->instruction(right);
  if (bound.opcode == Opcode::Constant && std::abs(std::bit_cast<double>(bound.immediate)) > 0) {
    return select(is_beyond(right, left), right, left);
  }
  return select(is_nan(left), left, select(is_beyond(left, right), left, right));
}

/// The power is found by squaring, for as long as any lane has bits of its exponent left. A
/// negative exponent gives the truncated reciprocal.
Value integer_power(Value base, Value exponent) {
  Builder& builder = *base.builder;
  const int lanes = std::max(base.lanes(), exponent.lanes());
  const Value is_negative = exponent < 0;
  const Value product = builder.variable(broadcast(like(base, 1), lanes));
  const Value factor = builder.variable(base);
  const Value rest = builder.variable(select(is_negative, exponent & 1, exponent));
  builder.loop_while_below(builder.integer(0), builder.integer(1), [&](Value /*counter*/) {
    const Value so_far = builder.read(product);
    const Value square = builder.read(factor);
    const Value bits = builder.read(rest);
    builder.write(product, select(equal(bits & 1, 0), so_far, so_far * square));
    builder.write(factor, square * square);
    builder.write(rest, bits >> 1);
    return convert(!any(bits > 1), DType::Int64);
  });
  const Value is_unit = equal(base, 1) | equal(base, -1);
  return select(is_negative & !is_unit, like(base, 0), builder.read(product));
}

Value sign(Value x) {
  if (x.dtype() == DType::Bool) return x;
  const Value rest = is_float(x.dtype()) ? x + 0.0 : x;
  return select(x > 0, like(x, 1), select(x < 0, like(x, -1), rest));
}

Value modulo_floats(Value dividend, Value divisor) {
  const Value rest = fmod(dividend, divisor);
  const Value moved = select((rest < 0) ^ (divisor < 0), rest + divisor, rest);
  return select(equal(rest, 0), copy_sign(rest, divisor), moved);
}

/// The floats of one sign are in the order of their bits.
Value next_after(Value x, Value y, DType dtype) {
  const Value start = to_memory(select(equal(x, 0), copy_sign(x, y), x), dtype);
  const Value bits = as_bits(start);
  const Value is_outward = equal(x, 0) | ((x < y) ^ (x < 0));
  const Value next = bitcast(select(is_outward, bits + 1, bits - 1), start.dtype());
  return select((x < y) | (x > y), from_memory(next, dtype), select(is_nan(x), x, y));
}

Value compute(MapOp op, const Values& operands, DType result) {
  const Value x = operands[0];
  const Value y = operands.back();
  const bool is_real = is_float(x.dtype());
  switch (op) {
    case MapOp::Cast:
    case MapOp::Copy: return x;
    case MapOp::Negate: return -x;
    case MapOp::Abs: return is_real ? unary(Opcode::Abs, x) : select(x < 0, -x, x);
    case MapOp::Sign: return sign(x);
    case MapOp::Relu: return select(like(x, 0) >= x, like(x, 0), x);
    case MapOp::Not: return x ^ -1;
    case MapOp::Floor: return unary(Opcode::Floor, x);
    case MapOp::Ceil: return unary(Opcode::Ceil, x);
    case MapOp::Trunc: return unary(Opcode::Trunc, x);
    case MapOp::Round: return unary(Opcode::Round, x);
    case MapOp::Sqrt: return unary(Opcode::Sqrt, x);
    case MapOp::Cbrt: return cbrt(x);
    case MapOp::Exp: return exp(x);
    case MapOp::Log: return log(x);
    case MapOp::Log10: return log10(x);
    case MapOp::Sigmoid: return sigmoid(x);
    case MapOp::Tanh: return tanh(x);
    case MapOp::Erf: return erf(x);
    case MapOp::Add: return x + y;
    case MapOp::Subtract: return x - y;
    case MapOp::Multiply: return x * y;
    case MapOp::Divide: return is_real ? x / y : divide_integers(Opcode::Divide, x, y);
    case MapOp::Remainder: return is_real ? fmod(x, y) : divide_integers(Opcode::Remainder, x, y);
    case MapOp::FloorDivide: return divide_down(op, x, y);
    case MapOp::Modulo: return is_real ? modulo_floats(x, y) : divide_down(op, x, y);
    case MapOp::CopySign: return copy_sign(x, y);
    case MapOp::NextAfter: return next_after(x, y, result);
    case MapOp::Power: return is_real ? call("pow", operands) : integer_power(x, y);
    case MapOp::Maximum: return extreme(x, y, [](Value a, Value b) { return a > b; });
    case MapOp::Minimum: return extreme(x, y, [](Value a, Value b) { return a < b; });
    case MapOp::And: return x & y;
    case MapOp::Or: return x | y;
    case MapOp::Xor: return x ^ y;
    case MapOp::ShiftLeft: return shift(Opcode::ShiftLeft, x, y);
    case MapOp::ShiftRight: return shift(Opcode::ShiftRight, x, y);
    case MapOp::Equal: return equal(x, y);
    case MapOp::Less: return x < y;
    case MapOp::LessEqual: return y >= x;
    case MapOp::Select: return select(x, operands[1], y);
    // The other operations have the names that the C library gives them.
    default: return call(to_string(op), operands);
  }
}

}  // namespace

DType memory_type(DType dtype) {
  if (dtype == DType::Bool) return DType::UInt8;
  return dtype == DType::BFloat16 ? DType::UInt16 : dtype;
}

Value from_memory(Value stored, DType dtype) {
  if (dtype == DType::Bool) return !equal(stored, 0);
  if (dtype == DType::BFloat16) {
    return bitcast(convert(stored, DType::UInt32) << 16, DType::Float32);
  }
  return convert(stored, arithmetic_type(dtype));
}

Value to_memory(Value value, DType dtype) {
  if (dtype != DType::BFloat16) return convert(value, memory_type(dtype));
  const Value bits = bitcast(value, DType::UInt32);
  const Value nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return convert(select(is_nan(value), like(bits, 0x7fc0), nearest_even), DType::UInt16);
}

Value apply_map(MapOp op, const Values& operands, DType result) {
  const Value value = compute(op, operands, result);
  return op == MapOp::Select || op == MapOp::Copy ? value : cast(value, result);
}

}  // namespace plait::kernel

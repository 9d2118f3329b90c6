#include <bit>
#include <cmath>
#include <map>

#include "backends/gpu/source.h"
#include "base/containers.h"
#include "base/scalar.h"
#include "base/text.h"
#include "plait/error.h"

namespace plait::gpu {
namespace {

using kernel::Instruction;
using kernel::Opcode;

std::string spell_integer(int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? "true" : "false";
  // C has no negative literals, and the lowest number has no positive one.
  const bool is_lowest = value == INT64_MIN || value == INT32_MIN;
  const std::string digits = is_lowest ? text("({} - 1)", value + 1) : std::to_string(value);
  if (dtype == DType::Int32) return value < 0 ? text("({})", digits) : digits;
  return text("({}){}", type_name(dtype), digits);
}

/// With enough digits to give the same bits again.
std::string spell_real(double value, DType dtype) {
  if (!std::isfinite(value)) {
    const int64_t bits = Scalar::from_real(value, dtype).integer();
    return dtype == DType::Float64 ? text("as_double((i64){})", bits)
                                   : text("as_float((i32){})", static_cast<int32_t>(bits));
  }
  const std::string digits =
      dtype == DType::Float64 ? text("{:.16e}", value) : text("{:.8e}f", value);
  return std::signbit(value) ? text("({})", digits) : digits;
}

std::string spell_call(std::string name, DType dtype, const std::vector<Spelled>& operands,
                       const Dialect& dialect) {
  if (dtype == DType::Float32 && !dialect.overloads_functions) name += 'f';
  return text("{}({})", name,
              join(map_each(operands, [&](const Spelled& x) { return x.as(dtype); })));
}

std::string spell_conversion(const Spelled& value, DType from, DType to, bool is_in_range) {
  if (from == DType::Float16) return text("widen_half({})", value.words);
  if (to == DType::Float16) return text("round_to_half({})", value.words);
  if (!is_float(from) || is_float(to) || is_in_range) return value.as(from);
  const Scalar low = Scalar::lowest(to);
  const Scalar high = Scalar::highest(to);
  // The highest integer may round up, to the first float that is out of range.
  return text("{0} != {0} ? ({1})0 : {0} <= {2} ? {3} : {0} >= {4} ? {5} : ({1}){0}", value.words,
              type_name(to), spell_real(low.cast(from).real(), from),
              spell_integer(low.integer(), to), spell_real(high.cast(from).real(), from),
              spell_integer(high.integer(), to));
}

std::string spell_bitcast(const Spelled& value, DType from, DType to) {
  if (to == DType::Float32) return text("as_float({})", value.as(DType::Int32));
  if (to == DType::Float64) return text("as_double({})", value.as(DType::Int64));
  if (from == DType::Float32) return text("as_int({})", value.words);
  if (from == DType::Float64) return text("as_long({})", value.words);
  return value.as(from);
}

std::string_view sign_of(Opcode opcode, DType dtype) {
  static const std::map<Opcode, std::string_view> signs{
      {Opcode::Add, "+"},       {Opcode::Subtract, "-"},    {Opcode::Multiply, "*"},
      {Opcode::Negate, "-"},    {Opcode::ShiftLeft, "<<"},  {Opcode::Divide, "/"},
      {Opcode::Remainder, "%"}, {Opcode::And, "&"},         {Opcode::Or, "|"},
      {Opcode::Xor, "^"},       {Opcode::ShiftRight, ">>"}, {Opcode::Equal, "=="},
      {Opcode::Less, "<"},      {Opcode::LessEqual, "<="}};
  // The bitwise signs would make integers of flags. LLVM 15, as in PoCL, ends the process when it
  // has to broadcast such an integer from one of AVX-512's mask registers.
  static const std::map<Opcode, std::string_view> logical_signs{
      {Opcode::And, "&&"}, {Opcode::Or, "||"}, {Opcode::Xor, "!="}};
  if (dtype == DType::Bool && logical_signs.contains(opcode)) return logical_signs.at(opcode);
  if (!signs.contains(opcode))
    throw Error("internal error: a GPU kernel has an operation of the CPU's");
  return signs.at(opcode);
}

std::string spell_operator(const Instruction& instruction, DType dtype,
                           const std::vector<Spelled>& operands) {
  constexpr std::array wrapping{Opcode::Add, Opcode::Subtract, Opcode::Multiply, Opcode::Negate,
                                Opcode::ShiftLeft};
  const std::string_view sign = sign_of(instruction.opcode, dtype);
  // An index that was found to be narrow cannot overflow.
  if (is_integer(dtype) && dtype == instruction.type.dtype &&
      contains(wrapping, instruction.opcode)) {
    dtype = byte_width(dtype) == 8 ? DType::UInt64 : DType::UInt32;
  }
  if (operands.size() == 1) return text("-{}", operands[0].as(dtype));
  return text("{} {} {}", operands[0].as(dtype), sign, operands[1].as(dtype));
}

}  // namespace

std::string type_name(DType dtype) {
  if (dtype == DType::Float16) return "u16";
  if (dtype == DType::Float32) return "float";
  if (dtype == DType::Float64) return "double";
  return dtype == DType::Bool ? "bool" : to_string(dtype);
}

std::string Spelled::as(DType wanted) const {
  return wanted == dtype ? words : text("({}){}", type_name(wanted), words);
}

std::string spell_constant(const Instruction& constant, DType held_as) {
  if (!is_float(held_as)) return spell_integer(constant.immediate, held_as);
  const auto value = std::bit_cast<double>(constant.immediate);
  if (held_as != DType::Float16) return spell_real(value, held_as);
  return spell_integer(Scalar::from_real(value, held_as).integer(), DType::UInt16);
}

std::string spell_operation(const Instruction& instruction, DType dtype,
                            const std::vector<Spelled>& operands, const Dialect& dialect) {
  static const std::map<Opcode, std::string> functions{
      {Opcode::MultiplyAdd, "fma"}, {Opcode::Abs, "fabs"},    {Opcode::Floor, "floor"},
      {Opcode::Ceil, "ceil"},       {Opcode::Trunc, "trunc"}, {Opcode::Round, "rint"},
      {Opcode::Sqrt, "sqrt"}};
  if (const auto function = functions.find(instruction.opcode); function != functions.end()) {
    return spell_call(function->second, dtype, operands, dialect);
  }
  const std::string& name = instruction.name;
  switch (instruction.opcode) {
    case Opcode::Call:
      return spell_call(name.substr(0, name.size() - (dtype == DType::Float32 ? 1 : 0)), dtype,
                        operands, dialect);
    case Opcode::Convert:
      return spell_conversion(operands[0], dtype, instruction.type.dtype,
                              instruction.immediate != 0);
    case Opcode::Bitcast: return spell_bitcast(operands[0], dtype, instruction.type.dtype);
    case Opcode::Select:
      return text("{} ? {} : {}", operands[0].words, operands[1].as(dtype), operands[2].as(dtype));
    case Opcode::WarpShuffle:
      return text(dialect.warp_shuffle, operands[0].words, instruction.immediate);
    case Opcode::Read: return operands[0].words;
    default: return spell_operator(instruction, dtype, operands);
  }
}

}  // namespace plait::gpu

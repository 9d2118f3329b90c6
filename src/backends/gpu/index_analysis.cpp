#include <cmath>

#include "backends/gpu/source.h"
#include "base/containers.h"

namespace plait::gpu {
namespace {

using kernel::Instruction;
using kernel::Kernel;
using kernel::Opcode;

bool is_long_integer(DType dtype) { return dtype == DType::Int64 || dtype == DType::UInt64; }

/// The constant that a loop adds to its counter, if it is that plain.
std::optional<int64_t> step_of(const Kernel& code, int loop) {
  const Instruction& next = code.instructions[code.instructions[loop].operands[2]];
  if (next.opcode != Opcode::Add || next.operands[0] != loop) return std::nullopt;
  const Instruction& step = code.instructions[next.operands[1]];
  return step.opcode == Opcode::Constant && step.immediate > 0 ? std::optional(step.immediate)
                                                               : std::nullopt;
}

/// The bounds are doubles, which cannot overflow. Past `limit` a value may have wrapped.
struct Range {
  static constexpr double limit = 0x1p52;

  static Range around(std::initializer_list<double> values) {
    return {std::min(values), std::max(values)};
  }
  static Range exactly(int64_t value) { return around({static_cast<double>(value)}); }
  bool is_known() const { return low > -limit && high < limit; }

  double low = -limit;
  double high = limit;
};

Range divide_ranges(Opcode opcode, const Range& dividend, const Range& divisor, bool is_signed) {
  const bool is_positive = dividend.low >= 0 || !is_signed;
  if (!divisor.is_known() || divisor.low < 0) return {};
  if (opcode == Opcode::Remainder) return {is_positive ? 0 : -divisor.high, divisor.high};
  if (!dividend.is_known()) return {};
  const double least = std::max(divisor.low, 1.0);
  return {std::min(std::floor(dividend.low / least), 0.0),
          std::max(std::floor(dividend.high / least), 0.0)};
}

Range combine_ranges(Opcode opcode, const Range& x, const Range& y) {
  if (opcode == Opcode::And && (x.low >= 0 || y.low >= 0)) return {0, x.low >= 0 ? x.high : y.high};
  if (!x.is_known() || !y.is_known()) return {};
  switch (opcode) {
    case Opcode::Add: return {x.low + y.low, x.high + y.high};
    case Opcode::Subtract: return {x.low - y.high, x.high - y.low};
    case Opcode::Multiply:
      return Range::around({x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high});
    case Opcode::Select: return Range::around({x.low, x.high, y.low, y.high});
    default: return {};
  }
}

Range range_of(const Kernel& code, int id, const std::vector<Range>& ranges, const Sizes& symbols,
               int64_t blocks) {
  const Instruction& instruction = code.instructions[id];
  const auto operand = [&](int n) { return ranges[instruction.operands[n]]; };
  switch (instruction.opcode) {
    case Opcode::Constant: return Range::exactly(instruction.immediate);
    case Opcode::Symbol: return Range::exactly(symbols[instruction.immediate]);
    case Opcode::Thread: return {0, block_threads - 1};
    case Opcode::Block: return {0, static_cast<double>(std::max<int64_t>(blocks - 1, 0))};
    case Opcode::LaneNumbers: return {0, instruction.type.lanes - 1.0};
    case Opcode::Convert:
    case Opcode::Broadcast:
    case Opcode::Lanes: return operand(0);
    case Opcode::Divide:
    case Opcode::Remainder:
      return divide_ranges(instruction.opcode, operand(0), operand(1),
                           instruction.type.dtype == DType::Int64);
    case Opcode::Add:
    case Opcode::Subtract:
    case Opcode::Multiply:
    case Opcode::And: return combine_ranges(instruction.opcode, operand(0), operand(1));
    case Opcode::Select: return combine_ranges(Opcode::Select, operand(1), operand(2));
    case Opcode::Loop: {
      const std::optional<int64_t> step = step_of(code, id);
      if (!step) return {};
      return {operand(0).low,
              std::max(operand(0).high, operand(1).high) + static_cast<double>(*step)};
    }
    default: return {};
  }
}

int64_t divisor_of(const Kernel& code, int id, const std::vector<int64_t>& known,
                   int64_t of_buffers) {
  const Instruction& instruction = code.instructions[id];
  const auto operand = [&](int n) { return known[instruction.operands[n]]; };
  const auto of_number = [](int64_t number) {
    return std::gcd<int64_t>(number % vector_bytes, vector_bytes);
  };
  if (is_float(instruction.type.dtype) && instruction.opcode != Opcode::PointerAdd &&
      instruction.opcode != Opcode::Shared) {
    return 1;
  }
  switch (instruction.opcode) {
    case Opcode::Constant: return of_number(instruction.immediate);
    case Opcode::Buffer: return of_buffers;
    case Opcode::Scratch:
    case Opcode::Shared: return vector_bytes;
    case Opcode::PointerAdd:
      return std::min(operand(0), operand(1) * byte_width(instruction.type.dtype));
    case Opcode::Convert: return operand(0);
    case Opcode::Add:
    case Opcode::Subtract:
    case Opcode::Remainder: return std::min(operand(0), operand(1));
    case Opcode::Multiply: return of_number(operand(0) * operand(1));
    case Opcode::And: return std::max(operand(0), operand(1));
    case Opcode::Select: return std::min(operand(1), operand(2));
    case Opcode::Loop: return std::min(operand(0), of_number(step_of(code, id).value_or(1)));
    default: return 1;
  }
}

}  // namespace

std::vector<bool> find_live(const Kernel& code) {
  constexpr std::array effects{Opcode::Store, Opcode::Check, Opcode::Barrier,
                               Opcode::Write, Opcode::Loop,  Opcode::If};
  std::vector<int> waiting = sequence(0, count(code.instructions));
  std::erase_if(waiting, [&](int id) { return !contains(effects, code.instructions[id].opcode); });
  std::vector<bool> is_live(code.instructions.size());
  while (!waiting.empty()) {
    const int id = waiting.back();
    waiting.pop_back();
    if (is_live[id]) continue;
    is_live[id] = true;
    const std::vector<int>& operands = code.instructions[id].operands;
    waiting.insert(waiting.end(), operands.begin(), operands.end());
  }
  return is_live;
}

std::vector<bool> find_narrow(const Stage& stage, const Sizes& symbols) {
  const int64_t blocks = evaluate(stage.blocks, symbols);
  std::vector<Range> ranges;
  ranges.reserve(stage.code.instructions.size());
  for (const Instruction& instruction : stage.code.instructions) {
    const DType dtype = instruction.type.dtype;
    const Range range = is_long_integer(dtype)
                            ? range_of(stage.code, count(ranges), ranges, symbols, blocks)
                            : Range();
    const bool is_valid = range.is_known() && (dtype == DType::Int64 || range.low >= 0);
    ranges.push_back(is_valid ? range : Range());
  }
  return map_each(ranges,
                  [](const Range& range) { return range.low > -0x1p31 && range.high < 0x1p31; });
}

std::vector<int64_t> find_divisors(const Kernel& code, int64_t buffer_divisor) {
  std::vector<int64_t> divisors;
  divisors.reserve(code.instructions.size());
  for (int id = 0; id < count(code.instructions); ++id) {
    divisors.push_back(divisor_of(code, id, divisors, buffer_divisor));
  }
  return divisors;
}

}  // namespace plait::gpu

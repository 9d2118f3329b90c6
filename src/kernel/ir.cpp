#include "kernel/ir.h"

#include <array>
#include <bit>

#include "base/text.h"

namespace plait::kernel {
namespace {

/// The names are in the order of Opcode.
constexpr auto opcode_names = std::to_array<std::string_view>({
    "constant",   "symbol",     "buffer",       "scratch",      "pointer_add",
    "distance",   "first_task", "end_task",     "thread",       "block",
    "repetition", "shared",     "add",          "subtract",     "multiply",
    "divide",     "remainder",  "multiply_add", "dot_product",  "matrix_product",
    "apply_sign", "lookup",     "table",        "negate",       "abs",
    "floor",      "ceil",       "trunc",        "round",        "sqrt",
    "and",        "or",         "xor",          "shift_left",   "shift_right",
    "equal",      "less",       "less_equal",   "select",       "convert",
    "bitcast",    "call",       "broadcast",    "lane_numbers", "lanes",
    "interleave", "any",        "load",         "store",        "prefetch",
    "check",      "require",    "poll",         "barrier",      "warp_shuffle",
    "variable",   "read",       "write",        "loop",         "if",
});
static_assert(opcode_names.size() == static_cast<size_t>(Opcode::If) + 1);

std::string immediate_text(const Instruction& instruction) {
  if (instruction.opcode == Opcode::Constant && is_float(instruction.type.dtype)) {
    return text(" {}", std::bit_cast<double>(instruction.immediate));
  }
  if (instruction.opcode == Opcode::Call) return " " + instruction.name;
  if (instruction.opcode == Opcode::Table) return " " + digest(instruction.name);
  const bool has_number = instruction.immediate != 0 || instruction.opcode <= Opcode::Buffer;
  return has_number ? " " + std::to_string(instruction.immediate) : "";
}

void print_block(const Kernel& kernel, const std::vector<int>& block, const std::string& indent,
                 std::string& lines) {
  for (const int id : block) {
    const Instruction& instruction = kernel.instructions[id];
    lines += indent + "%" + std::to_string(id) + ": " + to_string(instruction.type.dtype);
    if (instruction.type.lanes > 1) lines += "x" + std::to_string(instruction.type.lanes);
    lines.append(" = ").append(opcode_names[static_cast<size_t>(instruction.opcode)]);
    lines += immediate_text(instruction);
    for (const int operand : instruction.operands) lines += " %" + std::to_string(operand);
    lines += '\n';
    print_block(kernel, instruction.body, indent + "  ", lines);
  }
}

}  // namespace

std::string to_string(const Kernel& kernel) {
  std::string lines;
  print_block(kernel, kernel.body, "", lines);
  return lines;
}

}  // namespace plait::kernel

#include "backends/gpu/source.h"

#include <set>

#include "base/containers.h"
#include "base/text.h"

// Prints the kernel IR as C, with a variable for each lane. Only memory is accessed in vectors.

namespace plait::gpu {
namespace {

using kernel::Instruction;
using kernel::Opcode;

std::string parameter_name(const Parameter& parameter) {
  switch (parameter.kind) {
    case Parameter::Kind::Buffer: return text("buffer{}", parameter.number);
    case Parameter::Kind::Scratch: return "scratch";
    case Parameter::Kind::Status: return "status";
    case Parameter::Kind::EarlierChecks: return "earlier_checks";
    case Parameter::Kind::Symbol: return text("size{}", parameter.number);
    default: return "repetition";
  }
}

std::vector<Parameter> parameters_for(const Instruction& instruction) {
  using enum Parameter::Kind;
  switch (instruction.opcode) {
    case Opcode::Buffer: return {{Buffer, instruction.immediate}};
    case Opcode::Scratch: return {{Scratch}};
    case Opcode::Check: return {{Status}, {EarlierChecks}};
    case Opcode::Symbol: return {{Symbol, instruction.immediate}};
    case Opcode::Repetition: return {{Repetition}};
    default: return {};
  }
}

class StagePrinter {
 public:
  StagePrinter(const Stage& stage, const StageForm& form, const Dialect& dialect)
      : stage_(stage),
        code_(stage.code.instructions),
        form_(form),
        dialect_(dialect),
        divisors_(find_divisors(stage.code, form.is_aligned ? vector_bytes : 1)),
        names_(code_.size()) {}

  std::string print(const std::string& name) && {
    const auto declaration = [&](const Parameter& parameter) {
      return text(parameter.is_address() ? dialect_.pointer_parameters : "i64 {0}",
                  parameter_name(parameter));
    };
    nest(text("{}({})", text(dialect_.kernel_head, block_threads, name),
              join(map_each(form_.parameters, declaration))),
         [&] {
           for (int n = 0; n < count(stage_.shared); ++n) {
             line(dialect_.shared_array, type_name(stage_.shared[n].dtype), text("shared{}", n),
                  stage_.shared[n].elements);
           }
           for (const Parameter& parameter : form_.parameters) {
             if (parameter.is_address() && !dialect_.pointer_statement.empty())
               line(dialect_.pointer_statement, parameter_name(parameter));
           }
           if (form_.yields_to_failure) line("if (*({}i32*)status != 0) return;", dialect_.global);
           print_block(stage_.code.body);
         });
    return std::move(lines_);
  }

 private:
  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    lines_.append(2 * depth_, ' ').append(text(pattern, arguments...)).push_back('\n');
  }

  void nest(const std::string& head, const std::function<void()>& body) {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  static DType narrowed(DType dtype) {
    return dtype == DType::Int64 ? DType::Int32 : DType::UInt32;
  }
  DType held_as(int id) const {
    return form_.is_narrow[id] ? narrowed(code_[id].type.dtype) : code_[id].type.dtype;
  }
  Spelled lane(int id, int n = 0) const {
    return {names_[id][names_[id].size() > 1 ? n : 0], held_as(id)};
  }
  std::vector<int> lanes(int id) const { return sequence(0, code_[id].type.lanes); }

  void name_lanes(int id) {
    names_[id] = map_each(lanes(id), [&](int n) {
      return code_[id].type.lanes == 1 ? text("v{}", id) : text("v{}_{}", id, n);
    });
  }

  /// The variables are not `const`, because Clang follows both arms of a choice through the
  /// initialisers of constants, which takes exponential time in a chain of choices.
  void define(int id, const std::function<std::string(int lane)>& value) {
    name_lanes(id);
    for (const int n : lanes(id))
      line("{} {} = {};", type_name(held_as(id)), names_[id][n], value(n));
  }

  void print_block(const std::vector<int>& block) {
    for (const int id : block) {
      if (form_.is_live[id] && !give_names(id)) print_instruction(id);
    }
  }

  /// Names an instruction that needs no statement, and gives false for any other.
  bool give_names(int id) {
    const Instruction& instruction = code_[id];
    const auto of_operand = [&](int n) {
      return lane(instruction.operands[0], n + static_cast<int>(instruction.immediate))
          .as(held_as(id));
    };
    switch (instruction.opcode) {
      case Opcode::Constant: names_[id] = {spell_constant(instruction, held_as(id))}; break;
      case Opcode::Buffer: names_[id] = {parameter_name(parameters_for(instruction)[0])}; break;
      case Opcode::Shared: names_[id] = {text("shared{}", instruction.immediate)}; break;
      case Opcode::Scratch:
        names_[id] = {text("(scratch + {})", lane(instruction.operands[0]).words)};
        break;
      case Opcode::Broadcast: names_[id] = {of_operand(0)}; break;
      case Opcode::Lanes: names_[id] = map_each(lanes(id), of_operand); break;
      case Opcode::LaneNumbers:
        names_[id] = map_each(lanes(id), [&](int n) {
          return Spelled{std::to_string(n), DType::Int32}.as(held_as(id));
        });
        break;
      default: return false;
    }
    return true;
  }

  void print_instruction(int id) {
    const Instruction& instruction = code_[id];
    const std::vector<int>& operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::Thread: return define(id, [&](int) { return std::string(dialect_.thread); });
      case Opcode::Block: return define(id, [&](int) { return std::string(dialect_.block); });
      case Opcode::Symbol:
      case Opcode::Repetition:
        return define(id, [&](int) { return parameter_name(parameters_for(instruction)[0]); });
      case Opcode::Any: return define(id, [&](int) { return join(names_[operands[0]], " || "); });
      case Opcode::PointerAdd:
        name_lanes(id);
        return line("{} const {} = {} + {};", pointer_to(id, type_name(instruction.type.dtype)),
                    names_[id][0], elements_at(operands[0], instruction.type.dtype),
                    lane(operands[1]).words);
      case Opcode::Load:
      case Opcode::Store: return print_access(id);
      case Opcode::Check: return print_check(instruction);
      case Opcode::Barrier: return line("{};", dialect_.barrier);
      case Opcode::Variable:
        name_lanes(id);
        return line("{} {};", type_name(held_as(id)), join(names_[id]));
      case Opcode::Write:
        for (const int n : lanes(id))
          line("{} = {};", names_[operands[0]][n], lane(operands[1], n).words);
        return;
      case Opcode::Loop: return print_loop(id);
      case Opcode::If:
        return nest(text("if ({})", lane(operands[0]).words),
                    [&] { print_block(instruction.body); });
      default: return print_operation(id);
    }
  }

  void print_operation(int id) {
    const Instruction& instruction = code_[id];
    const auto allows_narrow = [&](int other) {
      return form_.is_narrow[other] || code_[other].type.dtype == DType::Bool;
    };
    const int typical = instruction.operands.back();
    const bool is_narrow = form_.is_narrow[typical] &&
                           std::ranges::all_of(joined(instruction.operands, {id}), allows_narrow);
    define(id, [&](int n) {
      return spell_operation(
          instruction, is_narrow ? held_as(typical) : code_[typical].type.dtype,
          map_each(instruction.operands, [&](int operand) { return lane(operand, n); }), dialect_);
    });
  }

  void print_loop(int id) {
    const Instruction& loop = code_[id];
    name_lanes(id);
    // Compilers would spell out an epilogue for each of its vectors, and take long over it.
    if (stores_results(loop)) line("#pragma unroll 1");
    nest(text("for ({0} {1} = {2}; {1} < {3};)", type_name(held_as(id)), names_[id][0],
              lane(loop.operands[0]).words, lane(loop.operands[1]).words),
         [&] {
           print_block(loop.body);
           line("{} = {};", names_[id][0], lane(loop.operands[2]).words);
         });
  }

  bool stores_results(const Instruction& instruction) const {
    if (instruction.opcode == Opcode::Store) return !is_shared(instruction.operands[0]);
    return std::ranges::any_of(instruction.body, [&](int id) { return stores_results(code_[id]); });
  }

  /// The first failure of a run is the one that is reported.
  void print_check(const Instruction& check) {
    for (const int n : lanes(check.operands[0])) {
      line("if ({} && claim_status(status, earlier_checks + {})) (({}i64*)status)[1] = {};",
           lane(check.operands[0], n).words, check.immediate + 1, dialect_.global,
           lane(check.operands[1], n).words);
    }
  }

  bool is_shared(int pointer) const {
    while (code_[pointer].opcode == Opcode::PointerAdd) pointer = code_[pointer].operands[0];
    return code_[pointer].opcode == Opcode::Shared;
  }

  std::string pointer_to(int pointer, const std::string& type) const {
    return text("{}{}*", is_shared(pointer) ? dialect_.shared : dialect_.global, type);
  }

  std::string elements_at(int pointer, DType dtype) const {
    const Instruction& source = code_[pointer];
    const bool is_typed = source.opcode != Opcode::Buffer && source.opcode != Opcode::Scratch &&
                          source.type.dtype == dtype;
    return is_typed ? names_[pointer][0]
                    : text("(({}){})", pointer_to(pointer, type_name(dtype)), names_[pointer][0]);
  }

  std::string element(const Instruction& access, int n) const {
    const int offset = access.operands[1];
    const Instruction& stride = code_[access.operands[2]];
    std::string position = lane(offset, n).words;
    if (n > 0 && code_[offset].type.lanes == 1) {
      position += stride.opcode == Opcode::Constant
                      ? text(" + {}", n * stride.immediate)
                      : text(" + {} * {}", n, lane(access.operands[2]).as(DType::Int64));
    }
    return text("{}[{}]", elements_at(access.operands[0], access.type.dtype), position);
  }

  /// How many lanes one instruction can move.
  int lanes_at_once(const Instruction& access, std::optional<int> mask) const {
    const int offset = access.operands[1];
    const Instruction& stride = code_[access.operands[2]];
    if (code_[offset].type.lanes > 1 || stride.opcode != Opcode::Constant ||
        stride.immediate != 1 || (mask && names_[*mask].size() > 1)) {
      return 1;
    }
    const int width = byte_width(access.type.dtype);
    const int64_t aligned = std::min(divisors_[access.operands[0]], divisors_[offset] * width);
    return static_cast<int>(std::clamp<int64_t>(aligned / width, 1, access.type.lanes));
  }

  void print_access(int id) {
    const Instruction& access = code_[id];
    const bool is_load = access.opcode == Opcode::Load;
    const bool is_masked = count(access.operands) > (is_load ? 3 : 4);
    const std::optional<int> mask =
        is_masked ? std::optional(access.operands.back()) : std::nullopt;
    const auto guard = [&](int n) { return mask ? text("if ({})", lane(*mask, n).words) : ""; };
    const int run = lanes_at_once(access, mask);
    if (run > 1) return print_vector_access(id, run, guard(0));
    if (is_load) {
      return define(id, [&](int n) {
        return mask ? text("{} ? {} : 0", lane(*mask, n).words, element(access, n))
                    : element(access, n);
      });
    }
    for (const int n : lanes(id)) {
      line("{}{}{} = {};", guard(n), mask ? " " : "", element(access, n),
           lane(access.operands[3], n).words);
    }
  }

  void print_vector_access(int id, int run, const std::string& guard) {
    const Instruction& access = code_[id];
    const bool is_load = access.opcode == Opcode::Load;
    const std::string type = text(dialect_.vector_type, type_name(access.type.dtype), run);
    if (is_load) {
      name_lanes(id);
      line("{} {} = 0;", type_name(access.type.dtype), join(names_[id], " = 0, "));
    }
    nest(guard, [&] {
      line("{} run;", type);
      for (int first = 0; first < access.type.lanes; first += run) {
        const std::string place =
            text("*({})&{}", pointer_to(access.operands[0], type), element(access, first));
        if (is_load) line("run = {};", place);
        for (int n = 0; n < run; ++n) {
          const std::string within = text(dialect_.vector_element, "run", n);
          const std::string own = lane(is_load ? id : access.operands[3], first + n).words;
          line("{} = {};", is_load ? own : within, is_load ? within : own);
        }
        if (!is_load) line("{} = run;", place);
      }
    });
  }

  const Stage& stage_;
  const std::vector<Instruction>& code_;
  const StageForm& form_;
  const Dialect& dialect_;
  const std::vector<int64_t> divisors_;
  /// For each value, what stands for each lane, or for all if they are the same.
  std::vector<std::vector<std::string>> names_;
  std::string lines_;
  size_t depth_ = 0;
};

int symbols_in(const Stage& stage) {
  int64_t found = symbols_needed(stage.blocks);
  for (const Instruction& instruction : stage.code.instructions) {
    if (instruction.opcode == Opcode::Symbol) found = std::max(found, instruction.immediate + 1);
  }
  return static_cast<int>(found);
}

}  // namespace

StageForm::StageForm(const Stage& stage, bool is_usual, bool yields)
    : is_aligned(is_usual),
      yields_to_failure(yields),
      is_live(find_live(stage.code)),
      is_narrow(is_live.size()) {
  // What does not fit at such sizes, a hash for one, stays wide at all.
  constexpr int64_t modest_size = 8;
  if (is_usual) is_narrow = find_narrow(stage, Sizes(symbols_in(stage), modest_size));
  std::set<Parameter> needed;
  if (yields) needed.insert({Parameter::Kind::Status});
  for (int id = 0; id < count(is_live); ++id) {
    is_narrow[id] = is_narrow[id] && is_live[id];
    if (!is_live[id]) continue;
    for (const Parameter& parameter : parameters_for(stage.code.instructions[id]))
      needed.insert(parameter);
  }
  parameters.assign(needed.begin(), needed.end());
}

std::string stage_name(int number) { return text("plait_stage{}", number); }

std::string print_stage(const Stage& stage, const StageForm& form, int number,
                        const Dialect& dialect) {
  return StagePrinter(stage, form, dialect).print(stage_name(number));
}

}  // namespace plait::gpu

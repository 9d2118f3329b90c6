#include "backends/cpu/indirection.h"

namespace plait::cpu {

using kernel::Opcode;
using kernel::Value;

std::optional<PaddedRead> PaddedRead::of(const kernel::Evaluator& evaluator, Tensor tensor,
                                         Indices at) {
  PaddedRead read;
  while (const auto* view = as<Reindex>(tensor)) {
    if (!view->conditions.empty()) {
      if (!read.conditions.empty()) return std::nullopt;
      read.conditions = substitute_indices(view->conditions, at);
      read.fill = input_of(tensor, 1);
    }
    at = substitute_indices(view->indices, at);
    tensor = input_of(tensor);
  }
  if (as<Input>(tensor) == nullptr) return std::nullopt;
  read.input = tensor;
  read.offset = evaluator.reads(tensor, at)[0].offset;
  return read;
}

PaddedRead PaddedRead::with(const Expr& variable, const Expr& replacement) const {
  if (variable.constant()) return *this;
  const auto replaced = [&](const Expr& value) {
    return replace_index(value, variable.atom()->id, replacement);
  };
  return {input, replaced(offset), map_each(conditions, replaced), fill};
}

bool PaddedRead::depends_on(const Expr& variable) const {
  return !variable.constant() && uses_index(joined({offset}, conditions), variable.atom()->id);
}

Value reserve_fill(KernelWriter& writer, kernel::IndexSpace& space, Value input, Value fill,
                   const Expr& length) {
  constexpr int lanes = 16;
  kernel::Builder& builder = space.builder();
  const int width = byte_width(fill.dtype());
  // The table counts whole elements from the input, which may lie at any address. So the fill
  // values are misaligned by as many bytes as the input is.
  const Value room = writer.reserve_scratch(fill.dtype(), length + lanes + 1);
  const Value skew = builder.pure(Opcode::Distance, {}, {room, input}) & (width - 1);
  const Value run = builder.pure(Opcode::PointerAdd, {DType::UInt8}, {room, skew});
  builder.loop(builder.integer(0), space.value(length), lanes,
               [&](Value first) { builder.store({run, first}, broadcast(fill, lanes)); });
  return builder.pure(Opcode::Distance, {}, {input, run}) / width;
}

Value table_entry(kernel::IndexSpace& space, const PaddedRead& read, Value fill_offset) {
  Value entry = space.value(read.offset);
  for (const Expr& condition : read.conditions) {
    entry = select(space.holds(condition), entry, fill_offset);
  }
  return entry;
}

}  // namespace plait::cpu

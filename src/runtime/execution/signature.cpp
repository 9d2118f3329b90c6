#include "runtime/execution/signature.h"

#include <utility>

#include "base/containers.h"
#include "base/text.h"

namespace plait {
namespace {

[[noreturn]] void mismatch(const Parameter& parameter, const Array& input, const std::string& why) {
  fail<ArgumentError>("input {}: expected {}, got {}: {}", quote(parameter.name), parameter.type,
                      input.type(), why);
}

void check_type_and_rank(const Parameter& parameter, const Array& input) {
  if (input.dtype != parameter.type.dtype) {
    mismatch(parameter, input,
             text("the element type must be {}, not {}", dtype_name(parameter.type.dtype),
                  dtype_name(input.dtype)));
  }
  if (input.sizes.size() != parameter.type.shape.size()) {
    mismatch(parameter, input,
             text("the rank must be {}, not {}", parameter.type.shape.size(), input.sizes.size()));
  }
}

}  // namespace

Expr axis_symbol(int id, const std::string& input, int axis) {
  return Expr::symbol(id, text("{}[{}]", quote_unless_plain(input), axis));
}

int symbol_count(const Signature& signature) {
  int symbols = 0;
  for (const Parameter& parameter : signature) {
    for (const Expr& size : parameter.type.shape) symbols = std::max(symbols, symbols_needed(size));
  }
  return symbols;
}

Signature fill_in_ranks(Signature signature, std::span<const Array> inputs) {
  int symbols = symbol_count(signature);
  for (int position = 0; position < count(signature); ++position) {
    Parameter& parameter = signature[position];
    if (!std::exchange(parameter.has_any_rank, false)) continue;
    parameter.type.shape = map_each(sequence(0, count(inputs[position].sizes)), [&](int axis) {
      return axis_symbol(symbols++, parameter.name, axis);
    });
  }
  return signature;
}

Signature separate_differing_sizes(Signature signature, std::span<const Array> inputs) {
  int symbols = symbol_count(signature);
  std::vector<std::vector<std::pair<int, int>>> places(symbols);
  for (int position = 0; position < count(signature); ++position) {
    check_type_and_rank(signature[position], inputs[position]);
    for (int axis = 0; const Expr& size : signature[position].type.shape) {
      if (!size.constant()) places[size.atom()->id].emplace_back(position, axis);
      ++axis;
    }
  }
  const auto size_at = [&](const auto& place) { return inputs[place.first].sizes[place.second]; };
  for (const auto& sharing : places) {
    if (std::ranges::adjacent_find(sharing, std::not_equal_to(), size_at) == sharing.end())
      continue;
    for (const auto& [position, axis] : part(sharing, 1)) {
      signature[position].type.shape[axis] = axis_symbol(symbols++, signature[position].name, axis);
    }
  }
  return signature;
}

Sizes bind_symbols(const Signature& signature, std::span<const Array> inputs) {
  Sizes symbols;
  std::vector<const Parameter*> bound_by;
  for (int position = 0; position < count(signature); ++position) {
    const Parameter& parameter = signature[position];
    const Array& input = inputs[position];
    check_type_and_rank(parameter, input);
    for (int axis = 0; axis < count(input.sizes); ++axis) {
      const Expr& expected = parameter.type.shape[axis];
      const int64_t size = input.sizes[axis];
      if (expected.constant()) {
        if (expected == size) continue;
        mismatch(parameter, input, text("axis {} must have size {}, not {}", axis, expected, size));
      }
      const int id = expected.atom()->id;
      symbols.resize(std::max(count(symbols), id + 1));
      bound_by.resize(symbols.size());
      if (bound_by[id] == nullptr) {
        bound_by[id] = &parameter;
        symbols[id] = size;
      } else if (symbols[id] != size) {
        mismatch(parameter, input,
                 text("{} is {} here but {} in input {}", expected, size, symbols[id],
                      quote(bound_by[id]->name)));
      }
    }
  }
  return symbols;
}

}  // namespace plait

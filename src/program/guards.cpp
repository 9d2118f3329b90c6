#include "program/guards.h"

#include "base/text.h"
#include "graph/traversal.h"

namespace plait {
namespace {

Nodes inputs_read_by(const Function& function) {
  Nodes nodes = topological_order(function.outputs);
  std::erase_if(nodes, [](const Node* node) { return node->as<Input>() == nullptr; });
  return nodes;
}

std::string describe_sources(const Function& function) {
  const auto name = [](const Node* node) { return quote(node->as<Input>()->name); };
  const Nodes inputs = inputs_read_by(function);
  return inputs.empty() ? "the inputs' sizes"
                        : "the input " + join(map_each(inputs, name), " and ");
}

template <class... Arguments>
std::nullopt_t no_match(std::string* why, std::string_view pattern, const Arguments&... arguments) {
  if (why != nullptr) *why = text(pattern, arguments...);
  return std::nullopt;
}

}  // namespace

ArgumentGuards::ArgumentGuards(Signature signature, const Trace& trace)
    : signature_(std::move(signature)),
      input_symbols_(symbol_count(signature_)),
      traced_symbols_(trace.symbols),
      size_guards_(trace.derived_symbols.size() + 1),
      derived_symbols_(trace.derived_symbols),
      value_guards_(trace.value_guards),
      late_decisions_(trace.late_decisions),
      late_origins_(trace.late_origins) {
  for (const Guard& guard : trace.guards) {
    size_guards_[std::max(symbols_needed(guard.value) - input_symbols_, 0)].push_back(guard);
  }
}

bool ArgumentGuards::reads_open_arguments() const {
  const auto reads = [](const auto& guard) {
    return std::ranges::any_of(inputs_read_by(guard.function),
                               [](const Node* node) { return !is_static(node->types[0].shape); });
  };
  return std::ranges::any_of(value_guards_, reads) || std::ranges::any_of(derived_symbols_, reads);
}

bool ArgumentGuards::bind_signature(std::span<const Array> arguments, Sizes& symbols,
                                    std::string* why) const {
  if (arguments.size() != signature_.size()) return false;
  for (int n = 0; n < count(arguments); ++n) {
    const Array& given = arguments[n];
    const auto& [dtype, shape] = signature_[n].type;
    bool fits = given.dtype == dtype && given.sizes.size() == shape.size();
    for (int axis = 0; fits && axis < count(shape); ++axis) {
      const Atom* symbol = shape[axis].atom();
      if (symbol != nullptr && symbols[symbol->id] < 0) symbols[symbol->id] = given.sizes[axis];
      fits = given.sizes[axis] == (symbol != nullptr ? symbols[symbol->id] : shape[axis].offset());
    }
    if (fits) continue;
    if (why != nullptr) {
      *why = text("the input {} is {}, which does not fit {}", quote(signature_[n].name),
                  given.type(), signature_[n].type);
    }
    return false;
  }
  return true;
}

std::optional<Sizes> ArgumentGuards::match(std::span<const Array> arguments,
                                           const MeasuredSizes& measured, std::string* why) const {
  Sizes symbols(traced_symbols_.size());
  std::fill_n(symbols.begin(), input_symbols_, -1);
  if (!bind_signature(arguments, symbols, why)) return std::nullopt;
  for (int n = 0; n < count(size_guards_); ++n) {
    for (const Guard& guard : size_guards_[n]) {
      if (!guard.holds(symbols)) return no_match(why, "it had assumed {}", guard);
    }
    if (n == count(derived_symbols_)) break;
    const std::optional<int64_t> value = derived_symbols_[n].value(arguments, symbols);
    if (!value) {
      return no_match(why, "a size from {} has changed its sign or is out of range",
                      describe_sources(derived_symbols_[n].function));
    }
    symbols[input_symbols_ + n] = *value;
  }
  for (const ValueGuard& guard : value_guards_) {
    if (guard.holds(arguments, symbols)) continue;
    return no_match(why, "a value from {} decides an axis, a mode or a branch, and has changed",
                    why != nullptr ? describe_sources(guard.function) : "");
  }
  if (measured.empty()) return symbols;
  KnownSymbols known{.early = count(symbols), .example = symbols, .measured = measured};
  for (const SizeOrigin& origin : late_origins_) known.add_late_symbol(origin);
  for (const Guard& guard : late_decisions_) {
    if (known.holds(guard).value_or(true)) continue;
    return no_match(why, "it had assumed {} of a size that comes from data", guard);
  }
  return symbols;
}

MeasuredSizes ArgumentGuards::by_origin(const std::map<int, int64_t>& late_symbols) const {
  MeasuredSizes measured;
  for (const auto& [symbol, value] : late_symbols) {
    measured.emplace(late_origins_.at(symbol - count(traced_symbols_)), value);
  }
  return measured;
}

}  // namespace plait

#pragma once

#include "frontends/importing.h"
#include "frontends/paddle/program.h"
#include "ops/core/core.h"

namespace plait::paddle {

/// A value is a list of tensors. One that is a tensor has one, and one that is absent has none.
using Values = std::vector<Tensors>;

/// One operation, as the function that translates it sees it. An attribute that this does not ask
/// for could change the result, so `finish` refuses it.
class Call {
 public:
  Call(const Operation& operation, Values given, frontends::Import& own_import)
      : inputs(std::move(given)), import(own_import), unread_(operation.attributes) {}

  bool has_input(int n) const { return n < count(inputs) && !inputs[n].empty(); }
  const Tensors& list(int position) const;
  const Tensor& input(int position) const;
  std::optional<Tensor> optional_input(int position) const {
    return has_input(position) ? std::optional(input(position)) : std::nullopt;
  }
  Tensors inputs_from(int first) const {
    return map_each(sequence(first, count(inputs)), [&](int n) { return input(n); });
  }
  /// An input of one element, in rank 0.
  Tensor scalar(int position) const { return reshape(input(position), {}); }
  /// The integers of an input, which may be a list, as tensors of rank 0 or as formulas.
  Tensors elements(int position) const;
  Shape sizes(int position) const;
  /// These are for inputs that must be known to build the graph.
  Sizes integers(int position) const;
  int64_t integer(int position) const {
    return import.tracer.value_of(ops::cast(scalar(position), DType::Int64)).at(0).integer();
  }

  int64_t integer(std::string_view name) { return take<int64_t>(name); }
  bool flag(std::string_view name) { return integer(name) != 0; }
  std::string word(std::string_view name) { return take<std::string>(name); }
  Sizes integers(std::string_view name) { return take<Sizes>(name); }
  std::vector<double> reals(std::string_view name);
  double real(std::string_view name);
  /// The attribute "dtype", unless it leaves the type open.
  std::optional<DType> dtype();
  bool has_attribute(std::string_view name) const { return unread_.contains(name); }
  void ignore(std::initializer_list<const char*> names) {
    for (const char* name : names) unread_.erase(name);
  }
  void finish();

  const Values inputs;
  frontends::Import& import;

 private:
  Attribute take_any(std::string_view name);

  template <class T>
  T take(std::string_view name) {
    const Attribute value = take_any(name);
    if (!std::holds_alternative<T>(value))
      fail<FormatError>("the attribute {} is missing or has the wrong type", quote(name));
    return std::get<T>(value);
  }

  decltype(Operation::attributes) unread_;
};

/// The first results of an operation. Those after them serve only its gradient.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Tensor tensor) : values{{std::move(tensor)}} {}
  Results(Values given) : values(std::move(given)) {}
  // NOLINTEND(google-explicit-constructor)

  Values values;
};

using Translation = std::function<Results(Call&)>;
using OperatorTable = std::map<std::string, Translation, std::less<>>;

OperatorTable math_operators();
OperatorTable shape_operators();
OperatorTable indexing_operators();
OperatorTable layer_operators();

}  // namespace plait::paddle

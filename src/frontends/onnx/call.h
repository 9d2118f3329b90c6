#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "frontends/onnx/proto.h"
#include "frontends/values.h"
#include "program/tracer.h"

namespace plait::onnx {

using namespace frontends;  // NOLINT(google-build-using-namespace)

using Subgraph = std::function<Values(const Values& inputs)>;

/// What a node can ask of the graph that it is in.
class Surroundings {
 public:
  virtual ~Surroundings() = default;

  virtual Tracer& tracer() const = 0;
  virtual Subgraph subgraph(const GraphProto& graph) = 0;
  virtual Tensor random_key(std::optional<double> seed) = 0;
};

/// One node, as the function that translates its operator sees it.
///
/// A Call notes which inputs and attributes are asked for. One that is left over would change the
/// result in a way that the translation does not know of, so finish() refuses it.
class Call {
 public:
  using Inputs = std::vector<std::optional<Value>>;

  Call(const NodeProto& node, Inputs inputs, Attributes attributes, int64_t opset,
       Surroundings& surroundings);

  /// The version of the operator's own domain.
  int64_t opset() const { return opset_; }
  int input_count() const { return count(inputs_); }
  int output_count() const { return count(node_.outputs); }
  bool has_output(int position) const {
    return position < output_count() && !node_.outputs[position].empty();
  }
  Tracer& tracer() const { return surroundings_.tracer(); }

  bool has_input(int position) const;
  const Value& value(int position) const;
  /// The inputs from `first` on.
  Values values(int first) const;
  const Tensor& input(int position) const { return value(position).tensor(); }
  std::optional<Tensor> optional_input(int position) const {
    return has_input(position) ? std::optional(input(position)) : std::nullopt;
  }
  const Tensor& input_of_one_element(int position) const;
  /// All the inputs, of which there must be at least one.
  Tensors inputs() const;
  /// Refuses inputs that ONNX wants alike, and that Plait's own operator would promote.
  void check_one_element_type() const;

  /// The elements of an integer input as formulas. They may depend on data.
  Shape sizes(int position) const { return tracer().sizes_of(input(position)); }
  /// As `sizes`, for a list with a size for each axis, whose length alone may be past the limit.
  Shape shape(int position) const;
  /// The elements of an input that must be known to build the graph.
  Sizes integers(int position) const;
  /// An input of one number that must be known to build the graph.
  Scalar scalar(int position) const;

  /// Whether the attribute is there and has not been asked for.
  bool has_attribute(std::string_view name) const { return unread_.contains(name); }

  template <class T>
  std::optional<T> find(std::string_view name) {
    const std::optional<Attribute> value = take(name);
    if (!value) return std::nullopt;
    if (!std::holds_alternative<T>(*value)) fail_attribute(name, "has the wrong type");
    return std::get<T>(*value);
  }

  template <class T>
  T required(std::string_view name) {
    const std::optional<T> value = find<T>(name);
    if (!value) fail_attribute(name, "is missing");
    return *value;
  }

  int64_t integer(std::string_view name, int64_t otherwise) {
    return find<int64_t>(name).value_or(otherwise);
  }
  bool flag(std::string_view name, bool otherwise = false) {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  double real(std::string_view name, double otherwise) {
    return find<double>(name).value_or(otherwise);
  }
  /// One of `choices`, and the first of them if it is not given.
  std::string choice(std::string_view name, const std::vector<std::string>& choices);
  /// As `choice`, but gives the enumerator that has the same place as the choice.
  template <class Enumeration>
  Enumeration enumerator(std::string_view name, const std::vector<std::string>& choices) {
    const auto chosen = std::ranges::find(choices, choice(name, choices));
    return static_cast<Enumeration>(chosen - choices.begin());
  }
  /// A list that was an attribute in older opsets and is an input in newer ones.
  std::optional<Shape> list(std::string_view name, int position);
  Shape required_list(std::string_view name, int position);
  std::optional<Sizes> axes(int position);
  /// Accepts an attribute that has no bearing on the result.
  void ignore(std::string_view name) { take(name); }

  /// All the attributes that have not been asked for.
  Attributes take_attributes() { return std::exchange(unread_, {}); }

  /// The graph in the attribute `name`, as a function. It captures from the graphs around it.
  Subgraph subgraph(std::string_view name);

  /// A key that is new in each call of the model and each round of a loop. With a
  /// `seed`, the keys are the same whenever the model is loaded.
  Tensor random_key(std::optional<double> seed) { return surroundings_.random_key(seed); }

  void finish() const;

 private:
  std::optional<Attribute> take(std::string_view name);
  [[noreturn]] static void fail_attribute(std::string_view name, std::string_view problem);

  const NodeProto& node_;
  Inputs inputs_;
  /// One more than the highest position asked about.
  mutable int known_inputs_ = 0;
  Attributes unread_;
  int64_t opset_;
  Surroundings& surroundings_;
};

}  // namespace plait::onnx

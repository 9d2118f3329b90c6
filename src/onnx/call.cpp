#include "onnx/call.h"

#include "base/text.h"

namespace plait::onnx {

Call::Call(const NodeProto& node, Inputs inputs, Attributes attributes, int64_t opset,
           Tracer& tracer, GraphImporter import_graph)
    : node_(node),
      inputs_(std::move(inputs)),
      unread_(std::move(attributes)),
      opset_(opset),
      tracer_(tracer),
      import_graph_(std::move(import_graph)) {}

bool Call::has_input(int position) const {
  known_inputs_ = std::max(known_inputs_, position + 1);
  return position < count(inputs_) && inputs_[position];
}

const Tensor& Call::input(int position) const {
  if (has_input(position)) return *inputs_[position];
  fail<FormatError>("input {} is missing", position);
}

Tensors Call::inputs() const {
  return map_each(sequence(0, std::max(count(inputs_), 1)),
                  [&](int position) { return input(position); });
}

void Call::check_one_element_type() const {
  for (const std::optional<Tensor>& other : inputs_) {
    if (!other || other->dtype() == input(0).dtype()) continue;
    fail<ArgumentError>("the element types differ: {} and {}", type_of(input(0)), type_of(*other));
  }
}

Sizes Call::integers(int position) const { return map_each(sizes(position), specialize); }

Scalar Call::scalar(int position) const {
  if (!assume_equal(element_count(shape_of(input(position))), 1)) {
    fail<ArgumentError>("input {} must have one element, but is {}", position,
                        type_of(input(position)));
  }
  return tracer_.value_of(input(position)).at(0);
}

std::string Call::choice(std::string_view name, const std::vector<std::string>& choices) {
  std::string chosen = find<std::string>(name).value_or(choices[0]);
  if (contains(choices, chosen)) return chosen;
  fail<UnsupportedError>("the attribute {} is {}, and only {} are supported", quote(name),
                         quote(chosen), join(map_each(choices, quote)));
}

std::optional<Shape> Call::list(std::string_view name, int position) {
  const std::optional<Sizes> values = find<Sizes>(name);
  if (!has_input(position)) return values ? std::optional(to_shape(*values)) : std::nullopt;
  if (values) fail_attribute(name, "is given as an input too");
  return sizes(position);
}

std::optional<Sizes> Call::axes(int position) {
  const std::optional<Shape> values = list("axes", position);
  return values ? std::optional(map_each(*values, specialize)) : std::nullopt;
}

Tensors Call::import_subgraph(std::string_view name) {
  return import_graph_(*required<std::shared_ptr<const GraphProto>>(name), {});
}

TensorFunction Call::subgraph_function(std::string_view name) {
  return [this, graph = required<std::shared_ptr<const GraphProto>>(name)](const Tensors& inputs) {
    return import_graph_(*graph, inputs);
  };
}

void Call::finish() const {
  for (int position = known_inputs_; position < count(inputs_); ++position) {
    if (inputs_[position]) fail<FormatError>("the operator has no input {}", position);
  }
  if (unread_.empty()) return;
  fail<UnsupportedError>("the attribute {} is not supported", quote(unread_.begin()->first));
}

std::optional<Attribute> Call::take(std::string_view name) {
  const auto found = unread_.find(name);
  if (found == unread_.end()) return std::nullopt;
  return std::move(unread_.extract(found).mapped());
}

void Call::fail_attribute(std::string_view name, std::string_view problem) {
  fail<FormatError>("the attribute {} {}", quote(name), problem);
}

}  // namespace plait::onnx

#include "frontends/onnx/call.h"

#include "base/text.h"
#include "graph/known_values.h"

namespace plait::onnx {

Call::Call(const NodeProto& node, Inputs inputs, Attributes attributes, int64_t opset,
           Surroundings& surroundings)
    : node_(node),
      inputs_(std::move(inputs)),
      unread_(std::move(attributes)),
      opset_(opset),
      surroundings_(surroundings) {}

bool Call::has_input(int position) const {
  known_inputs_ = std::max(known_inputs_, position + 1);
  return position < count(inputs_) && inputs_[position];
}

const Value& Call::value(int position) const {
  if (has_input(position)) return *inputs_[position];
  fail<FormatError>("input {} is missing", position);
}

Values Call::values(int first) const {
  return map_each(sequence(first, count(inputs_)), [&](int position) { return value(position); });
}

const Tensor& Call::input_of_one_element(int position) const {
  const Tensor& x = input(position);
  if (assume_equal(element_count(shape_of(x)), 1)) return x;
  fail<ArgumentError>("input {} must have one element, but is {}", position, type_of(x));
}

Tensors Call::inputs() const {
  return map_each(sequence(0, std::max(count(inputs_), 1)),
                  [&](int position) { return input(position); });
}

void Call::check_one_element_type() const {
  for (const std::optional<Value>& other : inputs_) {
    if (!other || other->tensor().dtype() == input(0).dtype()) continue;
    fail<ArgumentError>("the element types differ: {} and {}", type_of(input(0)),
                        type_of(other->tensor()));
  }
}

Sizes Call::integers(int position) const {
  const Tensor& list = input(position);
  if (!is_integer(list.dtype()) || known_values(list)) return map_each(sizes(position), specialize);
  const Array array = tracer().value_of(list);
  Sizes numbers(array.size());
  for (int64_t n = 0; n < array.size(); ++n) numbers[n] = array.at(n).integer();
  return numbers;
}

Scalar Call::scalar(int position) const {
  const Tensor& x = input_of_one_element(position);
  if (x.dtype() == DType::String) {
    fail<ArgumentError>("input {} must be a number, but is {}", position, type_of(x));
  }
  return tracer().value_of(x).at(0);
}

std::string Call::choice(std::string_view name, const std::vector<std::string>& choices) {
  std::string chosen = find<std::string>(name).value_or(choices[0]);
  if (contains(choices, chosen)) return chosen;
  fail<UnsupportedError>("the attribute {} is {}, and only {} are supported", quote(name),
                         quote(chosen), join(map_each(choices, quote)));
}

Shape Call::shape(int position) const {
  check_rank(element_count(shape_of(input(position))).constant().value_or(0));
  return sizes(position);
}

std::optional<Shape> Call::list(std::string_view name, int position) {
  const std::optional<Sizes> listed = find<Sizes>(name);
  if (!has_input(position)) return listed ? std::optional(to_shape(*listed)) : std::nullopt;
  if (listed) fail_attribute(name, "is given as an input too");
  return sizes(position);
}

Shape Call::required_list(std::string_view name, int position) {
  const std::optional<Shape> values = list(name, position);
  if (!values) fail<FormatError>("the list {} is missing", quote(name));
  return *values;
}

std::optional<Sizes> Call::axes(int position) {
  std::optional<Sizes> listed = find<Sizes>("axes");
  if (!has_input(position)) return listed;
  if (listed) fail_attribute("axes", "is given as an input too");
  return integers(position);
}

Subgraph Call::subgraph(std::string_view name) {
  return surroundings_.subgraph(*required<std::shared_ptr<const GraphProto>>(name));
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

#include "frontends/paddle/call.h"

namespace plait::paddle {

const Tensors& Call::list(int position) const {
  if (!has_input(position)) fail<FormatError>("input {} is missing", position);
  return inputs[position];
}

const Tensor& Call::input(int position) const {
  if (list(position).size() > 1) fail<FormatError>("input {} is a list, not a tensor", position);
  return list(position)[0];
}

Tensors Call::elements(int position) const {
  Tensors all;
  for (const Tensor& piece : list(position))
    all = joined(std::move(all), import.tracer.elements_of(piece));
  return all;
}

Shape Call::sizes(int position) const {
  Shape all;
  for (const Tensor& piece : list(position))
    all = joined(std::move(all), import.tracer.sizes_of(piece));
  check_rank(count(all) / 2);
  return all;
}

Sizes Call::integers(int position) const {
  return map_each(elements(position),
                  [&](const Tensor& x) { return import.tracer.value_of(x).at(0).integer(); });
}

Attribute Call::take_any(std::string_view name) {
  const auto found = unread_.find(name);
  return found == unread_.end() ? Attribute() : std::move(unread_.extract(found).mapped());
}

std::vector<double> Call::reals(std::string_view name) {
  const Attribute value = take_any(name);
  if (const auto* list = std::get_if<std::vector<double>>(&value)) return *list;
  if (const auto* list = std::get_if<Sizes>(&value)) return {list->begin(), list->end()};
  if (const auto* number = std::get_if<double>(&value)) return {*number};
  if (const auto* number = std::get_if<int64_t>(&value)) return {static_cast<double>(*number)};
  fail<FormatError>("the attribute {} is missing or is no number", quote(name));
}

double Call::real(std::string_view name) {
  const std::vector<double> list = reals(name);
  if (list.size() != 1) fail<FormatError>("the attribute {} must be one number", quote(name));
  return list[0];
}

std::optional<DType> Call::dtype() {
  const std::string name = has_attribute("dtype") ? word("dtype") : "Undefined";
  return name.starts_with("Undefined") ? std::nullopt : std::optional(dtype_named(name));
}

void Call::finish() {
  // These say where an operation came from, and where or by which library it runs.
  ignore({"chunk_id", "comp_op_name", "force_cpu", "op_callstack", "op_device", "op_namescope",
          "op_role", "persistable", "place", "stop_gradient", "use_cudnn", "use_mkldnn",
          "use_onednn"});
  if (!unread_.empty())
    fail<UnsupportedError>("the attribute {} is not supported", quote(unread_.begin()->first));
}

}  // namespace plait::paddle

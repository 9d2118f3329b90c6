#include "plait/debug.h"

#include <iostream>

#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/control_flow.h"
#include "graph/evaluation.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "passes/passes.h"
#include "runtime/builtins/externs.h"
#include "runtime/builtins/strings.h"
#include "trace/staging.h"

namespace plait {
namespace {

constexpr int64_t shown_elements = 32;

Function in_primitives(const Function& function) {
  const Function opened = simplify(decompose(function, [](const Composite&) { return false; }));
  return rewrite(opened, [](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
    if (!is_control_flow(node)) return std::nullopt;
    return Node::make(with_nested_functions(node, in_primitives), renamed(node.inputs), node.types);
  });
}

/// The receiver may keep the tensor, so it cannot share the plan's memory.
Tensor own_copy(const Array& array) {
  return constant(array.dtype == DType::String
                      ? with_own_strings(array)
                      : Array::copy_of(array.dtype, array.sizes, array.bytes()));
}

std::string element_text(const Array& array, int64_t position) {
  if (array.dtype == DType::String) return quote(string_at(array, position));
  if (!is_complex(array.dtype)) return to_string(array.at(position));
  return text("{}{:+}i", array.at(position).real(), array.at(position).imaginary());
}

}  // namespace

std::vector<std::string> primitives() {
  std::vector<std::string> names{"input",  "constant", "literal", "iota",    "reindex",
                                 "concat", "contract", "gather",  "scatter", "sort",
                                 "extern", "branch",   "while",   "bind"};
  for (int op = 0; op <= static_cast<int>(MapOp::Call); ++op) {
    names.push_back(to_string(static_cast<MapOp>(op)));
  }
  for (const char* kind : {"reduce", "scan", "scatter"}) {
    for (const MapOp op : {MapOp::Add, MapOp::Multiply, MapOp::Maximum, MapOp::Minimum}) {
      names.push_back(text("{}_{}", kind, op));
    }
  }
  return names;
}

std::string lower(const TensorFunction& function, const Tensors& arguments) {
  const Assumptions assumptions(Sizes{});
  return print(in_primitives(stage(placeholders_like(arguments), function).function),
               /*with_origins=*/true);
}

void inspect(const Tensors& tensors, std::function<void(const Tensors&)> receive) {
  if (runs_once()) {
    Tensors known;
    for (const Tensor& tensor : tensors) {
      if (const std::optional<Tensor> value = with_known_inputs(tensor)) known.push_back(*value);
    }
    if (known.size() == tensors.size()) {
      eval(known);
      return receive(known);
    }
  }
  static std::atomic<int64_t> receivers = 0;
  const std::string name = text("inspect {}", ++receivers);
  register_host_function(
      name, [receive = std::move(receive)](std::span<const Array> inputs,
                                           std::span<const Array> token, const Attributes&) {
        Scalar::from_integer(0, DType::Int64).store(token[0].data(), 0);
        receive(map_each(inputs, own_copy));
      });
  add_effect(Node::make(Extern{name, {{std::string(effect_mark), int64_t{1}}}}, tensors,
                        {{DType::Int64, {}}})[0]);
}

void print(const std::string& label, const Tensor& tensor) {
  inspect({tensor}, [label](const Tensors& values) {
    std::cout << text("{} {}\n", label, values[0]) << std::flush;
  });
}

std::string to_string(const Tensor& tensor) {
  if (!with_known_inputs(tensor)) return text("{} (traced)", type_of(tensor));
  const Array& array = elements_of(tensor);
  std::vector<std::string> elements;
  for (int64_t n = 0; n < std::min(array.size(), shown_elements); ++n) {
    elements.push_back(element_text(array, n));
  }
  if (array.size() > shown_elements) elements.emplace_back("...");
  return text("{} {{{}}}", type_of(tensor), join(elements));
}

}  // namespace plait

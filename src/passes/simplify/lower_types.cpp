#include "base/narrow_types.h"
#include "graph/control_flow.h"
#include "graph/printer.h"
#include "ops/core/core.h"
#include "ops/quantization/bit_fields.h"
#include "passes/passes.h"
#include "passes/simplify/complex_parts.h"

// Kernels know nothing of four kinds of element. Each has one form in memory, and one to work in:
//
//   complex          a last axis of two reals     two real tensors
//   packed integer   uint8, several to a byte     int8 or uint8, wrapped after each step
//   narrow float     uint8, perhaps packed too    its bits as uint8, and float32 to compare
//   string           uint64, an address           the same

namespace plait {

using namespace ops;

namespace {

bool is_special(DType dtype) {
  return is_complex(dtype) || unpacked_type(dtype) != dtype || dtype == DType::String;
}

bool touches_special_types(const Node& node) {
  return std::ranges::any_of(joined(node.results(), node.inputs), is_special, &Tensor::dtype);
}

bool uses_special_types(const Function& function) {
  const auto uses = [](const Node* node) {
    const auto* composite = node->as<Composite>();
    return std::ranges::any_of(node->types, is_special, &TensorType::dtype) ||
           (composite != nullptr && uses_special_types(composite->body));
  };
  return std::ranges::any_of(topological_order(joined(function.inputs, function.outputs)), uses);
}

DType working_type(DType dtype) {
  return dtype == DType::String ? DType::UInt64 : unpacked_type(real_type(dtype));
}

TensorType storage_type(const TensorType& type) {
  if (is_packed(type.dtype)) return {DType::UInt8, {byte_count(type)}};
  return {working_type(type.dtype), is_complex(type.dtype) ? joined(type.shape, {2}) : type.shape};
}

/// Keeps the bits that the packed integer type `dtype` has.
Tensor wrapped_to(const Tensor& x, DType dtype) {
  const int spare = 8 - bit_width(dtype);
  return (x << spare) >> spare;
}

Tensor clipped_to(const Tensor& x, DType dtype) {
  return clip(x, Scalar::lowest(dtype).integer(), Scalar::highest(dtype).integer());
}

Tensors unpack(const Tensor& stored, const TensorType& type) {
  const Indices at = identity_indices(type.shape);
  if (is_complex(type.dtype)) {
    return {reindex(stored, type.shape, joined(at, {0})),
            reindex(stored, type.shape, joined(at, {1}))};
  }
  if (!is_packed(type.dtype)) return {stored};
  const Tensor bits =
      read_fields(stored, bit_width(type.dtype), type.shape, {flatten_index(at, type.shape)});
  return {is_signed_integer(type.dtype) ? wrapped_to(cast(bits, DType::Int8), type.dtype) : bits};
}

Tensor pack(const Tensors& parts, const TensorType& type) {
  if (is_complex(type.dtype)) {
    const auto column = [&](const Tensor& part) {
      return reindex(part, joined(type.shape, {1}), identity_indices(type.shape));
    };
    return concat_pieces(map_each(parts, column), count(type.shape));
  }
  if (!is_packed(type.dtype)) return parts[0];
  const Expr size = element_count(type.shape);
  if (size == 0) return zeros_of(storage_type(type));
  const int width = bit_width(type.dtype);
  const Tensor bits = cast(parts[0], DType::UInt8) & ((1 << width) - 1);
  const Tensor row = reindex(bits, {size}, unflatten_index(Expr::index(0, size), type.shape));
  const Shape bytes = storage_type(type).shape;
  return reindex(pack_fields(row, width, DType::UInt8), bytes, identity_indices(bytes));
}

/// Rewrites an input or a host step for operands and results in their storage form.
Operation on_stored_values(const Node& node, std::vector<Array>& strings) {
  const auto lowered = [&](const Function& nested) { return lower_types(nested, strings); };
  if (is_control_flow(node)) return with_nested_functions(node, lowered);
  Operation operation = node.operation;
  if (auto* call = std::get_if<Extern>(&operation); call != nullptr && call->declared.empty()) {
    call->declared = joined(map_each(node.inputs, type_of), node.types);
  }
  return operation;
}

Tensors as_parts(const Tensors& values) {
  Tensors parts;
  for (const Tensor& x : values) {
    parts =
        joined(std::move(parts), is_complex(x.dtype()) ? Tensors{real(x), imag(x)} : Tensors{x});
  }
  return parts;
}

Tensors from_parts(const Tensors& parts, const Tensors& models) {
  auto next = parts.begin();
  return map_each(models, [&](const Tensor& model) {
    const Tensor& first = *next++;
    return is_complex(model.dtype()) ? complex(first, *next++) : first;
  });
}

/// A loop carries the parts of complex values apart, rather than interleave them in each round.
std::optional<Tensors> with_parts_carried(const Node& node, const Renaming& renamed) {
  const auto* loop = node.as<While>();
  if (loop == nullptr || std::ranges::none_of(node.types, is_complex, &TensorType::dtype) ||
      binds_within(node)) {
    return std::nullopt;
  }
  const Tensors operands = as_parts(renamed(node.inputs));
  const auto on_parts = [&](const Function& function) {
    return trace_like(operands, [&](const Tensors& parts) {
      return as_parts(call(function, from_parts(parts, node.inputs)));
    });
  };
  const int carried = count(as_parts(part(node.inputs, 0, loop->carried)));
  return from_parts(
      repeat_while({on_parts(loop->condition), on_parts(loop->body), carried, loop->bound},
                   operands),
      node.results());
}

class TypeLowering {
 public:
  explicit TypeLowering(std::vector<Array>& strings) : strings_(strings) {}

  Function run(const Function& function) {
    for (const Node* node : topological_order(joined(function.inputs, function.outputs))) {
      const OriginScope origin(node->origin);
      lower(*node);
    }
    return {stored(function.inputs), stored(function.outputs)};
  }

 private:
  Tensors stored(const Tensors& tensors) {
    return map_each(tensors, [&](const Tensor& tensor) {
      if (!stored_.contains(tensor)) stored_[tensor] = pack(parts_.at(tensor), type_of(tensor));
      return stored_.at(tensor);
    });
  }

  void set_stored(const Tensors& tensors, const Tensors& forms) {
    for (int n = 0; n < count(tensors); ++n) {
      stored_[tensors[n]] = forms[n];
      parts_[tensors[n]] = unpack(forms[n], type_of(tensors[n]));
    }
  }

  /// Gives part number `part` of each complex operand, and the working form of the others.
  Tensors operands(const Node& node, int part = 0) const {
    return map_each(node.inputs, [&](const Tensor& operand) {
      return parts_.at(operand)[is_complex(operand.dtype()) ? part : 0];
    });
  }

  void lower(const Node& node) {
    if (!touches_special_types(node)) {
      set_stored(node.results(),
                 node.inputs.empty() ? node.results() : node.with_inputs(operands(node)));
    } else if (node.as<Constant>() != nullptr) {
      set_stored(node.results(), {stored_constant(array_of(node.result()))});
    } else if (node.as<Input>() != nullptr || is_host_step(node)) {
      set_stored(node.results(), Node::make(on_stored_values(node, strings_), stored(node.inputs),
                                            map_each(node.types, storage_type)));
    } else if (is_complex(node.types[0].dtype) || node.as<Map>() == nullptr ||
               !is_complex(node.inputs[0].dtype())) {
      parts_[node.result()] = in_working_form(node);
    } else {
      parts_[node.result()] = {real_from_complex(node)};
    }
  }

  Tensor stored_constant(const Array& array) {
    const TensorType type = storage_type(array.type());
    if (array.dtype == DType::String) strings_.push_back(array);
    return constant(Array{type.dtype, evaluate(type.shape, {}), array.memory});
  }

  Tensors in_working_form(const Node& node) const {
    const DType dtype = node.types[0].dtype;
    if (is_complex(dtype)) return complex_result(node);
    if (node.as<Sort>() != nullptr && !is_integer(node.inputs[0].dtype())) refuse(node);
    if (is_narrow_float(dtype)) return {narrow_float_result(node)};
    const Tensor result = node.as<Map>() != nullptr
                              ? map(*node.as<Map>(), numbers(node), working_type(dtype))
                              : part_of(node, 0);
    if (!is_packed(dtype)) return {result};
    const auto* reduction = node.as<Reduce>();
    const bool saturates =
        (is_map(node.result(), MapOp::Cast) && !is_integer(node.inputs[0].dtype())) ||
        (reduction != nullptr && reduction->op != MapOp::Add && reduction->op != MapOp::Multiply);
    return {saturates ? clipped_to(result, dtype) : wrapped_to(result, dtype)};
  }

  /// Gives the working form of each operand, but the value of a narrow float rather than its bits.
  Tensors numbers(const Node& node) const {
    return map_each(node.inputs, [&](const Tensor& operand) {
      const Tensor& form = parts_.at(operand)[0];
      return is_narrow_float(operand.dtype()) ? decode_floats(form, operand.dtype()) : form;
    });
  }

  /// Only a cast makes new values. Anything else may just move them.
  Tensor narrow_float_result(const Node& node) const {
    if (is_map(node.result(), MapOp::Cast)) {
      return encode_floats(numbers(node)[0], node.types[0].dtype);
    }
    if (node.as<Contract>() != nullptr || combining_op(node) ||
        (node.as<Map>() != nullptr && !is_map(node.result(), MapOp::Select))) {
      refuse(node);
    }
    return part_of(node, 0);
  }

  /// Applies the node's own operation to one part of each operand.
  Tensor part_of(const Node& node, int part) const {
    const TensorType type{working_type(node.types[0].dtype), node.types[0].shape};
    const Tensors inputs = operands(node, part);
    if (const auto* elementwise = node.as<Map>()) return map(*elementwise, inputs, type.dtype);
    if (node.as<Contract>() != nullptr) return contract(inputs[0], inputs[1]);
    return Node::make(node.operation, inputs, {type})[0];
  }

  Tensors complex_result(const Node& node) const {
    const Tensors real = operands(node, 0);
    const Tensors imaginary = operands(node, 1);
    if (node.as<Contract>() != nullptr) {
      return {contract(real[0], real[1]) - contract(imaginary[0], imaginary[1]),
              contract(real[0], imaginary[1]) + contract(imaginary[0], real[1])};
    }
    const auto* elementwise = node.as<Map>();
    if (elementwise == nullptr || elementwise->op == MapOp::Select) {
      if (combining_op(node).value_or(MapOp::Add) != MapOp::Add) refuse(node);
      return {part_of(node, 0), part_of(node, 1)};
    }
    if (elementwise->op == MapOp::Complex) return operands(node);
    const ComplexParts result = map_parts(
        elementwise->op, map_each(sequence(0, count(real)),
                                  [&](int n) { return ComplexParts{real[n], imaginary[n]}; }));
    return {result.real, result.imaginary};
  }

  Tensor real_from_complex(const Node& node) const {
    const MapOp op = node.as<Map>()->op;
    if (op == MapOp::Equal) return part_of(node, 0) & part_of(node, 1);
    if (op != MapOp::Real && op != MapOp::Imag) refuse(node);
    return operands(node, op == MapOp::Real ? 0 : 1)[0];
  }

  [[noreturn]] static void refuse(const Node& node) {
    refuse_type(operation_name(node), node.inputs[0].dtype());
  }

  std::vector<Array>& strings_;
  TensorMap<Tensors> parts_;
  TensorMap<Tensor> stored_;
};

}  // namespace

Function lower_types(const Function& function, std::vector<Array>& strings) {
  if (!uses_special_types(function)) return function;
  const Function opened = decompose(
      function, [](const Composite& composite) { return !uses_special_types(composite.body); });
  return TypeLowering(strings).run(rewrite(opened, with_parts_carried));
}

}  // namespace plait

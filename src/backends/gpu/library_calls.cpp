#include "backends/gpu/library_calls.h"

#include "backends/work.h"
#include "ops/core/core.h"

// A call's one part is its definition for the code generator.

namespace plait::gpu {
namespace {

const Composite& call_in(const kernel::Request& request) {
  return *as<Composite>(request.group.body.outputs[0]);
}

Tensor source_of(const Tensor& tensor) {
  return as_view(tensor) != nullptr ? input_of(tensor) : tensor;
}

}  // namespace

std::string to_string(const LibraryCall& call) {
  const auto operand_text = [](const LibraryOperand& operand) {
    return text("{} in buffer {} at {} [{}] by [{}]", operand.dtype, operand.buffer, operand.offset,
                join(operand.sizes), join(operand.strides));
  };
  return text("kind {}, bias {}, {}, window [{}], scale {}, causal {}, result by [{}]",
              static_cast<int>(call.kind), call.has_bias,
              join(map_each(call.operands, operand_text)), join(call.window), call.scale,
              call.is_causal, join(call.result_strides));
}

LibraryCall LibraryCall::of(const kernel::Request& request) {
  LibraryCall found = call_in(request).attributes.as<LibraryCall>();
  const std::vector<int> buffers = buffers_of_call(request.group);
  for (LibraryOperand& operand : found.operands) operand.buffer = buffers[operand.buffer];
  return found;
}

kernel::Request generated_form_of(const kernel::Request& request) {
  const Composite& whole = call_in(request);
  const auto& attributes = whole.attributes.as<LibraryCall>();
  const bool is_attention = attributes.kind == LibraryCall::Kind::Attention;
  kernel::Request generated = request;
  generated.group.schedule = is_attention ? Schedule::Attention : Schedule::Contraction;
  generated.group.body.outputs =
      call(whole.parts[0], Node::of(request.group.body.outputs[0]).inputs);
  generated.strides.back() = attributes.result_strides;
  return generated;
}

bool is_worth_a_call(const Expr& multiplications) {
  constexpr int64_t open_size = 64;
  return estimate(multiplications, open_size) >= 1 << 20;
}

std::optional<LibraryOperand> strided_operand(const Tensor& tensor, const Indices& indices,
                                              const Indices& variables) {
  const Reindex* view = as_view(tensor);
  const Indices at = view != nullptr ? substitute_indices(view->indices, indices) : indices;
  Expr offset = flatten_index(at, shape_of(source_of(tensor)));
  const std::optional<Shape> strides = extract_strides(offset, variables);
  if (!strides) return std::nullopt;
  return LibraryOperand{0, tensor.dtype(), offset, extents_of(variables), *strides};
}

Tensor make_library_call(LibraryCall call, const Tensors& given, const Definition& definition,
                         const Sizes& order) {
  const Tensors sources = map_each(given, source_of);
  const Function generated = trace(map_each(sources, type_of), [&](Tensors inputs) {
    for (int n = 0; n < count(inputs); ++n) {
      if (const Reindex* view = as_view(given[n]))
        inputs[n] = reindex(inputs[n], shape_of(given[n]), view->indices);
    }
    return definition(inputs);
  });
  const Shape& shape = shape_of(generated.outputs[0]);
  const Sizes axes = order.empty() ? ops::listed_axes({}, count(shape)) : order;
  Sizes inverse(axes.size());
  for (int n = 0; n < count(axes); ++n) inverse[axes[n]] = n;
  const Shape stored_strides =
      row_major_strides(map_each(axes, [&](int64_t axis) { return shape[axis]; }));
  call.result_strides = map_each(inverse, [&](int64_t place) { return stored_strides[place]; });
  const auto as_stored = [&](const Tensors& inputs) {
    return Tensors{ops::permute(plait::call(generated, inputs)[0], axes)};
  };
  const Tensor stored =
      composite(std::string(library_name), call, sources, as_stored, {generated})[0];
  return ops::permute(stored, inverse);
}

Function absorb_reshapes(const Function& function) {
  return rewrite(function, [](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
    if (!is_library_call(node)) return std::nullopt;
    const Tensors sources = map_each(renamed(node.inputs), [](const Tensor& operand) {
      return is_reshape(operand) ? input_of(operand) : operand;
    });
    Composite whole = *node.as<Composite>();
    for (Function* definition : {&whole.body, whole.parts.data()}) {
      *definition = trace(map_each(sources, type_of), [&](Tensors inputs) {
        for (int n = 0; n < count(inputs); ++n)
          inputs[n] = reshape(inputs[n], shape_of(node.inputs[n]));
        return call(*definition, inputs);
      });
    }
    const OriginScope scope(node.origin);
    return Node::make(std::move(whole), sources, node.types);
  });
}

bool is_vector_along(const Tensor& tensor, int axis) {
  const Reindex* view = as_view(tensor);
  if (view == nullptr) return false;
  const Shape& source = shape_of(input_of(tensor));
  const Expr& length = shape_of(tensor)[axis];
  return element_count(source) == length &&
         flatten_index(view->indices, source) == Expr::index(axis, length);
}

Tensor before_widening(const Tensor& tensor) {
  const Tensor source = source_of(tensor);
  if (!is_map(source, MapOp::Cast) || source.dtype() != DType::Float32 ||
      !is_half(input_of(source).dtype()))
    return tensor;
  const Reindex* view = as_view(tensor);
  return view != nullptr ? reindex(input_of(source), shape_of(tensor), view->indices)
                         : input_of(source);
}

bool is_soon_rounded(Tensor result, DType dtype, const Uses& uses) {
  constexpr int longest_chain = 4;
  for (int step = 0; step < longest_chain && result.dtype() != dtype; ++step) {
    if (uses.total(result) != 1 || uses.is_output(result)) return false;
    result = uses.users(result)[0]->result();
    if (as<Reindex>(result) == nullptr && !is_map(result, MapOp::Cast)) return false;
  }
  return result.dtype() == dtype;
}

}  // namespace plait::gpu

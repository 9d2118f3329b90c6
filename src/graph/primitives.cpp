#include "graph/primitives.h"

#include <atomic>
#include <mutex>

#include "base/narrow_types.h"
#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/known_values.h"
#include "graph/pending.h"
#include "graph/reading.h"
#include "platform/concurrency.h"
#include "platform/input_file.h"

namespace plait {
namespace {

Tensor make(Operation operation, Tensors inputs, TensorType type) {
  Tensor tensor = Node::make(std::move(operation), std::move(inputs), {std::move(type)})[0];
  if (std::optional<Tensor> folded = fold_known_values(tensor)) return *folded;
  limit_backlog(tensor);
  return tensor;
}

/// Another thread may be computing the view, which then lets go of what it shows.
bool see_through_pending_view(Reading& read) {
  // This copy outlives the lock, since letting go of it may free a user's memory.
  const Tensor view = read.tensor;
  const auto lock = lock_graph(view);
  return read.see_through_view();
}

}  // namespace

Shape to_formulas(const SizeList& sizes) {
  return map_each(sizes, [](const Size& size) { return size.formula(); });
}

Tensor input(std::string name, TensorType type) {
  return make(Input{std::move(name)}, {}, std::move(type));
}

Tensor constant(Array array, bool is_releasable) {
  static std::atomic<uint64_t> next_serial = 0;
  std::vector<TensorType> types;
  types.push_back(array.type());
  auto weight =
      std::make_shared<Weight>(Weight{next_serial++, is_releasable, std::move(array), {}});
  return Node::make(Constant{std::move(weight)}, {}, std::move(types))[0];
}

Tensor constant(Scalar value) {
  Array array = Array::uninitialized(value.dtype(), {});
  value.store(array.data(), 0);
  return constant(std::move(array));
}

Tensor literal(DType dtype, const Sizes& sizes, std::vector<Expr> values) {
  if (!is_static(values)) {
    return Node::make(Literal{std::move(values)}, {}, {{dtype, to_shape(sizes)}})[0];
  }
  Array array = Array::uninitialized(dtype, sizes);
  for (int position = 0; position < count(values); ++position) {
    Scalar::from_integer(values[position].offset(), dtype).store(array.data(), position);
  }
  return constant(std::move(array));
}

Tensor iota(Shape shape, Expr value) {
  return make(Iota{std::move(value)}, {}, {DType::Int64, std::move(shape)});
}

Tensor map(MapOp op, Tensors operands, DType result) {
  return map(Map{op}, std::move(operands), result);
}

Tensor map(const Map& operation, Tensors operands, DType result) {
  if (operation.op == MapOp::Cast && operands[0].dtype() == result) return operands[0];
  TensorType type{result, shape_of(operands[0])};
  return make(operation, std::move(operands), std::move(type));
}

Tensor stored_copy(const Tensor& source) { return map(MapOp::Copy, {source}, source.dtype()); }

Tensor transient(const Tensor& source) {
  return composite(std::string(transient_name), {}, {source}, std::identity())[0];
}

Tensor reindex(const Tensor& source, Shape shape, Indices indices) {
  Reading read{source, std::move(indices)};
  const Tensor& shown = read.tensor;
  do {
    if (shape == shape_of(shown) && read.indices == identity_indices(shape)) return shown;
  } while (see_through_pending_view(read));
  if (const auto* inner = as<Iota>(shown)) {
    const Expr composed = substitute_indices(inner->value, read.indices);
    if (!is_too_complex({composed})) return iota(std::move(shape), composed);
  }
  return make(Reindex{std::move(read.indices)}, {shown}, {shown.dtype(), std::move(shape)});
}

Tensor reindex_or(const Tensor& source, Shape shape, Indices indices, std::vector<Expr> conditions,
                  const Tensor& otherwise) {
  std::erase_if(conditions, is_nonnegative);
  if (conditions.empty()) return reindex(source, std::move(shape), std::move(indices));
  return make(Reindex{std::move(indices), std::move(conditions)}, {source, otherwise},
              {source.dtype(), std::move(shape)});
}

Tensor condition_mask(const Shape& shape, const std::vector<Expr>& conditions) {
  const auto truth = [](int value) { return constant(Scalar::from_integer(value, DType::Bool)); };
  return reindex_or(truth(1), shape, {}, conditions, truth(0));
}

Tensor in_type_of(const Tensor& value, const Tensor& model, std::string_view what) {
  if (type_of(value) == type_of(model)) return value;
  const Shape& shape = shape_of(model);
  if (value.dtype() != model.dtype() || !std::ranges::equal(shape_of(value), shape, assume_equal)) {
    fail<ArgumentError>("{} must be {}, not {}", what, type_of(model), type_of(value));
  }
  return reindex(value, shape, identity_indices(shape));
}

Tensor concat_pieces(Tensors pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  TensorType type = type_of(pieces[0]);
  type.shape[axis] = 0;
  for (const Tensor& piece : pieces) type.shape[axis] = type.shape[axis] + shape_of(piece)[axis];
  return make(Concat{axis}, std::move(pieces), std::move(type));
}

Tensor reduce(MapOp op, const Tensor& source, std::vector<int> axes) {
  TensorType type = type_of(source);
  std::erase_if(axes, [&](int axis) { return type.shape[axis] == 1; });
  if (axes.empty()) return source;
  std::ranges::sort(axes);
  for (const int axis : axes) type.shape[axis] = 1;
  return make(Reduce{op, std::move(axes)}, {source}, std::move(type));
}

Tensor contract(const Tensor& left, const Tensor& right) {
  TensorType type = type_of(left);
  type.shape.back() = shape_of(right).back();
  return make(Contract{arithmetic_type(type.dtype)}, {left, right}, type);
}

Tensor gather(const Tensor& source, Indices indices, std::vector<int> axes,
              const Tensors& positions) {
  return make(Gather{std::move(indices), std::move(axes)}, joined({source}, positions),
              {source.dtype(), shape_of(positions[0])});
}

Tensor scan(MapOp op, const Tensor& source, int axis) {
  return shape_of(source)[axis] == 1 ? source : make(Scan{op, axis}, {source}, type_of(source));
}

Tensor scatter_into(const Tensor& base, const Tensor& updates, Scatter where,
                    const Tensors& positions) {
  std::erase_if(where.conditions, is_nonnegative);
  return make(std::move(where), joined({base, updates}, positions), type_of(base));
}

Tensor sorting_positions(const Tensor& source, bool descending) {
  return make(Sort{descending}, {source}, {DType::Int64, shape_of(source)});
}

Tensors branch(const Tensor& selector, std::vector<Function> cases, const Tensors& operands) {
  TensorMap<int> first_position;
  std::vector<int> distinct;
  for (int n = 0; n < count(operands); ++n) {
    if (first_position.emplace(operands[n], n).second) distinct.push_back(n);
  }
  if (distinct.size() < operands.size()) {
    const auto firsts = map_each(operands, [&](const Tensor& x) { return first_position.at(x); });
    for (Function& body : cases) {
      body = {pick(body.inputs, distinct), call(body, pick(body.inputs, firsts))};
    }
  }
  std::vector<TensorType> types = map_each(cases[0].outputs, type_of);
  return Node::make(Branch{std::move(cases)}, joined({selector}, pick(operands, distinct)),
                    std::move(types));
}

Tensors repeat_while(While loop, Tensors operands) {
  // The results of unchanged values, from the last to the first. A loop always carries something.
  std::vector<std::pair<int, Tensor>> unchanged;
  for (int n = loop.carried - 1; n >= 0 && loop.carried > 1; --n) {
    if (!same(loop.body.outputs[n], loop.body.inputs[n])) continue;
    unchanged.emplace_back(n, operands[n]);
    for (Tensors* list : {&operands, &loop.condition.inputs, &loop.body.inputs}) {
      std::rotate(list->begin() + n, list->begin() + n + 1, list->end());
    }
    loop.body.outputs.erase(loop.body.outputs.begin() + n);
    --loop.carried;
  }
  std::vector<TensorType> types = map_each(loop.body.outputs, type_of);
  for (int stacked = loop.carried; stacked < count(types); ++stacked) {
    if (is_packed(types[stacked].dtype)) {
      fail<UnsupportedError>("a loop cannot stack {} values", dtype_name(types[stacked].dtype));
    }
    types[stacked].shape.insert(types[stacked].shape.begin(), *loop.bound);
  }
  Tensors results = Node::make(std::move(loop), std::move(operands), std::move(types));
  for (auto entry = unchanged.rbegin(); entry != unchanged.rend(); ++entry) {
    results.insert(results.begin() + entry->first, entry->second);
  }
  return results;
}

Function trace(const std::vector<TensorType>& types, const Definition& definition) {
  const Tensors inputs = map_each(types, [](const TensorType& type) { return input("", type); });
  return {inputs, definition(inputs)};
}

Tensors composite(std::string name, CompositeAttributes attributes, Tensors operands,
                  const Definition& definition, std::vector<Function> parts, Derivative derivative,
                  Batching batching) {
  Function body = trace_like(operands, definition);
  std::vector<TensorType> types = map_each(body.outputs, type_of);
  return Node::make(Composite{std::move(name), std::move(attributes), std::move(body),
                              std::move(parts), std::move(derivative), std::move(batching)},
                    std::move(operands), std::move(types));
}

bool is_library_call(const Node& node) {
  return as_composite(node.result(), library_name) != nullptr;
}

const Array& stored_array_of(const Tensor& tensor) {
  const auto* stored = as<Constant>(tensor);
  if (stored == nullptr || !stored->weight->array.memory) {
    fail<ArgumentError>("the elements of this {} have not been computed", type_of(tensor));
  }
  return stored->weight->array;
}

std::string digest_of(const Tensor& tensor) {
  static std::mutex mutex;
  Weight& weight = *as<Constant>(tensor)->weight;
  const auto remembered = [&](const std::string& found) {
    const ForkGuard guard(ForkGuard::Kind::Section);
    const std::scoped_lock lock(mutex);
    if (weight.digest.empty()) weight.digest = found;
    return weight.digest;
  };
  if (std::string known = remembered(""); !known.empty()) return known;
  const Array& array = weight.array;
  const bool is_readable = array.memory && array.device == nullptr && array.dtype != DType::String;
  return remembered(is_readable ? digest(as_text(array.bytes())) : text("#{}", weight.serial));
}

const Array& array_of(const Tensor& tensor) {
  const Array& stored = stored_array_of(tensor);
  if (stored.device == nullptr) return stored;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Array& copy = as<Constant>(tensor)->weight->host_copy;
  if (!copy.memory) copy = stored.on(nullptr);
  return copy;
}

const Reindex* as_view(const Tensor& tensor) {
  const auto* view = as<Reindex>(tensor);
  return view != nullptr && view->conditions.empty() ? view : nullptr;
}

bool pads_whole_lines(const Tensor& tensor) {
  const auto* view = as<Reindex>(tensor);
  if (view == nullptr || view->conditions.empty() || rank_of(tensor) == 0) return false;
  constexpr int shortest_line = 8;
  return !uses_index(view->conditions, rank_of(tensor) - 1) &&
         shape_of(tensor).back().bounds().low >= shortest_line;
}

bool is_reshape(const Tensor& tensor) {
  const Reindex* view = as_view(tensor);
  if (view == nullptr) return false;
  const Shape& from = shape_of(input_of(tensor));
  const Shape& to = shape_of(tensor);
  return element_count(from) == element_count(to) &&
         flatten_index(view->indices, from) == flatten_index(identity_indices(to), to);
}

Shape shape_before_broadcast(const Tensors& tensors) {
  Shape core = shape_of(tensors[0]);
  for (int axis = 0; axis < count(core); ++axis) {
    const auto varies = [&](const Tensor& tensor) {
      if (const auto* positions = as<Iota>(tensor)) return uses_index(positions->value, axis);
      const Reindex* view = as_view(tensor);
      return view == nullptr || uses_index(view->indices, axis);
    };
    if (std::ranges::none_of(tensors, varies)) core[axis] = 1;
  }
  return core;
}

std::optional<Tensor> repeated_element(const Tensor& tensor) {
  const auto lock = lock_graph(tensor);
  const Tensor& source = as_view(tensor) != nullptr ? input_of(tensor) : tensor;
  return element_count(shape_of(source)) == 1 ? std::optional(source) : std::nullopt;
}

std::optional<Scalar> repeated_constant(const Tensor& tensor) {
  const std::optional<Tensor> element = repeated_element(tensor);
  if (!element || as<Constant>(*element) == nullptr) return std::nullopt;
  if (is_complex(tensor.dtype()) || tensor.dtype() == DType::String) return std::nullopt;
  return array_of(*element).at(0);
}

bool is_too_complex(const Indices& indices) {
  return std::ranges::any_of(
      indices, [](const Expr& index) { return index.complexity() > index_complexity_limit; });
}

}  // namespace plait

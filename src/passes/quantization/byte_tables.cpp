#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// A lookup in each lane costs about as much as this many operations on whole vectors.
constexpr int fewest_tabulated_maps = 10;

bool holds_bytes(const Tensor& x) { return x.dtype() == DType::UInt8 || x.dtype() == DType::Int8; }

/// A value that maps compute from one tensor of bytes and from numbers.
struct ByteFunction {
  Tensor bytes;
  /// The maps on the longest way from the bytes.
  int depth = 0;
};

class Tabulator {
 public:
  explicit Tabulator(const ScalarMap& apply) : apply_(apply) {}

  std::optional<Tensors> operator()(const Node& node, const Renaming& renamed) {
    const Tensor result = node.result();
    const std::optional<ByteFunction> found = as_byte_function(node);
    if (found) functions_.emplace(result, *found);
    if (!found || found->depth < fewest_tabulated_maps || !holds_bytes(result)) return std::nullopt;
    std::string table;
    for (const Scalar& value : values_of(result))
      table.push_back(static_cast<char>(value.integer()));
    const Tensor bytes = ops::cast(renamed(found->bytes), result.dtype());
    return Node::make(Map{MapOp::Table, table}, {bytes}, node.types);
  }

 private:
  std::optional<ByteFunction> as_byte_function(const Node& node) const {
    // The recursion of `values_of` goes no deeper than this.
    constexpr int most_maps = 200;
    if (node.as<Map>() == nullptr || node.as<Map>()->op >= MapOp::Call) return std::nullopt;
    std::optional<ByteFunction> found;
    for (const Tensor& operand : node.inputs) {
      if (repeated_constant(operand)) continue;
      const auto known = functions_.find(operand);
      if (known == functions_.end() && !holds_bytes(operand)) return std::nullopt;
      const ByteFunction own = known != functions_.end() ? known->second : ByteFunction{operand};
      if (own.depth == most_maps || (found && !same(found->bytes, own.bytes))) return std::nullopt;
      if (!found || own.depth >= found->depth) found = {own.bytes, own.depth + 1};
    }
    return found;
  }

  /// Gives the tensor's value for each bit pattern of its bytes.
  const std::vector<Scalar>& values_of(const Tensor& tensor) {
    if (const auto known = values_.find(tensor); known != values_.end()) return known->second;
    const std::optional<Scalar> number = repeated_constant(tensor);
    std::vector<const std::vector<Scalar>*> operands;
    if (functions_.contains(tensor)) {
      operands = map_each(Node::of(tensor).inputs, [&](const Tensor& x) { return &values_of(x); });
    }
    return values_[tensor] = map_each(sequence(0, 256), [&](int byte) {
             if (operands.empty())
               return number.value_or(
                   Scalar::from_integer(byte, DType::UInt8).cast(tensor.dtype()));
             const auto given =
                 map_each(operands, [&](const auto* values) { return (*values)[byte]; });
             return apply_(as<Map>(tensor)->op, given, tensor.dtype());
           });
  }

  const ScalarMap& apply_;
  TensorMap<ByteFunction> functions_;
  TensorMap<std::vector<Scalar>> values_;
};

}  // namespace

Function tabulate_bytes(const Function& function, const ScalarMap& apply) {
  Tabulator tabulator(apply);
  return rewrite(function, std::ref(tabulator));
}

}  // namespace plait

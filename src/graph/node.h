#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "base/containers.h"
#include "base/shape.h"
#include "graph/map_op.h"
#include "plait/tensor.h"
#include "runtime/array.h"

// The graph: a pure DAG of primitives. A Tensor is one result of a Node. In every index expression
// below, index number n stands for the position along axis n of the result.

namespace plait {

using Tensors = std::vector<Tensor>;

/// A graph with its boundary. Each input is an Input node.
struct Function {
  Tensors inputs;
  Tensors outputs;
};

/// The elements of a constant.
struct Weight {
  /// Tells weights apart in cache keys, where an address could come round again.
  uint64_t serial = 0;
  /// Whether only a model refers to it, so that a packed copy may replace it.
  bool is_releasable = false;
  /// Once released, the array has no memory, and `recipe` rebuilds it from the packed copy.
  Array array;
  Tensor recipe;
};

struct Input {
  std::string name;
};

struct Constant {
  std::shared_ptr<Weight> weight;
};

/// A small integer tensor whose elements depend on symbols, such as a shape.
struct Literal {
  std::vector<Expr> values;
};

/// Each element is an expression of its own position.
struct Iota {
  Expr value;
};

/// Elementwise. All inputs have the result's shape.
struct Map {
  MapOp op;
};

/// Any view: reads input 0 at `indices`. Where one of `conditions` is negative, the element is the
/// scalar input 1 instead.
struct Reindex {
  Indices indices;
  std::vector<Expr> conditions = {};
};

struct Concat {
  int axis;
};

/// The reduced axes, in ascending order, stay in the result with size 1.
struct Reduce {
  MapOp op;
  std::vector<int> axes;
};

/// [batch..., m, k] x [batch..., k, n], where a batch axis of the right operand may have size 1.
/// Views and maps in front of it give each operand its index map and prologue.
struct Contract {
  DType accumulator;
  /// When set, the right operand is packed as [batch..., n / panel_width, k, panel_width].
  int panel_width = 0;
};

/// Reads input 0 at `indices`, except that the position along `axes[n]` is the value of input
/// n + 1, which has the result's shape. Negative values wrap, and one out of range is an error.
struct Gather {
  Indices indices;
  std::vector<int> axes;
};

/// An inclusive running reduction.
struct Scan {
  MapOp op;
  int axis;
};

/// A named operator that keeps its definition until a backend has had the chance to claim it.
struct Composite {
  std::string name;
  std::vector<int64_t> attributes;
  Function body;
  /// Functions that it takes as parameters, such as attention's map from products to scores.
  std::vector<Function> parts = {};
};

enum class Schedule : uint8_t { Rows, Contraction, Attention, Scan, Interpreted };

/// Operations that run as one kernel. Its inputs and results are in memory, and nothing else is.
struct Group {
  Schedule schedule;
  Function body;
  /// For rows with reductions: the axes of the result that tell one row from another.
  std::vector<int> row_axes = {};
  /// Why each result is stored.
  std::vector<std::string> reasons = {};
};

using Operation = std::variant<Input, Constant, Literal, Iota, Map, Reindex, Concat, Reduce,
                               Contract, Gather, Scan, Composite, Group>;

struct Node : std::enable_shared_from_this<Node> {
  /// Makes a node exactly as given, with the current origin.
  static Tensors make(Operation operation, Tensors inputs, std::vector<TensorType> types);
  static const Node& of(const Tensor& tensor);
  static int result_of(const Tensor& tensor) { return tensor.result_; }
  static bool is_set(const Tensor& tensor) { return tensor.node_ != nullptr; }

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Tensor result(int position = 0) const;
  Tensors results() const;
  /// The same operation on other inputs of the same types.
  Tensors with_inputs(Tensors replacements) const;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }

  Operation operation;
  Tensors inputs;
  std::vector<TensorType> types;
  /// What the user calls this node, for messages and reports.
  std::string origin;
};

/// Gives its name to the nodes that this thread makes while it lives.
class OriginScope {
 public:
  explicit OriginScope(std::string origin);
  ~OriginScope();
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

 private:
  std::string previous_;
};

inline const TensorType& type_of(const Tensor& tensor) {
  return Node::of(tensor).types[Node::result_of(tensor)];
}
inline const Shape& shape_of(const Tensor& tensor) { return type_of(tensor).shape; }
inline int rank_of(const Tensor& tensor) { return count(shape_of(tensor)); }
inline const Tensor& input_of(const Tensor& tensor, int position = 0) {
  return Node::of(tensor).inputs[position];
}

/// The operation that makes `tensor`, if it is of this kind.
template <class Kind>
const Kind* as(const Tensor& tensor) {
  return Node::of(tensor).as<Kind>();
}
bool is_map(const Tensor& tensor, MapOp op);
const Composite* as_composite(const Tensor& tensor, std::string_view name);

/// Whether two tensors are the same result of the same node.
inline bool same(const Tensor& left, const Tensor& right) {
  return &Node::of(left) == &Node::of(right) && Node::result_of(left) == Node::result_of(right);
}

struct TensorIdentity {
  size_t operator()(const Tensor& tensor) const {
    return std::hash<const Node*>()(&Node::of(tensor)) + Node::result_of(tensor);
  }
  bool operator()(const Tensor& left, const Tensor& right) const { return same(left, right); }
};

template <class Value>
using TensorMap = std::unordered_map<Tensor, Value, TensorIdentity, TensorIdentity>;
using TensorSet = std::unordered_set<Tensor, TensorIdentity, TensorIdentity>;

}  // namespace plait

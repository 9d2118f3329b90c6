#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "base/containers.h"
#include "graph/composite_attributes.h"
#include "graph/map_op.h"
#include "plait/attributes.h"
#include "plait/tensor.h"
#include "runtime/memory/array.h"

// The graph: a pure DAG of primitives. A Tensor is one result of a Node. In every index expression
// below, index number n stands for the position along axis n of the result.

namespace plait {

/// A graph with its boundary. Each input is an Input node.
struct Function {
  Tensors inputs;
  Tensors outputs;
};

/// Says that an array is a KV cache with spare capacity along one axis.
struct KvStorage {
  KvStorage(int growing_axis, int64_t length) : axis(growing_axis), used(length) {}

  const int axis;
  /// How many positions along the axis some tensor may show. Only those after them may be written.
  std::atomic<int64_t> used;
};

/// The elements of a constant.
struct Weight {
  /// Tells weights apart in cache keys, where an address could come round again.
  uint64_t serial = 0;
  /// Whether only a model refers to the weight, so that a packed copy may replace it.
  bool is_releasable = false;
  /// Once released, the array has no memory, and `recipe` rebuilds it from the packed copy.
  Array array;
  Tensor recipe;
  /// Whether the memory belongs to a user, and so is never written.
  bool is_borrowed = false;
  /// The host's copy of an array on a device, once something has read it.
  Array host_copy = {};
  std::shared_ptr<KvStorage> kv_storage = nullptr;
  /// Empty until `digest_of` has been asked for it.
  std::string digest = {};
};

struct Input {
  std::string name;
  /// The value that the input stands for, where a transform has one to show to code that asks.
  Tensor known = {};
  /// Whether the input stands for an index of `compute`.
  bool is_axis = false;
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

/// An elementwise operation. All inputs have the result's shape.
struct Map {
  MapOp op;
  /// The name that a Call is registered under, or the values of a Table.
  std::string function = {};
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

/// How the right operand of a contraction is prepacked. It lies in panels of `panel_width` columns,
/// as [batch..., panels, k / k_group, row]. Within a row, each column has `k_group` consecutive
/// positions along K side by side.
struct PackedLayout {
  enum class Encoding : uint8_t {
    /// The operand is not prepacked.
    None,
    /// Numbers, in any type that converts to the accumulator's.
    Values,
    /// Bytes or bfloat16, of which a dot product multiplies a whole group at once.
    DotProducts,
    /// Codes for (code - zero_point) * scale, one to a byte.
    ByteCodes,
    /// Narrower codes, with a group in the bit fields of four bytes.
    FieldCodes,
  };
  /// The further inputs of a contraction with codes. Each is in panels too, with a row for every
  /// `block_size` positions along K.
  static constexpr int zero_points_input = 2;
  static constexpr int scales_input = 3;

  bool is_packed() const { return encoding != Encoding::None; }
  bool has_fields() const { return encoding == Encoding::FieldCodes; }
  bool has_codes() const { return encoding == Encoding::ByteCodes || has_fields(); }
  int code_bits() const { return has_fields() ? 32 / k_group : 8; }

  Encoding encoding = Encoding::None;
  int panel_width = 0;
  int k_group = 1;
  int64_t block_size = 0;
};

/// Multiplies [batch..., m, k] by [batch..., k, n], where a batch axis of the right operand may
/// have size 1. Views and maps in front of the node give each operand its index map and prologue.
struct Contract {
  DType accumulator;
  PackedLayout layout = {};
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

/// Combines each element of input 1 into a copy of input 0 by `op`, in row-major order, or
/// overwrites without an `op`. Here index number n stands for axis n of input 1. An element goes to
/// `indices`, except that its position along `axes[n]` is the value of input n + 2, as for a
/// Gather. An element for which a condition is negative goes nowhere.
struct Scatter {
  std::optional<MapOp> op;
  Indices indices;
  std::vector<int> axes;
  std::vector<Expr> conditions = {};
  /// Whether the result may share the memory of input 0, where nothing needs that afterwards.
  bool may_overwrite = false;
  /// Whether another node has checked the positions, so that the scatter cannot fail.
  bool is_checked = false;
};

/// The int64 positions that sort the last axis. The sort is stable, and NaN counts as the largest
/// value.
struct Sort {
  bool descending;
};

/// The arguments of a reverse derivative rule. All but `wanted` may be used as operands.
struct Backward {
  Tensors inputs;
  Tensors results;
  /// The cotangent of each result, which is unset where it is zero.
  Tensors cotangents;
  /// For each input, whether its cotangent will be used.
  std::vector<bool> wanted;
  /// For a branch, a loop or a checkpoint, the cotangents that its inputs have so far. The rule
  /// adds to those that are set.
  Tensors totals = {};
};

/// Gives a cotangent for each input, and may leave it unset if it is zero or not wanted.
using Derivative = std::function<Tensors(const Backward&)>;

/// A registered function on whole tensors.
struct Extern {
  std::string name;
  Attributes attributes = {};
  /// The types in which the function sees its inputs and results, if `lower_types` changed any.
  std::vector<TensorType> declared = {};
  /// The derivative of one of Plait's own functions. A user's is registered with the function.
  Derivative derivative = nullptr;
};

/// An attribute of an Extern that is there for its effect, and whose first result is a token.
constexpr std::string_view effect_mark = "is_effect";
/// An attribute of an effect that all ranks must have exactly once, and in the same order.
constexpr std::string_view collective_mark = "is_collective";

/// Runs the case that input 0, an int64 of rank 0, names, on the other inputs.
struct Branch {
  std::vector<Function> cases;
};

/// Replaces its first `carried` inputs by the first results of `body`, for as long as `condition`
/// gives true, but at most `bound` times. Both take all inputs. Any further result of the body is
/// stacked along a new axis of size `bound`, with zeros after the last round.
struct While {
  Function condition;
  Function body;
  int carried;
  std::optional<Expr> bound;
  /// Set if one kernel runs the whole loop. It has, for each result, the axis whose positions are
  /// independent and go to lanes and threads, or `no_axis`.
  std::optional<std::vector<int>> batch_axes = std::nullopt;
};
constexpr int no_axis = -1;

/// Gives the symbol the value of its input, an int64 of rank 0, which is also its result.
struct Bind {
  int symbol;
};

/// Gives an operator's results for a batch. Some of `operands` have the batch axis in front, and in
/// `all_batched` the others are repeated along it.
using Batching = std::function<Tensors(const Tensors& operands, const Tensors& all_batched)>;

/// A named operator that keeps its definition until a backend has had the chance to claim it.
struct Composite {
  std::string name;
  CompositeAttributes attributes;
  Function body;
  /// The functions that parametrise the operator, such as attention's map from products to scores.
  std::vector<Function> parts = {};
  /// The rule captures only attributes. If it is null, the body is differentiated.
  Derivative derivative = nullptr;
  /// If this is null, the body is batched, and no backend knows the result by its name.
  Batching batching = nullptr;
};

enum class Schedule : uint8_t {
  Rows,
  Contraction,
  PackedProduct,
  Attention,
  PagedAttention,
  Scan,
  Scatter,
  Sort,
  Fourier,
  TreeWalk,
  /// All rounds of a While.
  Loop,
  /// One call of a vendor's library.
  Library,
  /// A concatenation that runs no code: its inputs are written where they belong in its result.
  InPlaceConcat,
  Interpreted,
};

/// A backend's choice of kernel for a composite, as `Backend::claims` gives it. A composite that is
/// claimed for `Schedule::Rows` fuses with its readers, and any other gets a kernel to itself.
using Claims = std::function<std::optional<Schedule>(const Composite&)>;

/// Operations that run as one kernel. The group's inputs and results are in memory, and nothing
/// else is.
struct Group {
  Schedule schedule;
  Function body;
  /// The axes of the result that tell one row from another, in a Rows group with reductions.
  std::vector<int> row_axes = {};
  /// Why each result is stored.
  std::vector<std::string> reasons = {};
  /// How many positions along each axis are computed together, for a WinogradTransform.
  std::vector<int> unrolling = {};
};

using Operation =
    std::variant<Input, Constant, Literal, Iota, Map, Reindex, Concat, Reduce, Contract, Gather,
                 Scan, Scatter, Sort, Extern, Branch, While, Bind, Composite, Group>;

struct Node : std::enable_shared_from_this<Node> {
  /// Makes a node exactly as given, with the current origin.
  static Tensors make(Operation operation, Tensors inputs, std::vector<TensorType> types);
  /// A tensor that has been computed is its Constant from then on.
  static const Node& of(const Tensor& tensor);
  static int result_of(const Tensor& tensor) { return of(tensor).position_of(tensor); }
  static bool is_set(const Tensor& tensor) { return tensor.node_ != nullptr; }

  /// Whether `tensor` is the only way to reach its node.
  static bool is_sole_owner(const Tensor& tensor);

  /// Counts the nodes of all threads, so it tells what was made before what.
  static uint64_t next_serial();

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Tensor result(int position = 0) const;
  Tensors results() const;
  /// Gives the position of a tensor that `of` led to this node, even if another thread has computed
  /// it since.
  int position_of(const Tensor& tensor) const {
    return this == tensor.node_.get() ? tensor.result_ : 0;
  }
  /// Makes a node with the same operation on other inputs of the same types.
  Tensors with_inputs(Tensors replacements) const;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }

  // A walk reads only the next three members, which share a cache line.
  uint64_t serial = 0;
  mutable std::atomic<bool> is_computed = false;
  /// The operands. src/graph/pending.cpp empties the list once the node is computed.
  mutable Tensors inputs;

  Operation operation;
  std::vector<TensorType> types;
  /// The user's name for this node, for messages and reports.
  std::string origin;
  /// Whether the node depends on an Input or a symbol. Any other node can be computed on request.
  bool is_traced = false;
  /// Whether the node depends on an Input that is an axis.
  bool follows_axis = false;
  /// Whether the node was to be computed from memory that belongs to a user.
  bool reads_borrowed = false;
  /// Whether the node was made under a NanCheck.
  bool is_watched = false;

  /// A Constant for each result, once `is_computed` is set.
  mutable Tensors values;
  /// An estimate of what the uncomputed graph behind this node holds on to.
  mutable std::atomic<int64_t> backlog = 0;
};

/// Gives its name to the nodes that this thread makes while it lives.
class OriginScope {
 public:
  static const std::string& current();

  explicit OriginScope(std::string origin);
  ~OriginScope();
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

 private:
  std::string previous_;
};

/// This function is set during a NanCheck, and names the nodes that this thread makes outside any
/// OriginScope.
std::function<std::string()>& watcher();

/// The axes of input 0 along which a Gather or Scatter takes its positions from tensors.
std::vector<int> indexed_axes(const Node& node);

/// Whether the runtime carries the node out itself, on operands that are in memory.
bool is_host_step(const Node& node);

/// Whether the node is a contraction whose right operand is not prepacked.
inline bool is_plain_contraction(const Node& node) {
  const auto* product = node.as<Contract>();
  return product != nullptr && !product->layout.is_packed();
}

inline bool is_collective(const Node& node) {
  const auto* call = node.as<Extern>();
  return call != nullptr && call->attributes.contains(std::string(collective_mark));
}

inline const TensorType& type_of(const Tensor& tensor) {
  const Node& node = Node::of(tensor);
  return node.types[node.position_of(tensor)];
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
/// The attributes of a node that is a Composite.
template <class Struct>
const Struct& attributes_of(const Node& node) {
  return std::get<Composite>(node.operation).attributes.as<Struct>();
}

/// Whether two tensors are the same result of the same node.
inline bool same(const Tensor& left, const Tensor& right) {
  return &Node::of(left) == &Node::of(right) && Node::result_of(left) == Node::result_of(right);
}

struct TensorIdentity {
  /// Nodes that were made together are visited together, so they get neighbouring buckets.
  size_t operator()(const Tensor& tensor) const {
    return Node::of(tensor).serial + Node::result_of(tensor);
  }
  bool operator()(const Tensor& left, const Tensor& right) const { return same(left, right); }
};

template <class Value>
using TensorMap = std::unordered_map<Tensor, Value, TensorIdentity, TensorIdentity>;
using TensorSet = std::unordered_set<Tensor, TensorIdentity, TensorIdentity>;

}  // namespace plait

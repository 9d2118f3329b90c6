#include "passes/storage.h"

#include "graph/primitives.h"
#include "graph/rows.h"
#include "passes/epilogues.h"

namespace plait {
namespace {

// These bound the depth of the emitters' recursion, and the time that LLVM spends on one kernel.
constexpr int kernel_size_limit = 160;
constexpr int sweep_limit = 8;
constexpr int free_size_limit = 12;

/// One way in which a kernel reads a value.
struct Access {
  int kernel = 0;
  Indices indices;
  /// The same element is asked for many times, as by a broadcast or a contraction.
  bool is_repeated = false;
  /// Padding, a concatenation or a lookup decides whether or where the read happens.
  bool is_guarded = false;
  /// A view may leave some elements out.
  bool is_partial = false;

  friend bool operator==(const Access&, const Access&) = default;
};

/// What the chooser keeps for each kernel besides its outline.
struct Growth {
  int size = 0;
  int sweeps = 0;
};

bool repeats_elements(const Node& node, const Indices& indices) {
  const Shape& shape = node.types[0].shape;
  const auto is_unused = [&](int axis) { return !uses_index(indices, axis); };
  if (std::ranges::any_of(varying_axes(shape), is_unused)) return true;
  return node.inputs.size() == 1 &&
         element_count(shape) != element_count(shape_of(node.inputs[0])) &&
         is_nonnegative(element_count(shape) - element_count(shape_of(node.inputs[0])));
}

bool may_skip_elements(const Node& view) {
  const Shape& source = shape_of(view.inputs[0]);
  const Indices& indices = view.as<Reindex>()->indices;
  Shape read = view.types[0].shape;
  for (int axis = 0; axis < count(read); ++axis) {
    if (!uses_index(indices, axis)) read[axis] = 1;
  }
  return !view.as<Reindex>()->conditions.empty() || element_count(read) != element_count(source);
}

/// The result's axes that `indices` pick one element of `shape` by, if they do so plainly.
std::optional<std::vector<int>> plain_axes(const Indices& indices, const Shape& shape, int rank) {
  std::vector<int> axes;
  for (const int axis : varying_axes(shape)) {
    const Atom* variable = indices[axis].atom();
    if (variable == nullptr || variable->kind != Atom::Kind::Index || variable->id >= rank ||
        variable->left != shape[axis] || (!axes.empty() && variable->id <= axes.back())) {
      return std::nullopt;
    }
    axes.push_back(variable->id);
  }
  return axes;
}

/// Walks the graph from its outputs, so that every reader of a value is placed before the value.
class StorageChooser {
 public:
  explicit StorageChooser(const Function& function)
      : order_(topological_order(function.outputs)),
        uses_(function),
        epilogues_(find_epilogues(order_, uses_)) {
    for (const auto& [end, rest] : epilogues_) in_epilogue_.insert(rest.begin(), rest.end());
    for (const Node* node : order_) classify(*node);
  }

  std::vector<KernelOutline> choose() && {
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) place(**node);
    std::ranges::reverse(kernels_);
    return std::move(kernels_);
  }

 private:
  void classify(const Node& node) {
    const Tensor tensor = node.result();
    const auto* elementwise = node.as<Map>();
    const bool is_view = as_view(tensor) != nullptr;
    if (node.as<Reduce>() != nullptr) per_row_.insert(tensor);
    if (is_immediate(tensor)) free_size_[tensor] = 0;
    if (elementwise == nullptr && !is_view) return;
    const Expr elements = element_count(shape_of(tensor));
    int size = 1;
    for (const Tensor& operand : node.inputs) {
      size += free_size_.contains(operand) ? free_size_[operand] : free_size_limit;
      if (per_row_.contains(operand) && element_count(shape_of(operand)) == elements) {
        per_row_.insert(tensor);
      }
    }
    if (size <= free_size_limit && (is_view || elements == 1 || !is_costly(elementwise->op))) {
      free_size_[tensor] = size;
    }
  }

  void place(const Node& node) {
    const Tensor tensor = node.result();
    if (node.inputs.empty()) return;
    const std::vector<Access> reads = std::move(accesses_[tensor]);
    accesses_.erase(tensor);
    const std::optional<std::string> reason = reason_to_store(node, reads);
    if (reason) {
      start_kernel(node, uses_.is_output(tensor) ? "it is an output" : *reason);
    } else if (uses_.is_output(tensor) && !add_result(tensor, reads[0])) {
      start_kernel(node, "it is an output");
    } else {
      for (const Access& read : reads) compute_inside(node, read);
    }
  }

  /// Nothing if the value can be computed by its readers.
  std::optional<std::string> reason_to_store(const Node& node, const std::vector<Access>& reads) {
    const Tensor tensor = node.result();
    if (in_epilogue_.contains(tensor)) return std::nullopt;
    if (reads.empty()) return "it is an output";
    if (epilogues_.contains(tensor)) return "it ends the epilogue of a contraction";
    if (node.as<Composite>() != nullptr || node.as<Scan>() != nullptr) {
      return "it has a schedule of its own";
    }
    if (auto reason = reason_of_size(reads)) return reason;
    const bool is_free = as_view(tensor) != nullptr || free_size_.contains(tensor);
    if (is_free && !uses_.is_output(tensor)) return std::nullopt;
    const Access& read = reads[0];
    for (const Access& other : reads) {
      if (other.kernel != read.kernel) return "several kernels read it";
      if (other.indices != read.indices) return "it is read at several positions";
    }
    const auto any_read = [&](bool Access::* flag) {
      return std::ranges::any_of(reads, [&](const Access& other) { return other.*flag; });
    };
    if (node.as<Reduce>() != nullptr) {
      if (!any_read(&Access::is_guarded) && join_rows(node, read)) return std::nullopt;
      return "it is a reduction whose rows are not its reader's";
    }
    if (node.as<Gather>() != nullptr && any_read(&Access::is_partial)) {
      return "all its indices must be checked";
    }
    if (node.as<Concat>() != nullptr && any_read(&Access::is_guarded)) return "it is joined again";
    if (!any_read(&Access::is_repeated) || element_count(shape_of(tensor)) == 1) {
      return std::nullopt;
    }
    if (per_row_.contains(tensor) && join_rows(node, read)) return std::nullopt;
    return "each element is read many times";
  }

  std::optional<std::string> reason_of_size(const std::vector<Access>& reads) const {
    for (const Access& read : reads) {
      if (growth_[read.kernel].size >= kernel_size_limit) return "its reader is large enough";
      if (is_too_complex(read.indices)) return "its reader's indices are complex enough";
    }
    return std::nullopt;
  }

  /// Takes a value that is computed once for each row into the reading kernel, if the rows agree.
  bool join_rows(const Node& node, const Access& read) {
    KernelOutline& kernel = kernels_[read.kernel];
    if (kernel.schedule != Schedule::Rows) return false;
    const Shape& shape = shape_of(kernel.results[0]);
    const auto axes = plain_axes(read.indices, node.types[0].shape, count(shape));
    if (!axes || (kernel.row_axes && kernel.row_axes != axes)) return false;
    if (node.as<Reduce>() != nullptr) {
      // A row that is longer than the sweep would put unrelated work on one thread.
      const RowSpace space{shape, *axes};
      const Indices inner = space.inner_variables();
      if (!inner.empty() && inner != space.sweep_variables(node)) return false;
      if (growth_[read.kernel].sweeps++ >= sweep_limit) return false;
    }
    kernel.row_axes = axes;
    return true;
  }

  /// Lets the one kernel that reads an output store it on the way.
  bool add_result(const Tensor& tensor, const Access& read) {
    KernelOutline& kernel = kernels_[read.kernel];
    const Shape& shape = shape_of(kernel.results[0]);
    if (kernel.schedule != Schedule::Rows || shape_of(tensor) != shape ||
        read.indices != identity_indices(shape)) {
      return false;
    }
    kernel.results.push_back(tensor);
    kernel.reasons.emplace_back("it is an output");
    return true;
  }

  void start_kernel(const Node& node, const std::string& reason) {
    const Tensor tensor = node.result();
    KernelOutline kernel{Schedule::Rows, {tensor}, {reason}, std::nullopt};
    if (epilogues_.contains(tensor)) kernel.schedule = Schedule::Contraction;
    if (node.as<Composite>() != nullptr) kernel.schedule = Schedule::Attention;
    if (node.as<Scan>() != nullptr) kernel.schedule = Schedule::Scan;
    if (node.as<Reduce>() != nullptr) kernel.row_axes = varying_axes(shape_of(tensor));
    kernels_.push_back(std::move(kernel));
    growth_.emplace_back();
    compute_inside(node, {count(kernels_) - 1, identity_indices(shape_of(tensor))});
  }

  /// Passes a read of `node` on to its operands.
  void compute_inside(const Node& node, const Access& read) {
    ++growth_[read.kernel].size;
    for (int position = 0; position < count(node.inputs); ++position) {
      const Tensor& operand = node.inputs[position];
      if (Node::of(operand).inputs.empty()) continue;
      Access access = operand_access(node, position, read);
      std::vector<Access>& known = accesses_[operand];
      if (known.empty() || known.back() != access) known.push_back(std::move(access));
    }
  }

  Access operand_access(const Node& node, int position, Access read) const {
    if (node.as<Map>() != nullptr || node.as<Scan>() != nullptr) return read;
    if (node.as<Gather>() != nullptr && position > 0) return read;
    if (const auto* view = node.as<Reindex>(); view != nullptr && position == 0) {
      return {read.kernel, substitute_indices(view->indices, read.indices),
              read.is_repeated || repeats_elements(node, view->indices),
              read.is_guarded || !view->conditions.empty(),
              read.is_partial || may_skip_elements(node)};
    }
    if (const auto* concat = node.as<Concat>()) {
      for (const Tensor& before : part(node.inputs, 0, position)) {
        read.indices[concat->axis] = read.indices[concat->axis] - shape_of(before)[concat->axis];
      }
      read.is_guarded = true;
      return read;
    }
    if (node.as<Reduce>() != nullptr) {
      const KernelOutline& kernel = kernels_[read.kernel];
      const RowSpace space{shape_of(kernel.results[0]),
                           kernel.row_axes.value_or(std::vector<int>())};
      return {read.kernel, space.sweep_indices(node), false, false, read.is_partial};
    }
    // Attention copies its operands to scratch, so it reads them once in a long while. A
    // contraction reads its own again and again, and so may a lookup its table.
    const bool is_reread = node.as<Composite>() == nullptr;
    return {read.kernel, identity_indices(shape_of(node.inputs[position])), is_reread, is_reread};
  }

  const Nodes order_;
  const Uses uses_;
  const TensorMap<Tensors> epilogues_;
  TensorSet in_epilogue_;
  /// Reductions, and elementwise work on their results.
  TensorSet per_row_;
  /// Values that need no memory at all, with the number of operations that they take.
  TensorMap<int> free_size_;
  TensorMap<std::vector<Access>> accesses_;
  std::vector<KernelOutline> kernels_;
  std::vector<Growth> growth_;
};

}  // namespace

bool is_immediate(const Tensor& tensor) {
  if (as<Constant>(tensor) != nullptr) return element_count(shape_of(tensor)) == 1;
  return as<Iota>(tensor) != nullptr || as<Literal>(tensor) != nullptr;
}

std::vector<KernelOutline> choose_storage(const Function& function) {
  return StorageChooser(function).choose();
}

}  // namespace plait

#include "passes/fusion/fusion_planner.h"

#include <set>
#include <utility>

#include "graph/primitives.h"
#include "graph/rows.h"
#include "graph/winograd_transform.h"
#include "ops/classical/trees.h"
#include "passes/fusion/in_place_concats.h"
#include "passes/fusion/value_traits.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

// The limits bound the depth of the emitters' recursion, and the time that LLVM spends on one
// kernel. A random draw alone takes about 160 nodes.
constexpr int kernel_size_limit = 400;
constexpr int sweep_limit = 8;
/// More kernels than this share a value through memory rather than each computing it.
constexpr int recomputation_limit = 4;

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
  bool is_padded = false;

  friend bool operator==(const Access&, const Access&) = default;
};

/// What the planner keeps for each kernel besides its outline.
struct Growth {
  int size = 0;
  int sweeps = 0;
};

using Accesses = std::vector<Access>;

bool any_read(const Accesses& reads, bool Access::* flag) {
  return std::ranges::any_of(reads, [&](const Access& read) { return read.*flag; });
}

/// Whether the map is a few vector instructions, about as cheap as a store and a load.
bool is_inlined_function(const Node& node) {
  constexpr std::array functions{MapOp::Exp, MapOp::Tanh, MapOp::Erf, MapOp::Divide};
  return contains(functions, node.as<Map>()->op) && node.types[0].dtype == DType::Float32;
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

/// The axis of `shape`, not its last, of which each `length` positions read one whole line along
/// axis `line_axis` of a tensor.
std::optional<int> axis_along_line(Indices indices, int line_axis, int length, const Shape& shape) {
  const int inner = IndexAllocator(indices).fresh();
  const Expr along = std::exchange(indices[line_axis], 0);
  for (int axis = 0; axis < count(shape) - 1; ++axis) {
    if (!uses_index(along, axis)) continue;
    const Expr within = Expr::index(inner, length);
    const Expr position = Expr::index(axis, ceil_divide(shape[axis], length)) * length + within;
    const auto divided = [&](const Expr& index) { return replace_index(index, axis, position); };
    if (divided(along) == within && !uses_index(map_each(indices, divided), inner)) return axis;
  }
  return std::nullopt;
}

/// Walks the graph from its outputs, so that every reader of a value is placed before the value.
class FusionPlanner {
 public:
  FusionPlanner(const Function& function, const Claims& claims, const TensorSet& caches)
      : order_(topological_order(function.outputs)),
        uses_(function),
        epilogues_(find_epilogues(order_, uses_)),
        traits_(order_),
        claims_(claims),
        caches_(caches) {
    for (const auto& [end, rest] : epilogues_) in_epilogue_.insert(rest.begin(), rest.end());
  }

  std::vector<KernelOutline> choose() && {
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) place(**node);
    std::ranges::reverse(kernels_);
    return std::move(kernels_);
  }

 private:
  /// The schedule of the kernel that a node needs to itself, if it cannot be computed in another.
  std::optional<Schedule> own_schedule(const Node& node) const {
    if (node.as<Scan>() != nullptr) return Schedule::Scan;
    if (node.as<Scatter>() != nullptr) return Schedule::Scatter;
    if (node.as<Sort>() != nullptr) return Schedule::Sort;
    if (node.as<While>() != nullptr && !is_host_step(node)) return Schedule::Loop;
    const auto* whole = node.as<Composite>();
    if (whole == nullptr) return std::nullopt;
    const std::optional<Schedule> claimed = claims_ ? claims_(*whole) : std::nullopt;
    if (!claimed) fail<Error>("internal error: no kernel claims the composite {}", whole->name);
    return claimed != Schedule::Rows ? claimed : std::nullopt;
  }

  bool has_own_schedule(const Node& node) const { return own_schedule(node) || is_host_step(node); }

  void place(const Node& node) {
    poll_cancellation();
    const Tensor tensor = node.result();
    if (node.inputs.empty()) return;
    Accesses reads = std::move(accesses_[tensor]);
    accesses_.erase(tensor);
    if (!in_epilogue_.contains(tensor)) {
      std::optional<std::string> reason = reason_to_stand_alone(node, reads);
      if (!reason && is_winograd_transform(node)) {
        if (!unroll_reader(node, reads)) reason = "its reader cannot take whole lines of it";
      } else if (!reason && !is_computed_by_each(node, reads)) {
        reason = give_to_first_reader(node, reads);
      }
      if (reason) return start_kernel(node, uses_.is_output(tensor) ? "it is an output" : *reason);
    }
    for (const Access& read : reads) compute_inside(node, read);
  }

  std::optional<std::string> reason_to_stand_alone(const Node& node, const Accesses& reads) const {
    if (has_own_schedule(node)) return "it has a schedule of its own";
    if (pieces_.contains(node.result())) return "it is written into a concatenation";
    if (reads.empty() || caches_.contains(node.result())) return "it is an output";
    if (is_map(node.result(), MapOp::Copy)) {
      return kernels_[reads[0].kernel].schedule == Schedule::Scatter ||
                     as<Gather>(node.inputs[0]) != nullptr
                 ? "a write in place needs it beforehand"
                 : "its readers want another order of axes";
    }
    const auto needs_memory = [](const Node* user) { return reads_memory_only(*user); };
    if (std::ranges::any_of(uses_.users(node.result()), needs_memory)) {
      return "its reader takes its operands from memory";
    }
    // Of a packed product's operands, only the parts of the matrix have four axes.
    const auto streams_it = [&](const Node* user) {
      return own_schedule(*user) == Schedule::PackedProduct && rank_of(node.result()) == 4;
    };
    if (std::ranges::any_of(uses_.users(node.result()), streams_it)) return "it is a packed matrix";
    return reason_of_size(node, reads);
  }

  /// Whether every kernel that reads the value is better off computing it.
  bool is_computed_by_each(const Node& node, const Accesses& reads) const {
    const Tensor tensor = node.result();
    if (uses_.is_output(tensor) || epilogues_.contains(tensor)) return false;
    if (as_view(tensor) != nullptr || traits_.is_free(tensor)) return true;
    if (pads_whole_lines(tensor) && any_read(reads, &Access::is_repeated) &&
        !any_read(reads, &Access::is_padded))
      return true;
    const auto is_attention = [&](const Access& read) {
      return kernels_[read.kernel].schedule == Schedule::Attention;
    };
    if (any_read(reads, &Access::is_repeated) || std::ranges::any_of(reads, is_attention)) {
      return false;
    }
    return traits_.is_expanded(tensor) || is_cheap_to_repeat(node, reads);
  }

  /// A backward graph reads many steps of an activation or a norm. Storing the tensor that they all
  /// come from serves for the lot.
  bool is_cheap_to_repeat(const Node& node, const Accesses& reads) const {
    const std::optional<Tensor> source = traits_.sole_source(node.result());
    std::set<std::pair<int, Indices>> places;
    std::set<int> readers;
    for (const Access& read : reads) {
      places.emplace(read.kernel, read.indices);
      readers.insert(read.kernel);
    }
    if (!source || readers.size() != places.size() || count(readers) == 1 ||
        count(readers) > recomputation_limit) {
      return false;
    }
    if (is_costly(node.as<Map>()->op)) {
      return is_inlined_function(node) && has_stored_ancestor(node);
    }
    return byte_width(source->dtype()) <= byte_width(node.types[0].dtype) ||
           has_stored_ancestor(node);
  }

  /// Whether something on the way from the node's sole source is in memory, or has other readers.
  bool has_stored_ancestor(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](const Tensor& operand) {
      if (traits_.is_expanded(operand) || traits_.is_free(operand)) return false;
      return Node::of(operand).inputs.empty() || accesses_.contains(operand) ||
             (traits_.sole_source(operand) && has_stored_ancestor(Node::of(operand)));
    });
  }

  /// Lets the kernel that runs first compute the value, and store it on the way if others need it.
  /// Keeps only that kernel's reads, or else says why the value needs a kernel of its own.
  std::optional<std::string> give_to_first_reader(const Node& node, Accesses& reads) {
    const Tensor tensor = node.result();
    const int first = std::ranges::max(reads, {}, &Access::kernel).kernel;
    const bool is_shared =
        std::erase_if(reads, [&](const Access& read) { return read.kernel != first; }) > 0;
    const bool is_stored = is_shared || uses_.is_output(tensor);
    const auto is_elsewhere = [&](const Access& read) { return read.indices != reads[0].indices; };
    std::optional<std::string> reason;
    const bool is_scattered = std::ranges::any_of(reads, is_elsewhere);
    if (epilogues_.contains(tensor)) {
      if (is_scattered || !extend_epilogue(tensor, reads)) {
        return "it ends the epilogue of a contraction";
      }
    } else if (is_scattered) {
      reason = "it is read at several positions";
    } else if (is_stored && !can_store(tensor, reads)) {
      return "several kernels read it";
    } else {
      reason = reason_not_to_fuse(node, reads, is_stored);
    }
    if (reason) return is_shared ? "several kernels read it" : reason;
    if (!is_stored) return std::nullopt;
    kernels_[first].results.push_back(tensor);
    kernels_[first].reasons.emplace_back(uses_.is_output(tensor) ? "it is an output"
                                                                 : "several kernels read it");
    return std::nullopt;
  }

  /// Takes reads from one kernel at one position. Gives nothing if that kernel now computes them.
  std::optional<std::string> reason_not_to_fuse(const Node& node, const Accesses& reads,
                                                bool is_stored) {
    const Tensor tensor = node.result();
    if (node.as<Reduce>() != nullptr) {
      if (!any_read(reads, &Access::is_guarded) && join_rows(node, reads[0])) return std::nullopt;
      return "it is a reduction whose rows are not its reader's";
    }
    if (node.as<Gather>() != nullptr && any_read(reads, &Access::is_partial)) {
      return "all its indices must be checked";
    }
    if (node.as<Concat>() != nullptr && any_read(reads, &Access::is_guarded)) {
      return "it is joined again";
    }
    const bool is_once =
        is_stored ? is_in_step(tensor, reads)
                  : !any_read(reads, &Access::is_repeated) || element_count(shape_of(tensor)) == 1;
    if (is_once || (traits_.is_per_row(tensor) && join_rows(node, reads[0]))) return std::nullopt;
    return "each element is read many times";
  }

  /// Whether the kernel reads each element once, in the order in which it stores its own.
  bool is_in_step(const Tensor& tensor, const Accesses& reads) const {
    const KernelOutline& kernel = kernels_[reads[0].kernel];
    const Shape& shape = shape_of(kernel.results[0]);
    return !any_read(reads, &Access::is_repeated) && !any_read(reads, &Access::is_guarded) &&
           element_count(shape) == element_count(shape_of(tensor)) &&
           flatten_index(reads[0].indices, shape_of(tensor)) ==
               flatten_index(identity_indices(shape), shape);
  }

  bool can_store(const Tensor& tensor, const Accesses& reads) const {
    const KernelOutline& kernel = kernels_[reads[0].kernel];
    if (kernel.schedule != Schedule::Rows && kernel.schedule != Schedule::Contraction) return false;
    if (is_in_step(tensor, reads)) return true;
    // A single row would put the whole kernel on one thread.
    const Expr elements = element_count(shape_of(tensor));
    return traits_.is_per_row(tensor) && !any_read(reads, &Access::is_guarded) && elements != 1 &&
           elements != element_count(shape_of(kernel.results[0]));
  }

  /// Makes the elementwise kernel that reads the end of an epilogue a part of it.
  bool extend_epilogue(const Tensor& end, const Accesses& reads) {
    KernelOutline& kernel = kernels_[reads[0].kernel];
    if (kernel.schedule != Schedule::Rows || kernel.row_axes || !kernel.unrolling.empty() ||
        !is_in_step(end, reads)) {
      return false;
    }
    kernel.schedule = Schedule::Contraction;
    return true;
  }

  std::optional<std::string> reason_of_size(const Node& node, const Accesses& reads) const {
    // A view adds no work, and may be far larger than what it shows.
    const bool adds_work = as_view(node.result()) == nullptr;
    for (const Access& read : reads) {
      if (adds_work && growth_[read.kernel].size >= kernel_size_limit) {
        return "its reader is large enough";
      }
      if (is_too_complex(read.indices)) return "its reader's indices are complex enough";
    }
    return std::nullopt;
  }

  /// Takes a value that is computed once for each row into the reading kernel, if the rows agree.
  bool join_rows(const Node& node, const Access& read) {
    KernelOutline& kernel = kernels_[read.kernel];
    if (kernel.schedule != Schedule::Rows || !kernel.unrolling.empty()) return false;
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

  /// Has the elementwise kernel that reads a WinogradTransform compute a whole line of it at a
  /// time.
  bool unroll_reader(const Node& node, const Accesses& reads) {
    const auto is_alike = [&](const Access& other) { return other == reads[0]; };
    return !uses_.is_output(node.result()) && std::ranges::all_of(reads, is_alike) &&
           unroll(node, reads[0]);
  }

  bool unroll(const Node& node, const Access& read) {
    KernelOutline& kernel = kernels_[read.kernel];
    if (kernel.schedule != Schedule::Rows || kernel.row_axes || read.is_guarded ||
        read.is_repeated) {
      return false;
    }
    const Shape& shape = shape_of(kernel.results[0]);
    const int line_axis = WinogradTransform::of(node).value().axis;
    const auto length = static_cast<int>(node.types[0].shape[line_axis].offset());
    const std::optional<int> axis = axis_along_line(read.indices, line_axis, length, shape);
    if (!axis ||
        (!kernel.unrolling.empty() && !contains(Sizes{1, length}, kernel.unrolling[*axis])))
      return false;
    kernel.unrolling.resize(shape.size(), 1);
    kernel.unrolling[*axis] = length;
    return true;
  }

  void start_kernel(const Node& node, const std::string& reason) {
    const Tensor tensor = node.result();
    KernelOutline kernel{Schedule::Rows, node.results(), std::vector(node.types.size(), reason),
                         std::nullopt};
    if (epilogues_.contains(tensor)) kernel.schedule = Schedule::Contraction;
    kernel.schedule = own_schedule(node).value_or(kernel.schedule);
    if (node.as<Reduce>() != nullptr) kernel.row_axes = varying_axes(shape_of(tensor));
    const bool joins = caches_.contains(tensor) || is_worth_concatenating_in_place(node);
    if (joins) kernel.schedule = Schedule::InPlaceConcat;
    kernels_.push_back(std::move(kernel));
    growth_.emplace_back();
    if (joins) return pieces_.insert(node.inputs.begin(), node.inputs.end());
    const Access whole{count(kernels_) - 1, identity_indices(shape_of(tensor))};
    if (is_winograd_transform(node)) unroll(node, whole);
    compute_inside(node, whole);
  }

  /// Passes a read of `node` on to its operands.
  void compute_inside(const Node& node, const Access& read) {
    ++growth_[read.kernel].size;
    for (int position = 0; position < count(node.inputs); ++position) {
      const Tensor& operand = node.inputs[position];
      if (Node::of(operand).inputs.empty()) continue;
      Access access = operand_access(node, position, read);
      Accesses& known = accesses_[operand];
      if (known.empty() || known.back() != access) known.push_back(std::move(access));
    }
  }

  Access operand_access(const Node& node, int position, Access read) {
    if (node.as<Map>() != nullptr || node.as<Scan>() != nullptr) return read;
    if (node.as<Gather>() != nullptr && position > 0) return read;
    if (const auto* view = node.as<Reindex>(); view != nullptr && position == 0) {
      return {read.kernel,
              substitute_indices(view->indices, read.indices),
              read.is_repeated || repeats_elements(node),
              read.is_guarded || !view->conditions.empty(),
              read.is_partial || may_skip_elements(node),
              read.is_padded || !view->conditions.empty()};
    }
    if (const std::optional<WinogradTransform> transform = WinogradTransform::of(node);
        transform && position == 0) {
      const Expr& length = shape_of(node.inputs[0])[transform->axis];
      read.indices[transform->axis] = Expr::index(lines_.for_axis(transform->axis), length);
      return read;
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
    if (node.as<Scatter>() != nullptr) {
      return {read.kernel, identity_indices(shape_of(node.inputs[position])), false, true};
    }
    // Attention copies its operands to scratch, so it reads them once in a long while. A
    // contraction reads its own again and again, and so may a lookup its table, or a checked
    // Winograd transform its factors. So does each task of a packed product or of paged attention,
    // each round of a loop, and a Fourier transform its roots of unity.
    const std::optional<Schedule> schedule = own_schedule(node);
    const bool is_reread = !has_own_schedule(node) || schedule == Schedule::PackedProduct ||
                           schedule == Schedule::PagedAttention || schedule == Schedule::Loop ||
                           (schedule == Schedule::Fourier && position < 2);
    return {read.kernel, identity_indices(shape_of(node.inputs[position])), is_reread, is_reread};
  }

  const Nodes order_;
  const Uses uses_;
  const TensorMap<Tensors> epilogues_;
  const ValueTraits traits_;
  const Claims& claims_;
  const TensorSet& caches_;
  TensorSet pieces_;
  TensorSet in_epilogue_;
  TensorMap<Accesses> accesses_;
  /// The variables that run along the lines of Winograd's transforms.
  IndexAllocator lines_;
  std::vector<KernelOutline> kernels_;
  std::vector<Growth> growth_;
};

}  // namespace

bool reads_memory_only(const Node& node) {
  const auto* composite = node.as<Composite>();
  return is_host_step(node) || node.as<Sort>() != nullptr || is_library_call(node) ||
         (composite != nullptr && composite->name == ops::tree_walk_name);
}

bool is_immediate(const Tensor& tensor) {
  if (as<Constant>(tensor) != nullptr) return element_count(shape_of(tensor)) == 1;
  return as<Iota>(tensor) != nullptr || as<Literal>(tensor) != nullptr;
}

std::vector<KernelOutline> plan_fusion(const Function& function, const Claims& claims,
                                       const TensorSet& caches) {
  return FusionPlanner(function, claims, caches).choose();
}

}  // namespace plait

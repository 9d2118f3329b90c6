#include <set>

#include "compiler/planner.h"
#include "graph/rows.h"

namespace plait {
namespace {

using Reach = TiledSteps::Reach;

Shape row_shape(const Shape& shape) { return part(shape, 0, count(shape) - 1); }
Expr rows_of(const Tensor& tensor) { return element_count(row_shape(shape_of(tensor))); }

const Node* contraction_in(const Group& group) {
  const Nodes nodes = topological_order(group.body.outputs);
  const auto found =
      std::ranges::find_if(nodes, [](const Node* node) { return node->as<Contract>() != nullptr; });
  return found == nodes.end() ? nullptr : *found;
}

/// Whether a step's schedule goes by the rows of its one result.
bool can_be_tiled(const Node& step) {
  const auto* group = step.as<Group>();
  if (group == nullptr || step.types.size() != 1 || step.types[0].shape.size() < 2) return false;
  if (group->schedule != Schedule::Contraction)
    return is_stencil(*group) && group->unrolling.empty();
  const Node& product = *contraction_in(*group);
  const Shape batch = part(shape_of(product.inputs[1]), 0, count(product.types[0].shape) - 2);
  return element_count(batch) == 1 && product.types[0].shape.back() == step.types[0].shape.back();
}

/// Finds the rows of one input of a group that are read for one position of its result.
class RowFinder {
 public:
  RowFinder(const Group& group, const Tensor& parameter) : parameter_(parameter) {
    const Tensor& result = group.body.outputs[0];
    waiting_.emplace_back(&Node::of(result), identity_indices(shape_of(result)));
  }

  /// The one formula for those rows, if there is one. Index numbers past the result's run over
  /// taps.
  std::optional<Expr> find() {
    std::set<std::pair<const Node*, Indices>> seen;
    while (!waiting_.empty()) {
      const auto [node, at] = waiting_.back();
      waiting_.pop_back();
      if (seen.emplace(node, at).second && !visit(*node, at)) return std::nullopt;
    }
    return rows_.size() == 1 ? std::optional(*rows_.begin()) : std::nullopt;
  }

 private:
  bool visit(const Node& node, Indices at) {
    const auto tap = [&](int axis) {
      at[axis] = Expr::index(taps_.for_axis(axis), shape_of(node.inputs[0])[axis]);
    };
    if (same(node.result(), parameter_)) {
      rows_.insert(flatten_index(row_shape(at), row_shape(shape_of(parameter_))));
    } else if (node.as<Map>() != nullptr) {
      for (const Tensor& operand : node.inputs) waiting_.emplace_back(&Node::of(operand), at);
    } else if (const auto* view = node.as<Reindex>()) {
      waiting_.emplace_back(&Node::of(node.inputs[0]), substitute_indices(view->indices, at));
    } else if (node.as<Reduce>() != nullptr || node.as<Contract>() != nullptr) {
      const auto* reduction = node.as<Reduce>();
      for (const int axis : reduction != nullptr ? reduction->axes : std::vector{count(at) - 1})
        tap(axis);
      waiting_.emplace_back(&Node::of(node.inputs[0]), at);
      return !is_read_by(part(node.inputs, 1));
    }
    const bool is_followed = node.as<Map>() != nullptr || node.as<Reindex>() != nullptr;
    return !is_read_by(is_followed ? Tensors() : node.inputs) &&
           (node.inputs.size() != 2 || node.as<Reindex>() == nullptr ||
            !is_read_by({node.inputs[1]}));
  }

  bool is_read_by(const Tensors& tensors) const {
    return contains(topological_order(tensors), &Node::of(parameter_));
  }

  const Tensor parameter_;
  std::vector<std::pair<const Node*, Indices>> waiting_;
  std::set<Expr> rows_;
  IndexAllocator taps_;
};

/// A formula that grows with each of its indices, as a function of the row of the result.
struct GrowingRow {
  static bool grows(const Expr& formula) {
    bool is_growing = true;
    for_each_variable(formula, [&](const Atom& atom) {
      if (atom.kind != Atom::Kind::Index) return;
      const std::optional<Expr> stride = stride_of(formula, atom.id);
      is_growing &= stride && !stride->has_indices() && is_nonnegative(*stride);
    });
    return is_growing;
  }

  /// The formula at these leading positions, and the lowest or highest of all other indices.
  Expr at(const Indices& leading, bool is_upper) const {
    return substitute(formula, [&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind != Atom::Kind::Index) return std::nullopt;
      return atom.id < count(leading) ? leading[atom.id] : is_upper ? atom.left - 1 : 0;
    });
  }

  /// The lowest value for all rows from `row` on, or the highest for all up to it. With wide
  /// padding, the start of the next line or image may lie before the end of this one.
  Expr bound(const Expr& row, bool is_upper) const {
    const Indices digits = unflatten_index(row, shape);
    Expr found = at(digits, is_upper);
    for (int length = 1; length < count(digits); ++length) {
      Indices neighbour = part(digits, 0, length);
      neighbour.back() = neighbour.back() + (is_upper ? -1 : 1);
      const Expr beside = at(neighbour, is_upper);
      found = is_upper ? maximum(found, beside) : minimum(found, beside);
    }
    return found;
  }

  Expr formula;
  Shape shape;
};

/// Which rows of `value` a tile of `reader` needs.
std::optional<Reach> find_reach(const Node& reader, const Tensor& value,
                                const kernel::RowTile& tile) {
  const Group& group = *reader.as<Group>();
  const Tensor& parameter = group.body.inputs[position_among(reader.inputs, value).value()];
  const std::optional<Expr> row = RowFinder(group, parameter).find();
  if (!row) return std::nullopt;
  const Shape shape = row_shape(reader.types[0].shape);
  if (*row == flatten_index(identity_indices(shape), shape))
    return Reach{tile.first, tile.first + tile.rows};
  if (group.schedule == Schedule::Contraction || !GrowingRow::grows(*row)) return std::nullopt;
  const GrowingRow growing{*row, shape};
  return Reach{maximum(growing.bound(tile.first, false), 0),
               minimum(growing.bound(tile.first + tile.rows - 1, true) + 1, rows_of(value))};
}

class ChainFinder {
 public:
  ChainFinder(Draft& draft, const Function& fused, const Nodes& steps, int64_t tile_bytes)
      : draft_(draft),
        uses_(fused),
        steps_(steps),
        tile_bytes_(tile_bytes),
        tile_{Expr::symbol(draft.plan.row_tile_symbol, "tile_start"),
              Expr::symbol(draft.plan.row_tile_symbol + 1, "tile_rows")} {
    int next = 0;
    for (const Step& step : draft.plan.steps)
      requests_.push_back(step.host ? nullptr : &draft.requests[next++]);
  }

  void run() {
    for (int first = 0; first < count(steps_); ++first) {
      const std::vector<Reach> reaches = chain_from(first);
      if (reaches.empty()) continue;
      add(first, reaches);
      first += count(reaches);
    }
  }

 private:
  bool is_contraction(int step) const {
    return steps_[step]->as<Group>()->schedule == Schedule::Contraction;
  }

  /// The reaches of the steps after `first`, up to the next contraction, which narrows the rows
  /// again.
  std::vector<Reach> chain_from(int first) const {
    if (!can_be_tiled(*steps_[first]) || !is_contraction(first) ||
        byte_count(steps_[first]->types[0]).bounds().high <= tile_bytes_) {
      return {};
    }
    std::vector<Reach> reaches;
    for (int step = first + 1; step < count(steps_) && can_be_tiled(*steps_[step]); ++step) {
      const Tensor value = steps_[step - 1]->result();
      if (uses_.total(value) != 1 || uses_.is_output(value) ||
          uses_.users(value)[0] != steps_[step])
        break;
      const std::optional<Reach> reach = find_reach(*steps_[step], value, tile_);
      if (!reach) break;
      reaches.push_back(*reach);
      if (!is_contraction(step)) continue;
      const bool narrows =
          is_nonnegative(shape_of(value).back() - 1 - steps_[step]->types[0].shape.back());
      // A row tile would overwrite rows of a donated input that later tiles may read.
      const auto is_written = [&](const Donation& donation) {
        return draft_.plan.outputs[donation.output] == draft_.plan.steps[step].writes[0];
      };
      return narrows && std::ranges::none_of(draft_.plan.donations, is_written)
                 ? reaches
                 : std::vector<Reach>();
    }
    return {};
  }

  void add(int first, const std::vector<Reach>& reaches) {
    const int last = first + count(reaches);
    const Expr first_read = Expr::symbol(draft_.plan.row_tile_symbol + 2, "tile_start_read");
    // Each tile reads all the weights again, so it had better be no smaller than they are.
    int64_t weight_bytes = 0;
    for (int step = first; step <= last; ++step) {
      const Node& node = *steps_[step];
      kernel::Request& request = *requests_[step];
      request.row_tile = tile_;
      for (const Tensor& operand : node.inputs) {
        const bool is_between = step > first && same(operand, steps_[step - 1]->result());
        request.origins.push_back(is_between ? first_read * shape_of(operand).back() : 0);
        if (as<Constant>(operand) != nullptr) weight_bytes += byte_count(type_of(operand)).offset();
      }
      request.origins.push_back(step < last ? tile_.first * node.types[0].shape.back() : 0);
    }
    draft_.plan.tiled.push_back(
        {first, rows_of(steps_[last]->result()), reaches, std::max(tile_bytes_, weight_bytes)});
  }

  Draft& draft_;
  const Uses uses_;
  const Nodes& steps_;
  const int64_t tile_bytes_;
  const kernel::RowTile tile_;
  /// The request of each step, or null for a step without a kernel.
  std::vector<kernel::Request*> requests_;
};

}  // namespace

void tile_depth_first(Draft& draft, const Function& fused, const Nodes& steps, int64_t tile_bytes) {
  ChainFinder(draft, fused, steps, tile_bytes).run();
}

}  // namespace plait

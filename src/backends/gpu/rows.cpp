
#include <bit>

#include "backends/gpu/schedules.h"
#include "backends/work.h"
#include "kernel/elements.h"

// The rows schedule. A team of threads, from one up to a whole block, takes a row. It sweeps over
// the row once for each reduction, and once more to store the results. Its members are adjacent
// threads if the row's elements are adjacent in memory, and otherwise adjacent rows' teams are.
//
// The sweeps of a short row are spelled out, so what they have in common stays in registers. A row
// that is too long for one block has been split by a pass.

namespace plait::gpu {
namespace {

using namespace kernel;

/// A lane adds up no more terms than this before they move to a total of their own.
constexpr int terms_per_lane = 256;
/// A warp takes a row up to this length, where that is not known.
constexpr int longest_warp_row = 1024;

/// The rows of a group, and how they lie.
struct RowForm {
  explicit RowForm(const Group& group)
      : rows{shape_of(group.body.outputs[0]), group.row_axes},
        reductions(reductions_of(group.body)),
        is_contiguous(is_row_contiguous(rows, reductions)),
        nodes(count(topological_order(group.body.outputs))),
        lanes(is_contiguous ? lanes_for(group.body) : 1) {
    std::vector<Indices> sweeps =
        map_each(reductions, [&](const Node* node) { return rows.sweep_variables(*node); });
    if (!rows.inner_variables().empty()) sweeps.push_back(rows.inner_variables());
    for (const Indices& variables : sweeps) {
      length = maximum(length, element_count(extents_of(variables)));
      while (modulo(extents_of(variables).back(), lanes) != 0) lanes /= 2;
    }
    while (lanes > 1 && length.bounds().high < lanes * warp_threads) lanes /= 2;
  }

  /// For rows of at most this length. Each member gets a few vectors.
  int team_size(int64_t longest) const {
    const auto fit = [](int64_t threads, int most) {
      return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(threads, 1, most)));
    };
    if (longest <= 4) return 1;
    if (is_contiguous) {
      return std::max(fit(longest / lanes, warp_threads), fit(longest / lanes / 4, block_threads));
    }
    const int across =
        fit(element_count(extents_of(rows.row_variables())).bounds().high, warp_threads);
    return fit(longest / 8, block_threads / across);
  }

  RowSpace rows;
  Nodes reductions;
  bool is_contiguous;
  int nodes;
  int lanes;
  /// The length of the longest sweep.
  Expr length = 0;
};

/// Puts the digits of `position` in place of `variables`, so that the algebra can cancel them.
Indices in_terms_of(Indices indices, const Indices& variables, const Expr& position) {
  const Indices digits = unflatten_index(position, extents_of(variables));
  for (int n = 0; n < count(variables); ++n) {
    if (!variables[n].constant()) std::ranges::replace(indices, variables[n], digits[n]);
  }
  return indices;
}

class TeamRowsWriter : public StageWriter {
 public:
  TeamRowsWriter(const Request& request, const Target& gpu, const RowForm& form, int team_size)
      : StageWriter(request, gpu),
        body_(request.group.body),
        form_(form),
        team_(*this, team_size, form.is_contiguous),
        row_count_(element_count(extents_of(form.rows.row_variables()))),
        row_(space.variable(row_count_)) {
    const Expr group = space.variable(ceil_divide(row_count_, team_.per_block()));
    spread_over_blocks({group});
    const Value row = space.value(group * team_.per_block()) + team_.number();
    space.bind(row_, row);
    // Threads past the last row stay, for the barriers.
    only_where(is_below(row, row_count_, team_.per_block()), [&] {
      for (const Node* reduction : form.reductions) reduce(*reduction);
      store_results();
    });
  }

 private:
  using Visit = std::function<void(const Indices&)>;

  Indices in_row(const Indices& indices) const {
    return in_terms_of(indices, form_.rows.row_variables(), row_);
  }

  void store_results() {
    for (int n = 0; n < count(body_.outputs); ++n) {
      if (!is_per_row(body_, body_.outputs[n])) continue;
      builder.when(equal(team_.member(), 0), [&] {
        evaluator.store_result(n, in_row(form_.rows.row_indices(shape_of(body_.outputs[n]))));
      });
    }
    const Indices at = identity_indices(form_.rows.shape);
    const Visit store = [&](const Indices& place) { evaluator.store_results(place); };
    const Indices inner = form_.rows.inner_variables();
    if (inner.empty()) return builder.when(equal(team_.member(), 0), [&] { store(in_row(at)); });
    const Value length = space.value(element_count(extents_of(inner)));
    sweep(inner, at, builder.integer(0), length, store);
  }

  /// Visits this member's vectors among the positions from `begin` up to `end`.
  void sweep(const Indices& variables, const Indices& at, Value begin, Value end,
             const Visit& visit) {
    constexpr int64_t spelled_nodes = 2000;
    constexpr int64_t spelled_steps = 8;
    const Expr position = space.variable(element_count(extents_of(variables)));
    const Indices place = in_terms_of(in_row(at), variables, position);
    const auto visit_vector = [&](Value first) {
      space.with_lanes(position, first, form_.lanes, false, [&] { visit(place); });
    };
    const int step = team_.size() * form_.lanes;
    const Value own = begin + team_.member() * form_.lanes;
    const std::optional<int64_t> length = (end - begin).constant();
    const int64_t steps = length ? (*length + step - 1) / step : spelled_steps + 1;
    if (steps > spelled_steps || steps * form_.lanes * form_.nodes > spelled_nodes) {
      return builder.loop_while_below(own, end, [&](Value first) {
        visit_vector(first);
        return first + step;
      });
    }
    for (int64_t offset = 0; offset < *length; offset += step) {
      const Value first = own + offset;
      only_where(offset + step <= *length ? builder.boolean(true) : first < end,
                 [&] { visit_vector(first); });
    }
  }

  void reduce(const Node& reduction) {
    const MapOp op = reduction.as<Reduce>()->op;
    const DType dtype = arithmetic_type(reduction.types[0].dtype);
    const auto combine = [&](Value left, Value right) {
      return apply_map(op, {left, right}, dtype);
    };
    const Value identity = builder.constant(identity_of(op, dtype));
    const Indices variables = form_.rows.sweep_variables(reduction);
    const auto total_of = [&](Value begin, Value end) {
      const Value total = builder.variable(broadcast(identity, form_.lanes));
      sweep(variables, form_.rows.sweep_indices(reduction), begin, end, [&](const Indices& at) {
        const Value term = evaluator.element(reduction.inputs[0], at);
        builder.write(total, combine(builder.read(total), space.masked(term, identity)));
      });
      return fold_lanes(builder.read(total), combine);
    };
    const Expr length = element_count(extents_of(variables));
    const int stretch = terms_per_lane * team_.size() * form_.lanes;
    const Value end = space.value(length);
    Value own;
    if (op == MapOp::Add && is_float(dtype) && length.bounds().high > stretch) {
      const Value total = builder.variable(identity);
      builder.loop(builder.integer(0), end, stretch, [&](Value begin) {
        const Value more = total_of(begin, at_most(begin + stretch, end));
        builder.write(total, builder.read(total) + more);
      });
      own = builder.read(total);
    } else {
      own = total_of(builder.integer(0), end);
    }
    evaluator.supply(reduction.result(), team_.combine({own}, combine)[0]);
  }

  const Function& body_;
  const RowForm& form_;
  const Team team_;
  const Expr row_count_;
  const Expr row_;
};

}  // namespace

KernelStages schedule_rows(const Request& request, const Target& target) {
  const Function& body = request.group.body;
  if (is_stencil(request.group) || is_elementwise(body)) return schedule_pointwise(request, target);
  const RowForm form(request.group);
  KernelStages program{.floating_point_operations = operation_count(body)};
  const auto add_bucket = [&](int team_size, const Expr& flag) {
    if (flag != 0) TeamRowsWriter(request, target, form, team_size).finish(program, flag);
  };
  const int widest = form.team_size(form.length.bounds().high);
  if (form.length.constant() || !form.is_contiguous || widest <= warp_threads) {
    add_bucket(widest, 1);
    return program;
  }
  const Expr is_long = flag_of(form.length - longest_warp_row);
  add_bucket(warp_threads, 1 - is_long);
  add_bucket(widest, is_long);
  return program;
}

}  // namespace plait::gpu

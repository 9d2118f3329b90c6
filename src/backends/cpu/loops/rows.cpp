#include "graph/rows.h"

#include "backends/cpu/loops/sliding_window.h"
#include "backends/cpu/schedules.h"
#include "kernel/elements.h"

// The rows schedule. A task takes one row, sweeps over it once for each reduction, and once more to
// store the results. Vectors run along the row if its elements are adjacent in memory, and
// otherwise across neighbouring rows.

namespace plait::cpu {
namespace {

using namespace kernel;

/// A lane adds up no more terms than this before they move to a float64 total.
constexpr int terms_per_block = 256;

class RowsWriter : KernelWriter {
 public:
  RowsWriter(const Request& request, const Target& target, Nodes reductions)
      : KernelWriter(request, target),
        rows_{shape_of(body_.outputs[0]), request.group.row_axes},
        reductions_(std::move(reductions)),
        kept_(choose_kept_values(body_, reductions_)) {}

  ScheduledKernel write() {
    Indices variables = rows_.row_variables();
    if (is_row_contiguous()) {
      for_each_task(variables, [&] { write_row(); });
      return finish(operation_count(body_));
    }
    const Expr across = variables.back();
    const Expr extent = across.atom()->left;
    const int lanes = lanes_across(extent);
    variables.back() = space_.variable(ceil_divide(extent, lanes));
    for_each_task(variables, [&] {
      const Value begin = space_.value(variables.back() * lanes);
      const Value end = at_most(begin + lanes, space_.value(extent));
      space_.for_each_vector(across, begin, end, lanes, [&] { write_row(); });
    });
    return finish(operation_count(body_));
  }

 private:
  bool is_row_contiguous() const { return plait::is_row_contiguous(rows_, reductions_); }

  /// Twice the register's width gives a reduction two chains of additions to overlap.
  int lanes_along(const Expr& variable) const {
    if (!is_row_contiguous()) return 1;
    return fit_lanes(2 * target_.lanes(DType::Float32), variable.atom()->left);
  }

  /// A sweep down the columns jumps through memory, so a lone one takes several cache lines at each
  /// stop, as long as that leaves enough tasks.
  int lanes_across(const Expr& extent) const {
    const int narrowest = 2 * target_.lanes(DType::Float32);
    const int widest = reductions_.size() == 1 ? 4 * narrowest : narrowest;
    int lanes = narrowest;
    while (lanes < widest && extent.bounds().low / lanes >= 16) lanes *= 2;
    return fit_lanes(lanes, extent);
  }

  /// Loops over all variables but the last, unless there is nothing at all to sweep.
  void for_each_line(const Indices& variables, const IndexSpace::Body& body) {
    if (variables.size() == 1) return body();
    builder_.when(space_.value(element_count(extents_of(variables))) > 0,
                  [&] { space_.for_each(part(variables, 0, count(variables) - 1), body); });
  }

  void write_row() {
    for (int n = 0; n < count(reductions_); ++n) sweep(*reductions_[n], kept_[n]);
    for (int n = 0; n < count(body_.outputs); ++n) {
      if (!is_per_row(body_, body_.outputs[n])) continue;
      evaluator_.store_result(n, rows_.row_indices(shape_of(body_.outputs[n])));
    }
    const auto store_results = [&] { evaluator_.store_results(identity_indices(rows_.shape)); };
    const Indices inner = rows_.inner_variables();
    if (inner.empty()) return store_results();
    for_each_line(inner, [&] {
      space_.for_each_vector(inner.back(), lanes_along(inner.back()), store_results);
    });
  }

  void sweep(const Node& reduction, const Tensors& kept) {
    const MapOp op = reduction.as<Reduce>()->op;
    const DType dtype = arithmetic_type(reduction.types[0].dtype);
    const Indices variables = rows_.sweep_variables(reduction);
    const Indices at = rows_.sweep_indices(reduction);
    const int lanes = lanes_along(variables.back());
    const Value identity = builder_.constant(identity_of(op, dtype));
    const Value start = broadcast(identity, std::max(lanes, space_.lanes()));
    const auto combine = [&](Value left, Value right) {
      return apply_map(op, {left, right}, left.dtype());
    };

    const Value partial = builder_.variable(start);
    const std::function<void()> keep = keep_in_scratch(kept, variables, at);
    const auto accumulate = [&] {
      keep();
      const Value term = evaluator_.element(reduction.inputs[0], at);
      // A maximum tests its left operand for NaN, which for the term is off the chain of
      // dependencies.
      builder_.write(partial, combine(space_.masked(term, identity), builder_.read(partial)));
    };
    const bool is_long_sum =
        op == MapOp::Add && dtype == DType::Float32 &&
        element_count(extents_of(variables)).bounds().high > int64_t{terms_per_block} * lanes;
    Value result;
    if (is_long_sum) {
      result = sum_in_blocks(variables, lanes, partial, accumulate);
    } else {
      for_each_line(variables,
                    [&] { space_.for_each_vector(variables.back(), lanes, accumulate); });
      result = builder_.read(partial);
    }
    evaluator_.supply(reduction.result(),
                      convert(lanes > 1 ? fold_lanes(result, combine) : result, dtype));
  }

  Value sum_in_blocks(const Indices& variables, int lanes, Value partial,
                      const IndexSpace::Body& accumulate) {
    const Value total = builder_.variable(builder_.splat(0, {DType::Float64, partial.lanes()}));
    const Value extent = space_.value(variables.back().atom()->left);
    const int block = terms_per_block * lanes;
    for_each_line(variables, [&] {
      builder_.loop(builder_.integer(0), extent, block, [&](Value begin) {
        builder_.write(partial, like(partial, 0));
        space_.for_each_vector(variables.back(), begin, at_most(begin + block, extent), lanes,
                               accumulate);
        const Value block_sum = convert(builder_.read(partial), DType::Float64);
        builder_.write(total, builder_.read(total) + block_sum);
      });
    });
    return builder_.read(total);
  }

  /// Returns the code that saves `kept` at one position of a sweep. Later reads get the saved
  /// values.
  std::function<void()> keep_in_scratch(const Tensors& kept, const Indices& variables,
                                        const Indices& at) {
    if (!is_row_contiguous()) return [] {};
    const Shape extents = extents_of(variables);
    const Expr offset = flatten_index(variables, extents);
    const Values pointers = map_each(kept, [&](const Tensor& tensor) {
      return reserve_scratch(tensor.dtype(), element_count(extents));
    });
    return [this, kept, at, offset, pointers] {
      for (int n = 0; n < count(kept); ++n) {
        const DType dtype = kept[n].dtype();
        const Value pointer = pointers[n];
        evaluator_.supply(kept[n], [](const Indices&) { return std::nullopt; });
        space_.store(pointer, offset, to_memory(evaluator_.element(kept[n], at), dtype));
        evaluator_.supply(kept[n], [=, this](const Indices& asked) -> std::optional<Value> {
          if (asked != at) return std::nullopt;
          return from_memory(space_.reload(memory_type(dtype), pointer, offset), dtype);
        });
      }
    };
  }

  const RowSpace rows_;
  const Nodes reductions_;
  const std::vector<Tensors> kept_;
};

}  // namespace

ScheduledKernel schedule_rows(const Request& request, const Target& target) {
  const Function& body = request.group.body;
  Nodes reductions = reductions_of(body);
  if (reductions.size() == 1) {
    if (auto kernel = schedule_sliding_window(request, target, *reductions[0])) return *kernel;
  }
  if (is_stencil(request.group)) return schedule_stencil(request, target);
  if (is_elementwise(body)) return schedule_elementwise(request, target);
  if (reductions.size() == 1 && is_short_sum(request.group, *reductions[0], target)) {
    return schedule_short_sums(request, target, *reductions[0]);
  }
  return RowsWriter(request, target, std::move(reductions)).write();
}

}  // namespace plait::cpu

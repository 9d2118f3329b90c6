#include "backends/cpu/schedules.h"
#include "graph/rows.h"

// The rows schedule for a group without reductions. A task is then a chunk of the results.

namespace plait::cpu {
namespace {

using namespace kernel;

/// How many elements of elementwise work make a task.
constexpr int elementwise_chunk = 2048;

class ElementwiseWriter : KernelWriter {
 public:
  using KernelWriter::KernelWriter;

  /// Runs the axes from `first_merged` on as one, so that short ones still fill vectors.
  ScheduledKernel write(int first_merged) {
    const Shape& shape = shape_of(body_.outputs[0]);
    const Shape merged = part(shape, first_merged, count(shape));
    const Expr length = element_count(merged);
    const Indices outer = part(identity_indices(shape), 0, first_merged);
    const Expr position = space_.variable(length);
    const Expr chunk = space_.variable(ceil_divide(length, elementwise_chunk));
    const Indices indices = joined(outer, unflatten_index(position, merged));
    const int lanes = fit_lanes(target_.lanes(DType::Float32), length);
    const std::vector<Expr> margins = interior_of(indices, position, lanes);
    const auto write_vector = [&] {
      space_.specialize_on(margins, [&] { evaluator_.store_results(indices); });
    };
    const auto write_chunk = [&] {
      const Value begin = space_.value(chunk * elementwise_chunk);
      const Value end = at_most(begin + elementwise_chunk, space_.value(length));
      space_.for_each_vector(position, begin, end, lanes, write_vector);
    };
    if (outer.empty()) {
      for_each_task({chunk}, write_chunk);
    } else {
      for_each_row(outer, chunk, elementwise_chunk / std::max<int64_t>(length.bounds().high, 1),
                   write_chunk);
    }
    return finish(operation_count(body_));
  }

  int irregular_steps() const { return space_.irregular_steps(); }

 private:
  /// A stencil over padded or rolled values needs masks only at its edges, so the vectors between
  /// those get code of their own. That pays if most vectors are such, as they are at usual sizes.
  std::vector<Expr> interior_of(const Indices& indices, const Expr& position, int lanes) const {
    std::vector<Expr> margins = evaluator_.interior_margins(body_.outputs[0], indices);
    const auto margin_at = [&](const Expr& margin, int eighths) {
      return estimate(substitute(margin, [&](const Atom& atom) -> std::optional<Expr> {
        if (atom.kind != Atom::Kind::Index) return std::nullopt;
        return floor_divide(atom.left * eighths, 8);
      }));
    };
    std::erase_if(margins, [&](const Expr& margin) {
      return margin_at(margin, 1) < 0 || margin_at(margin, 7) < 0;
    });
    const auto varies = [&](const Expr& margin) { return uses_index(margin, position.atom()->id); };
    const bool is_long = !position.constant() && estimate(position.atom()->left) >= 8 * lanes;
    return is_long && std::ranges::any_of(margins, varies) ? margins : std::vector<Expr>();
  }

  /// Short rows go several to a task, since finding a task's position takes divisions.
  void for_each_row(Indices outer, const Expr& chunk, int64_t rows_per_task,
                    const IndexSpace::Body& body) {
    if (rows_per_task <= 1) return for_each_task(joined(outer, {chunk}), body);
    const Expr row = outer.back();
    const Expr rows = extents_of({row})[0];
    outer.back() = space_.variable(ceil_divide(rows, rows_per_task));
    for_each_task(joined(outer, {chunk}), [&] {
      const Value first = space_.value(outer.back() * rows_per_task);
      builder_.loop(first, at_most(first + rows_per_task, space_.value(rows)), 1, [&](Value at) {
        space_.bind(row, at);
        body();
      });
    });
  }
};

}  // namespace

/// Merges as many trailing axes as keeps the accesses contiguous.
ScheduledKernel schedule_elementwise(const Request& request, const Target& target) {
  const Shape& shape = shape_of(request.group.body.outputs[0]);
  std::vector<int> axes = varying_axes(shape);
  if (axes.empty()) axes.push_back(0);
  ElementwiseWriter plain(request, target);
  ScheduledKernel best = plain.write(axes.back());
  for (axes.pop_back(); !axes.empty() && plain.irregular_steps() == 0; axes.pop_back()) {
    ElementwiseWriter wider(request, target);
    ScheduledKernel candidate = wider.write(axes.back());
    if (wider.irregular_steps() > 0) break;
    best = std::move(candidate);
  }
  return best;
}

}  // namespace plait::cpu

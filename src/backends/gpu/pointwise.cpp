#include "backends/gpu/schedules.h"
#include "backends/work.h"

// The schedule for results that each take little work: a thread computes one vector of them, and
// neighbouring threads take neighbouring vectors. Pools and depthwise convolutions come here too,
// with their taps spelled out.

namespace plait::gpu {
namespace {

using namespace kernel;

/// Memory is fetched in sectors of 32 bytes, which this many floats fill.
constexpr int sector_elements = 8;

class PointwiseWriter : StageWriter {
 public:
  PointwiseWriter(const Request& request, const Target& gpu)
      : StageWriter(request, gpu), body_(request.group.body), shape_(shape_of(body_.outputs[0])) {}

  /// The axis along which a whole operand lies in memory, if that is not the last.
  std::optional<int> find_transposed_axis() {
    const std::vector<int> axes = varying_axes(shape_);
    for (const Tensor& result : body_.outputs) {
      if (axes.size() < 2 || shape_of(result) != shape_) break;
      for (const auto& [input, offset] : evaluator.reads(result, identity_indices(shape_))) {
        if (element_count(shape_of(input)) != element_count(shape_)) continue;
        for (const int axis : part(axes, 0, count(axes) - 1)) {
          const bool is_long = shape_[axis].bounds().high >= sector_elements &&
                               shape_[axes.back()].bounds().high >= sector_elements;
          if (is_long && stride_of(offset, axis) == 1) return axis;
        }
      }
    }
    return std::nullopt;
  }

  /// Gives whether the vectors turned out to be whole runs of memory.
  bool write_flat(int lanes) {
    const Expr elements = element_count(shape_);
    const Expr position = space.variable(elements);
    for_each_item(ceil_divide(elements, lanes), [&](Value item) {
      space.for_one_vector(position, item * lanes, lanes,
                           [&] { evaluator.store_results(unflatten_index(position, shape_)); });
    });
    const std::vector<int> axes = varying_axes(shape_);
    return space.irregular_steps() == 0 || modulo(shape_[axes.back()], lanes) == 0;
  }

  /// A block takes a patch of the two axes, in which each warp uses whole sectors of both.
  void write_transposing(int read_axis, int lanes) {
    const int written_axis = varying_axes(shape_).back();
    if (modulo(shape_[written_axis], lanes) != 0) lanes = 1;
    const int width = block_threads / sector_elements * lanes;
    const Indices at = identity_indices(shape_);
    Indices patch = at;
    patch[read_axis] = space.variable(ceil_divide(shape_[read_axis], sector_elements));
    patch[written_axis] = space.variable(ceil_divide(shape_[written_axis], width));
    spread_over_blocks(patch);
    const Value down = space.value(patch[read_axis] * sector_elements) + thread() % sector_elements;
    const Value across =
        space.value(patch[written_axis] * width) + thread() / sector_elements * lanes;
    space.bind(at[read_axis], down);
    builder.when(is_below(down, shape_[read_axis], sector_elements) &
                     is_below(across, shape_[written_axis], width),
                 [&] {
                   space.for_one_vector(at[written_axis], across, lanes,
                                        [&] { evaluator.store_results(at); });
                 });
  }

  KernelStages finish() {
    KernelStages program{.floating_point_operations = operation_count(body_)};
    StageWriter::finish(program);
    return program;
  }

 private:
  const Function& body_;
  const Shape& shape_;
};

}  // namespace

int lanes_for(const Function& body) {
  constexpr size_t longest_body = 100;
  if (topological_order(body.outputs).size() > longest_body) return 1;
  const Expr elements = element_count(shape_of(body.outputs[0]));
  int widest = 2;
  for (const Tensor& stored : joined(body.inputs, body.outputs)) {
    const bool is_streamed = is_nonnegative(element_count(shape_of(stored)) - elements);
    if (is_streamed) widest = std::max(widest, byte_width(stored.dtype()));
  }
  return vector_bytes / widest;
}

KernelStages schedule_pointwise(const Request& request, const Target& target) {
  const Function& body = request.group.body;
  // A few elements are done soonest with a thread for each.
  const bool is_tiny = element_count(shape_of(body.outputs[0])).bounds().high < 2 * warp_threads;
  const int lanes = is_tiny ? 1 : lanes_for(body);
  PointwiseWriter wide(request, target);
  if (const std::optional<int> axis = wide.find_transposed_axis()) {
    wide.write_transposing(*axis, lanes);
    return wide.finish();
  }
  if (wide.write_flat(lanes)) return wide.finish();
  PointwiseWriter narrow(request, target);
  narrow.write_flat(1);
  return narrow.finish();
}

}  // namespace plait::gpu

#include <numeric>
#include <utility>

#include "base/narrow_types.h"
#include "ops/core/core.h"
#include "ops/nn/windows.h"

// A convolution ties three tensors together: an input, a weight and an output. Given any two, a
// contraction gives the third or its gradient, so the derivatives of each of those three operators
// are the other two. All read their patches through views, and none stores a matrix of them.

namespace plait {

using namespace ops;

namespace {

enum Role : uint8_t { input_role, weight_role, output_role };

Tensor solve_for(Role wanted, Tensors tensors, const Geometry& geometry);

Expr per_group(const Tensor& x, int axis, int64_t groups) {
  return floor_divide(shape_of(x)[axis], groups);
}

/// With one input channel to a group and few outputs, a register tile would be mostly empty.
bool is_depthwise(const Shape& weight, int64_t groups) {
  return weight[1] == 1 && is_nonnegative(groups * 2 - weight[0]);
}

/// [batch, outputs, taps..., counts...]: the windows of the channel that each output reads.
Tensor depthwise_windows(const Tensor& x, const Geometry& geometry, const Shape& output) {
  const Shape counts = part(output, 2, count(output));
  const Tensor padded = pad_for(x, geometry.window, counts, scalar_like(x, 0));
  const Tensor windows = windows_within(padded, geometry.window, counts);
  Shape shape = shape_of(windows);
  shape[1] = output[1];
  Indices at = identity_indices(shape);
  at[1] = floor_divide(at[1], floor_divide(output[1], geometry.groups));
  return reindex(windows, shape, at);
}

Tensor depthwise_output(const Tensor& x, const Tensor& weight, const Geometry& geometry,
                        const Shape& output) {
  const int dimensions = count(geometry.window);
  const Tensor windows = depthwise_windows(x, geometry, output);
  const Indices at = identity_indices(shape_of(windows));
  const Tensor factors =
      reindex(weight, shape_of(windows), joined({at[1], 0}, part(at, 2, 2 + dimensions)));
  return reshape(sum_over(windows * factors, axis_range(2, dimensions)), output);
}

/// Patches [batch, positions..., taps * channels] times weights [taps * channels, outputs]. Groups
/// come after the positions, each as a matrix of one row, which keeps the channels in order.
Tensor compute_output(const Tensor& x, const Tensor& weight, const Geometry& geometry,
                      const Shape& output) {
  const auto& [window, groups] = geometry;
  if (is_depthwise(shape_of(weight), groups)) return depthwise_output(x, weight, geometry, output);
  const int dimensions = count(window);
  const Shape counts = part(output, 2, count(output));
  const Shape samples = joined({output[0]}, counts);
  const Shape filter = joined(taps_of(window), {shape_of(weight)[1]});
  const Shape by_group = groups == 1 ? Shape() : Shape{groups, 1};
  const Shape shape = joined(joined(samples, by_group), {element_count(filter)});
  check_rank(shape.size());
  const Indices at = identity_indices(shape);
  const Indices term = unflatten_index(at.back(), filter);
  const Indices position = padded_position(window, part(at, 1, 1 + dimensions), term);
  const Expr channel = (groups == 1 ? 0 : at[1 + dimensions]) * filter.back() + term.back();
  const Tensor patches = reindex(padded_channels_last(x, window, counts), shape,
                                 joined(joined({at[0]}, position), {channel}));

  const Tensor filters =
      reshape(moveaxis(weight, 1, -1), {groups, per_group(weight, 0, groups), shape.back()});
  const Tensor matrices = stored_copy(swapaxes(filters, 1, 2));
  const Tensor product = contract(patches, expand_dims(matrices, axis_range(0, count(shape) - 3)));
  return moveaxis(reshape(product, joined(samples, {output[1]})), -1, 1);
}

/// The output [outputs, batch * positions] times patches [batch * positions, taps * channels].
/// Channels come last here, so that the vectors of the contraction lie along them.
Tensor compute_weight(const Tensor& x, const Tensor& y, const Geometry& geometry,
                      const Shape& weight) {
  const auto& [window, groups] = geometry;
  const int dimensions = count(window);
  if (is_depthwise(weight, groups)) {
    const Tensor terms =
        depthwise_windows(x, geometry, shape_of(y)) * expand_dims(y, axis_range(2, dimensions));
    return reshape(sum_over(terms, joined({0}, axis_range(2 + dimensions, dimensions))), weight);
  }
  const Tensor padded = padded_channels_last(x, window, spatial_shape(y));
  const Shape samples = joined({shape_of(y)[0]}, spatial_shape(y));
  const Shape filter = joined(taps_of(window), {weight[1]});
  const Shape shape{groups, element_count(samples), element_count(filter)};
  const Indices at = identity_indices(shape);
  const Indices sample = unflatten_index(at[1], samples);
  const Indices term = unflatten_index(at[2], filter);
  const Indices position = padded_position(window, part(sample, 1, count(sample)), term);
  const Tensor patches = reindex(
      padded, shape, joined(joined({sample[0]}, position), {at[0] * weight[1] + term.back()}));

  const Tensor rows = reshape(swapaxes(y, 0, 1), {groups, per_group(y, 1, groups), shape[1]});
  return permute(reshape(contract(rows, patches), joined({weight[0]}, filter)),
                 joined({0, dimensions + 1}, axis_range(1, dimensions)));
}

/// The number below `modulus` whose product with `value` leaves 1, by Euclid's algorithm.
int64_t modular_inverse(int64_t value, int64_t modulus) {
  int64_t inverse = 0;
  int64_t next = 1;
  for (int64_t rest = modulus; value != 0; rest = std::exchange(value, rest % value)) {
    inverse = std::exchange(next, inverse - rest / value * next);
  }
  return (inverse + modulus) % modulus;
}

/// Consecutive phases that meet equally many taps, and so can share a convolution.
struct PhaseRun {
  int64_t first = 0;
  int64_t count = 0;
  Slide reversed;
};

/// One axis of a transposed convolution, as convolutions without a stride. The input's positions
/// that are congruent modulo the stride, a phase, meet the same taps. So each phase becomes a
/// channel. No zeros are put between the elements of the output, nor among the taps, where they
/// would turn an infinity outside a result's window into NaN.
struct Phases {
  explicit Phases(const Slide& forward)
      : slide(forward),
        common(std::gcd(slide.stride, slide.dilation)),
        period(slide.stride / common),
        count(std::min(period, slide.taps)),
        lead((count - 1) * slide.dilation / slide.stride) {
    const int64_t longer = slide.taps % period;
    add_run(0, longer, slide.taps / period + 1);
    add_run(longer, count - longer, slide.taps / period);
  }

  void add_run(int64_t first, int64_t phases, int64_t taps) {
    Slide reversed{.taps = taps, .dilation = slide.dilation / common};
    reversed.before = reversed.span() - 1 + lead - slide.before / slide.stride;
    if (phases > 0) runs.push_back({first, phases, reversed});
  }

  /// The strides that lie wholly in the padding are left out.
  Expr padded(const Expr& position) const { return position + slide.before % slide.stride; }
  Expr steps_for(const Expr& size) const { return ceil_divide(padded(size), slide.stride) + lead; }

  /// The first tap that meets a position, which numbers its phase.
  Expr phase_at(const Expr& position) const {
    const Expr residue = modulo(floor_divide(padded(position), common), period);
    const int64_t inverse = modular_inverse(slide.dilation / common, period);
    return inverse == 1 ? residue : modulo(residue * inverse, period);
  }

  Expr step_at(const Expr& position) const {
    const Expr behind =
        lead == 0 ? 0 : floor_divide(phase_at(position) * slide.dilation, slide.stride);
    return floor_divide(padded(position), slide.stride) + lead - behind;
  }

  /// One of these is negative at a position that no tap meets.
  std::vector<Expr> conditions_at(const Expr& position) const {
    return {count - 1 - phase_at(position), -modulo(padded(position), common)};
  }

  Slide slide;
  /// Only positions that are multiples of this meet a tap.
  int64_t common;
  /// Taps that are this far apart meet the same phase.
  int64_t period;
  int64_t count;
  /// The most strides by which the first tap of a phase lies beyond tap 0.
  int64_t lead;
  std::vector<PhaseRun> runs;
};

/// [batch, groups, phases..., channels, steps...], for one run of phases along each axis.
Tensor convolve_phases(const Tensor& weight, const Tensor& y, int64_t groups,
                       const std::vector<Phases>& phases, const std::vector<PhaseRun>& runs,
                       const Shape& steps) {
  const Expr outputs = per_group(weight, 0, groups);
  const Window reversed = map_each(runs, [](const PhaseRun& run) { return run.reversed; });
  const Shape counts = map_each(runs, [](const PhaseRun& run) { return Expr(run.count); });
  const Shape rows = joined(joined({groups}, counts), {shape_of(weight)[1]});
  const Shape shape = joined({element_count(rows), outputs}, taps_of(reversed));
  const Indices at = identity_indices(shape);
  const Indices row = unflatten_index(at[0], rows);
  Indices source{row[0] * outputs + at[1], row.back()};
  for (int axis = 0; axis < count(runs); ++axis) {
    const Expr later = reversed[axis].taps - 1 - at[axis + 2];
    source.push_back(runs[axis].first + row[axis + 1] + later * phases[axis].period);
  }
  const Expr& batch = shape_of(y)[0];
  const Tensor result = zeros_of({y.dtype(), joined({batch, shape[0]}, steps)});
  return reshape(
      solve_for(output_role, {y, reindex(weight, shape, source), result}, {reversed, groups}),
      joined(joined({batch}, rows), steps));
}

/// `convolve_phases` for all phases along the axes that `chosen` has no run for.
Tensor convolve_all_phases(const Tensor& weight, const Tensor& y, int64_t groups,
                           const std::vector<Phases>& phases, const std::vector<PhaseRun>& chosen,
                           const Shape& steps) {
  if (chosen.size() == phases.size()) {
    return convolve_phases(weight, y, groups, phases, chosen, steps);
  }
  const auto piece = [&](const PhaseRun& run) {
    return convolve_all_phases(weight, y, groups, phases, joined(chosen, {run}), steps);
  };
  return concat_pieces(map_each(phases[chosen.size()].runs, piece), 2 + count(chosen));
}

Tensor compute_input(const Tensor& weight, const Tensor& y, const Geometry& geometry,
                     const Shape& input) {
  const std::vector<Phases> phases(geometry.window.begin(), geometry.window.end());
  const Indices at = identity_indices(input);
  const Expr& channels = shape_of(weight)[1];
  Indices source{at[0], floor_divide(at[1], channels)};
  Indices step{modulo(at[1], channels)};
  Shape steps;
  std::vector<Expr> conditions;
  for (int axis = 0; axis < count(phases); ++axis) {
    source.push_back(phases[axis].phase_at(at[axis + 2]));
    step.push_back(phases[axis].step_at(at[axis + 2]));
    steps.push_back(phases[axis].steps_for(input[axis + 2]));
    conditions = joined(conditions, phases[axis].conditions_at(at[axis + 2]));
  }
  return reindex_or(convolve_all_phases(weight, y, geometry.groups, phases, {}, steps), input,
                    joined(source, step), conditions, scalar_like(y, 0));
}

/// Computes the one of `tensors`, an input, a weight and an output, that has the role `wanted`. Of
/// that one only the type matters.
Tensor solve_for(Role wanted, Tensors tensors, const Geometry& geometry) {
  tensors[wanted] = zeros_of(type_of(tensors[wanted]));
  const auto is_empty = [](const Tensor& tensor) { return contains(shape_of(tensor), 0); };
  if (std::ranges::any_of(tensors, is_empty)) return tensors[wanted];

  constexpr std::array<std::string_view, 3> names{"convolution_input", convolution_weight_name,
                                                  convolution_name};
  constexpr std::array computations{compute_input, compute_weight, compute_output};
  const auto definition = [&](Tensors given) -> Tensors {
    const Shape shape = shape_of(given[wanted]);
    given.erase(given.begin() + wanted);
    return {computations[wanted](given[0], given[1], geometry, shape)};
  };
  const auto derivative = [wanted, geometry](const Backward& backward) {
    Tensors known = backward.inputs;
    known[wanted] = backward.cotangents[0];
    Tensors cotangents(known.size());
    for (const Role role : {input_role, weight_role, output_role}) {
      if (role == wanted || !backward.wanted[role]) continue;
      cotangents[role] = solve_for(role, known, geometry);
    }
    return cotangents;
  };
  return composite(std::string(names[wanted]), geometry, tensors, definition, {}, derivative)[0];
}

/// The channels of the result, once the operands are known to fit.
Expr check_operands(const Tensor& x, const Tensor& weight, int64_t groups, bool is_transposed,
                    std::string_view name) {
  const auto refuse = [&](std::string_view why) {
    fail<ArgumentError>("{}: {}: input {}, weight {}, groups {}", name, why, type_of(x),
                        type_of(weight), groups);
  };
  if (x.dtype() != weight.dtype()) refuse("the element types differ");
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) refuse("expected numbers");
  if (rank_of(weight) != rank_of(x)) refuse("the weight has the wrong rank");
  const Shape& shape = shape_of(weight);
  if (groups < 1 || !assume_equal(modulo(shape[0], groups), 0)) {
    refuse("the groups do not divide the weight's first axis");
  }
  if (!assume_equal(shape_of(x)[1], is_transposed ? shape[0] : shape[1] * groups)) {
    refuse("the numbers of channels differ");
  }
  return is_transposed ? shape[1] * groups : shape[0];
}

/// Shares out `total` elements of padding between the two ends, with an odd one after.
void center_padding(Slide& slide, int64_t total) {
  slide.before = std::max<int64_t>(total, 0) / 2;
  slide.after = total - slide.before;
}

/// Sets the padding that gives ceil(size / stride) windows along each axis of `x`.
void pad_to_same(Window& window, const Tensor& x) {
  for (int axis = 0; axis < count(window); ++axis) {
    Slide& slide = window[axis];
    const int64_t rest = specialize(modulo(shape_of(x)[axis + 2], slide.stride));
    center_padding(slide, std::max<int64_t>(slide.span() - (rest == 0 ? slide.stride : rest), 0));
  }
}

/// Sets the padding of `window` too, if it is to be "same".
Shape transposed_sizes(const Tensor& x, Window& window, const ConvOptions& options,
                       std::string_view name) {
  const Sizes extra =
      for_each_axis(options.output_padding, count(window), 0, name, "output padding");
  return map_each(sequence(0, count(window)), [&](int axis) {
    Slide& slide = window[axis];
    if (extra[axis] >= std::max(slide.stride, slide.dilation)) {
      fail<ArgumentError>("{}: the output padding must be less than the stride or the dilation",
                          name);
    }
    if (options.padding.is_same) center_padding(slide, slide.span() + extra[axis] - slide.stride);
    Expr size = (shape_of(x)[axis + 2] - 1) * slide.stride + slide.span() + extra[axis] -
                slide.before - slide.after;
    if (!assume_at_least(size, 1)) {
      fail<ArgumentError>("{}: the padding leaves nothing of axis {} of {}", name, axis + 2,
                          type_of(x));
    }
    return size;
  });
}

Tensor convolve_complex(const Convolution& convolve, const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias, const ConvOptions& options) {
  const auto of_bias = [&](Tensor (*component)(const Tensor&)) {
    return bias ? std::optional(component(*bias)) : std::nullopt;
  };
  return complex(convolve(real(x), real(weight), of_bias(real), options) -
                     convolve(imag(x), imag(weight), {}, options),
                 convolve(real(x), imag(weight), of_bias(imag), options) +
                     convolve(imag(x), real(weight), {}, options));
}

}  // namespace

Tensor ops::convolve_with(const Geometry& geometry, const Tensor& x, const Tensor& weight,
                          const TensorType& result) {
  return solve_for(output_role, {x, weight, zeros_of(result)}, geometry);
}

Tensor ops::padded_channels_last(const Tensor& x, const Window& window, const Shape& counts) {
  const Tensor moved = moveaxis(x, 1, -1);
  const auto padded = [&](const Tensor& source) {
    return pad_for(source, window, counts, scalar_like(x, 0), 1);
  };
  // Few channels are stored with their padding, so that neighbouring taps make one run of memory.
  const Tensor whole = padded(moved);
  const bool is_stored =
      as<Reindex>(whole) != nullptr && as_view(whole) == nullptr && !pads_whole_lines(whole);
  return is_stored ? whole : padded(stored_copy(moved));
}

Tensor Convolution::operator()(const Tensor& x, const Tensor& weight,
                               const std::optional<Tensor>& bias,
                               const ConvOptions& options) const {
  if (is_complex(x.dtype()) && x.dtype() == weight.dtype()) {
    return convolve_complex(*this, x, weight, bias, options);
  }
  const std::string name = text("conv{}{}d", is_transposed ? "_transpose" : "", dimensions);
  const Tensor given = with_batch(x, dimensions, name);
  const int64_t groups = options.groups;
  const Expr channels = check_operands(given, weight, groups, is_transposed, name);
  if (bias && (bias->dtype() != x.dtype() || rank_of(*bias) != 1 ||
               !assume_equal(shape_of(*bias)[0], channels))) {
    fail<ArgumentError>("{}: expected a bias of {}[{}], got {}", name, x.dtype(), channels,
                        type_of(*bias));
  }
  Window window = make_window(map_each(spatial_shape(weight), specialize), options.stride,
                              options.dilation, options.padding, name);
  if (options.padding.is_same && !is_transposed) pad_to_same(window, given);
  const Shape sizes = is_transposed ? transposed_sizes(given, window, options, name)
                                    : count_windows(given, window, false, name);

  const DType wide = unpacked_type(arithmetic_type(x.dtype()));
  const Shape filters = joined(part(shape_of(weight), 0, 2), taps_of(window));
  Tensors tensors{cast(given, wide), cast(with_shape(weight, filters, name, "weight"), wide),
                  zeros_of({wide, joined({shape_of(given)[0], channels}, sizes)})};
  if (is_transposed) std::swap(tensors[input_role], tensors[output_role]);
  Tensor result = solve_for(is_transposed ? input_role : output_role, tensors, {window, groups});
  if (bias) result = result + expand_dims(cast(*bias, wide), axis_range(1, dimensions));
  return batched_like(cast(result, x.dtype()), x);
}

}  // namespace plait

// Computes a graph of cuDNN's operations, one at a time and in doubles.

#include "libraries/cudnn_backend.h"

namespace mock {
namespace {

int64_t packed_stride(const Integers& sizes, size_t axis) {
  return product({sizes.begin() + axis + 1, sizes.end()});
}

/// Maps each element of the large shape to its place in the small one, whose sizes divide the large
/// one's.
Integers places_in(const Integers& small, const Integers& large) {
  return sum_over_axes(large, [&](size_t axis, int64_t index) {
    return index / (large[axis] / small[axis]) * packed_stride(small, axis);
  });
}

/// Returns the place in a channel of the image that each tap of the filter reads for each position
/// of the response. Places in the padding are negative.
Integers windows_of(const Operation& operation) {
  const Descriptor& settings = operation.settings;
  const Integers &image = operation.inputs[0].sizes, &filter = operation.filter().sizes,
                 &response = operation.response().sizes;
  const Integers taps(filter.begin() + 2, filter.end()),
      positions(response.begin() + 2, response.end());
  const bool flipped = settings.integer(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION;
  Integers windows;
  for (int64_t tap = 0; tap < product(taps); ++tap) {
    const Integers places = sum_over_axes(positions, [&](size_t axis, int64_t position) {
      const auto at = [&](Name name) { return settings.integers(name)[axis]; };
      const int64_t step = tap / packed_stride(taps, axis) % taps[axis];
      const int64_t index =
          position * at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES) -
          at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS) +
          (flipped ? taps[axis] - 1 - step : step) * at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
      return index < 0 || index >= image[axis + 2] ? -product(image)
                                                   : index * packed_stride(image, axis + 2);
    });
    windows.insert(windows.end(), places.begin(), places.end());
  }
  return windows;
}

/// Both directions are products with the unfolded windows of one group of one image.
Values convolve(const Operation& operation, const Values& image, const Values& other) {
  const Integers &sizes = operation.inputs[0].sizes, &filter = operation.filter().sizes;
  const Integers windows = windows_of(operation);
  const int64_t groups = sizes[1] / filter[1], filters = filter[0] / groups;
  const int64_t taps = packed_stride(filter, 1), depth = filter[1] * taps;
  const int64_t positions = packed_stride(operation.response().sizes, 1),
                area = packed_stride(sizes, 1);
  const bool forward = operation.is_forward();
  Values result(product(operation.output.sizes)), unfolded(depth * positions);
  for (int64_t part = 0; part < sizes[0] * groups; ++part) {
    for (int64_t step = 0; step < depth; ++step) {
      const double* channel = &image[(part * filter[1] + step / taps) * area];
      const int64_t* places = &windows[step % taps * positions];
      for (int64_t at = 0; at < positions; ++at) {
        unfolded[forward ? step * positions + at : at * depth + step] =
            places[at] < 0 ? 0 : channel[places[at]];
      }
    }
    const int64_t weights = part % groups * filters * depth, responses = part * filters * positions;
    if (forward) {
      multiply(&other[weights], unfolded.data(), &result[responses], filters, positions, depth);
    } else {
      multiply(&other[responses], unfolded.data(), &result[weights], filters, depth, positions);
    }
  }
  return result;
}

Values matmul(const Operation& operation, Values left, const Values& right) {
  const auto batches = [](const Tensor& tensor) {
    return Integers(tensor.sizes.begin(), tensor.sizes.end() - 2);
  };
  const Tensor &a = operation.inputs[0], &b = operation.inputs[1], &c = operation.output;
  // Tensor cores take both operands in one type, whatever a virtual tensor declares.
  for (double& value : left) value = a.is_virtual ? rounded(value, b.type) : value;
  const Integers lefts = places_in(batches(a), batches(c)),
                 rights = places_in(batches(b), batches(c));
  const int64_t rows = c.sizes.end()[-2], columns = c.sizes.back(), depth = a.sizes.back();
  Values result(product(c.sizes));
  for (size_t batch = 0; batch < lefts.size(); ++batch) {
    multiply(&left[lefts[batch] * rows * depth], &right[rights[batch] * depth * columns],
             &result[batch * rows * columns], rows, columns, depth);
  }
  return result;
}

Values reduce(const Operation& operation, const Values& input) {
  const bool sum =
      operation.settings.integer(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
  const Integers places = places_in(operation.output.sizes, operation.inputs[0].sizes);
  Values result(product(operation.output.sizes), sum ? 0 : -HUGE_VAL);
  for (size_t at = 0; at < places.size(); ++at) {
    double& total = result[places[at]];
    total = sum ? total + input[at] : std::fmax(total, input[at]);
  }
  return result;
}

double apply(int64_t mode, double x, double b, double condition) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= b;
    case CUDNN_POINTWISE_BINARY_SELECT: return condition != 0 ? x : b;
    default: return x;
  }
}

Values pointwise(const Operation& operation, const std::vector<Values>& inputs) {
  const int64_t mode = operation.settings.integer(CUDNN_ATTR_POINTWISE_MODE);
  const Integers& sizes = operation.output.sizes;
  if (mode == CUDNN_POINTWISE_GEN_INDEX) {
    const size_t counted = operation.settings.integer(CUDNN_ATTR_POINTWISE_AXIS);
    const Integers indices = sum_over_axes(
        sizes, [&](size_t axis, int64_t index) { return axis == counted ? index : 0; });
    return {indices.begin(), indices.end()};
  }
  std::vector<Integers> places(inputs.size());
  for (size_t at = 0; at < inputs.size(); ++at)
    places[at] = places_in(operation.inputs[at].sizes, sizes);
  const Type arithmetic = type_of(operation.settings.integer(CUDNN_ATTR_POINTWISE_MATH_PREC));
  Values result(product(sizes));
  for (size_t at = 0; at < result.size(); ++at) {
    const auto input = [&](size_t which) {
      return which < inputs.size() ? inputs[which][places[which][at]] : 0;
    };
    result[at] = rounded(
        apply(mode, operation.first_scale * input(0), operation.second_scale * input(1), input(2)),
        arithmetic);
  }
  return result;
}

Values evaluate(const Operation& operation, Engine engine, std::vector<Values> inputs,
                const void* old) {
  if (operation.is_matmul()) return matmul(operation, inputs[0], inputs[1]);
  if (operation.is_reduction()) return reduce(operation, inputs[0]);
  if (!operation.is_convolution()) return pointwise(operation, inputs);
  if (engine == Engine::tf32) std::ranges::for_each(inputs, round_to_tf32);
  Values result = convolve(operation, inputs[0], inputs[1]);
  const Values kept =
      old && operation.second_scale != 0 ? operation.output.load(old) : Values(result.size());
  for (size_t at = 0; at < result.size(); ++at) {
    result[at] = operation.first_scale * result[at] + operation.second_scale * kept[at];
  }
  return result;
}

}  // namespace

void interpret(const Graph& graph, Engine engine, const std::map<int64_t, void*>& memory) {
  // The noise is far more than real atomics would cause, so that it shows in bfloat16 too.
  static int runs = 0;
  const double noise = engine == Engine::nondeterministic ? 1 + (runs++ % 3 + 1) / 64.0 : 1;
  std::map<int64_t, Values> virtuals;
  for (const Operation& operation : graph) {
    std::vector<Values> inputs;
    inputs.reserve(operation.inputs.size());
    for (const Tensor& input : operation.inputs) {
      inputs.push_back(input.is_virtual ? virtuals.at(input.id) : input.load(memory.at(input.id)));
    }
    const Tensor& output = operation.output;
    void* target = output.is_virtual ? nullptr : memory.at(output.id);
    Values result = evaluate(operation, engine, std::move(inputs), target);
    for (double& value : result) value = target ? value * noise : rounded(value, output.type);
    if (target) {
      output.store(target, result);
    } else {
      virtuals[output.id] = std::move(result);
    }
  }
}

}  // namespace mock

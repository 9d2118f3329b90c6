#include "frontends/paddle/call.h"
#include "ops/image/image.h"
#include "ops/nn/normalization.h"
#include "ops/nn/pooling.h"
#include "plait/activations.h"
#include "plait/convolution.h"
#include "plait/image.h"
#include "plait/recurrent.h"

// Convolutions, pools, norms, resizing and recurrent layers.

namespace plait::paddle {
namespace {

using namespace ops;

/// Runs `layer` on [batch, channels, ...], wherever the operation has its channels.
Translation with_channels_first(const std::function<Tensor(Call&, const Tensor&)>& layer) {
  return [=](Call& call) {
    const Tensor& x = call.input(0);
    if (rank_of(x) < 2) fail<ArgumentError>("expected a batch and channels, got {}", type_of(x));
    const bool is_last =
        call.has_attribute("data_format") && call.word("data_format").ends_with('C');
    return is_last ? moveaxis(layer(call, moveaxis(x, -1, 1)), 1, -1) : layer(call, x);
  };
}

/// There is one width for each axis, or two.
Padding read_padding(Call& call, int dimensions) {
  const Sizes widths = call.integers("paddings");
  const std::string algorithm =
      call.has_attribute("padding_algorithm") ? call.word("padding_algorithm") : "";
  if (algorithm == "SAME" || algorithm == "VALID") return {.is_same = algorithm == "SAME"};
  if (count(widths) != 2 * dimensions) return {widths};
  const auto side = [&](int which) {
    return map_each(sequence(0, dimensions), [&](int n) { return widths[2 * n + which]; });
  };
  return {side(0), side(1)};
}

Translation convolution_of(Convolution convolve) {
  return with_channels_first([=](Call& call, const Tensor& x) {
    ConvOptions options{call.integers("strides"), read_padding(call, convolve.dimensions),
                        call.integers("dilations"), call.integer("groups")};
    // Paddle drops the dilation of a padding that keeps the size.
    if (options.padding.is_same) options.dilation = {1};
    if (!convolve.is_transposed) return convolve(x, call.input(1), {}, options);
    const bool is_sized =
        call.has_input(2) ? !call.elements(2).empty() : !call.integers("output_size").empty();
    if (options.padding.is_same || is_sized)
      throw UnsupportedError("a transposed convolution cannot have SAME padding or an output_size");
    if (const Sizes more = call.integers("output_padding"); !more.empty())
      options.output_padding = more;
    return convolve(x, call.input(1), {}, options);
  });
}

Tensor pool(Call& call, const Tensor& x, int dimensions, bool is_mean) {
  if (rank_of(x) != dimensions + 2) fail<ArgumentError>("cannot pool {}", type_of(x));
  const Sizes taps =
      call.has_attribute("kernel_size") ? call.integers("kernel_size") : call.integers(1);
  const Padding padding = read_padding(call, dimensions);
  if (const bool is_global = call.flag("global_pooling"); call.flag("adaptive") || is_global) {
    call.ignore({"strides", "ceil_mode", "exclusive"});
    const Sizes sizes = is_global ? Sizes{1} : taps;
    return is_mean ? AdaptiveAveragePooling{dimensions}(x, sizes)
                   : AdaptiveMaxPooling{dimensions}(x, sizes);
  }
  const PoolOptions options{call.integers("strides"), padding, {1}, call.flag("ceil_mode")};
  const Pool pool = Pool::truncating(x, taps, options, "pool");
  const bool is_exclusive = call.has_attribute("exclusive") && call.flag("exclusive");
  if (!is_mean) return pool_maxima(x, pool, "pool").first;
  return is_exclusive ? pool_averages(x, pool, false) : pool_averages_with_even_padding(x, pool);
}

Translation pool_of(int dimensions) {
  return with_channels_first([=](Call& call, const Tensor& x) {
    return pool(call, x, dimensions, call.word("pooling_type") == "avg");
  });
}

void check_inference(bool holds) {
  if (!holds) throw UnsupportedError("the model was saved in training: call its eval() first");
}

Tensor per_channel(const Call& call, int position, const Tensor& x, double otherwise) {
  return call.optional_input(position).value_or(full({shape_of(x)[1]}, otherwise, x.dtype()));
}

Tensor translate_batch_norm(Call& call, const Tensor& x) {
  call.ignore({"momentum"});
  const bool is_test = call.flag("is_test");
  const bool is_global = call.flag("use_global_stats");
  check_inference(is_global || is_test);
  if (call.flag("trainable_statistics") && !is_global)
    throw UnsupportedError("a batch norm cannot have use_global_stats=False");
  return folded_batch_norm(x, per_channel(call, 3, x, 1), per_channel(call, 4, x, 0), call.input(1),
                           call.input(2), call.real("epsilon"));
}

Results translate_layer_norm(Call& call) {
  const Tensor& x = call.input(0);
  const Shape shape =
      part(shape_of(x), normalize_axis(call.integer("begin_norm_axis"), rank_of(x), "layer_norm"));
  const auto parameter = [&](int n) {
    return call.has_input(n) ? std::optional(reshape(call.input(n), shape)) : std::nullopt;
  };
  return layer_norm(x, shape, parameter(1), parameter(2), call.real("epsilon"));
}

Results translate_dropout(Call& call) {
  call.ignore({"seed", "fix_seed"});
  check_inference(call.flag("is_test"));
  const Tensor& x = call.input(0);
  return call.word("mode") == "upscale_in_train" ? x : x * cast(1 - call.scalar(2), x.dtype());
}

Tensor translate_prelu(Call& call, const Tensor& x) {
  if (call.word("mode") == "element")
    throw UnsupportedError("a slope for each element is not supported");
  return prelu(x, flatten(call.input(1)));
}

/// The floor of the float64 product. That is a formula of the size only if the product is exact.
Expr scaled_length(Tracer& tracer, const Expr& length, double scale) {
  const ResizeScale near = scale_as_fraction(scale);
  if (scale * 1024 == std::floor(scale * 1024)) return floor_divide(length * near.to, near.from);
  return tracer.sizes_of(cast(size_as_float(length, DType::Float64) * scale, DType::Int64))[0];
}

/// The sizes are a list of tensors, a tensor or attributes, or else they follow from scales.
Translation interpolation_of(InterpolationFilter::Kind kind) {
  return with_channels_first([=](Call& call, const Tensor& x) {
    using enum InterpolationFilter::Kind;
    call.ignore({"interp_method"});
    const int dimensions = rank_of(x) - 2;
    std::vector<double> scales = call.reals("scale");
    if (call.has_input(3)) {
      const Array given = call.import.tracer.value_of(call.input(3));
      scales = map_each(sequence(0, static_cast<int>(given.size())),
                        [&](int n) { return given.at(n).real(); });
    }
    if (scales.size() == 1) scales.resize(dimensions, scales[0]);
    const Shape attributes{call.integer("out_d"), call.integer("out_h"), call.integer("out_w")};
    Shape sizes = part(attributes, std::max(3 - dimensions, 0));
    if (call.has_input(1) || call.has_input(2)) {
      sizes = call.sizes(call.has_input(2) ? 2 : 1);
      scales.clear();
    }
    if (count(sizes) != dimensions || (!scales.empty() && count(scales) != dimensions))
      throw FormatError("each axis needs a size or a scale");
    for (int n = 0; n < count(scales); ++n)
      sizes[n] = scaled_length(call.import.tracer, shape_of(x)[2 + n], scales[n]);
    const bool is_centered = (call.integer("align_mode") == 0 && kind == Linear) || kind == Cubic;
    return resize_by_steps(x, sizes, {kind, call.flag("align_corners"), is_centered, scales});
  });
}

/// The list has two matrices for each direction of each layer, and then as many pairs of biases.
Results translate_rnn(Call& call) {
  call.ignore({"dropout_prob", "hidden_size", "input_size", "seed"});
  check_inference(call.flag("is_test"));
  const std::string mode = call.word("mode");
  const int directions = call.flag("is_bidirec") ? 2 : 1;
  const Tensors& all = call.list(2);
  const int cells = count(all) / 4;
  if (cells == 0 || cells % directions != 0 || cells / directions != call.integer("num_layers"))
    throw FormatError("the weights do not fit the layers");
  Tensor x = call.input(0);
  Tensors outputs;
  Values states(call.list(1).size());
  for (int n = 0; n < cells; ++n) {
    const RecurrentWeights weights{all[2 * n], all[2 * n + 1], all[2 * (cells + n)],
                                   all[2 * (cells + n) + 1]};
    const RecurrentOptions options{
        map_each(call.list(1), [&](const Tensor& state) { return index(state, {n}); }),
        n % directions == 1, call.optional_input(3)};
    const auto [output, state] =
        mode == "LSTM"  ? lstm(x, weights, options)
        : mode == "GRU" ? gru(x, weights, options)
                        : rnn(x, weights, options, mode == "RNN_RELU" ? "relu" : "tanh");
    for (int which = 0; which < count(states); ++which) states[which].push_back(state[which]);
    outputs.push_back(output);
    if (count(outputs) == directions) x = concat(std::exchange(outputs, {}), -1);
  }
  return Values{{x}, {}, map_each(states, [](const Tensors& own) { return stack(own); })};
}

}  // namespace

OperatorTable layer_operators() {
  using enum InterpolationFilter::Kind;
  return {
      {"batch_norm", with_channels_first(translate_batch_norm)},
      {"bicubic_interp", interpolation_of(Cubic)},
      {"bilinear_interp", interpolation_of(Linear)},
      {"conv2d", convolution_of(conv2d)},
      {"conv2d_transpose", convolution_of(conv_transpose2d)},
      {"conv3d", convolution_of(conv3d)},
      {"conv3d_transpose", convolution_of(conv_transpose3d)},
      {"depthwise_conv2d", convolution_of(conv2d)},
      {"depthwise_conv2d_transpose", convolution_of(conv_transpose2d)},
      {"dropout", translate_dropout},
      {"group_norm", with_channels_first([](Call& call, const Tensor& x) {
         return group_norm(x, call.integer("groups"), call.optional_input(1),
                           call.optional_input(2), call.real("epsilon"));
       })},
      {"instance_norm", with_channels_first([](Call& call, const Tensor& x) {
         return instance_norm(x, per_channel(call, 1, x, 1), per_channel(call, 2, x, 0),
                              call.real("epsilon"));
       })},
      {"layer_norm", translate_layer_norm},
      {"linear_interp", interpolation_of(Linear)},
      {"max_pool2d_with_index", [](Call& call) { return pool(call, call.input(0), 2, false); }},
      {"max_pool3d_with_index", [](Call& call) { return pool(call, call.input(0), 3, false); }},
      {"nearest_interp", interpolation_of(Nearest)},
      {"pixel_shuffle", with_channels_first([](Call& call, const Tensor& x) {
         return pixel_shuffle(x, call.integer("upscale_factor"));
       })},
      {"pool2d", pool_of(2)},
      {"pool3d", pool_of(3)},
      {"prelu", with_channels_first(translate_prelu)},
      {"rnn", translate_rnn},
      {"trilinear_interp", interpolation_of(Linear)},
  };
}

}  // namespace plait::paddle

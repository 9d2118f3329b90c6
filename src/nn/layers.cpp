#include "plait/layers.h"

#include "ops/core/core.h"
#include "ops/nn/windows.h"
#include "plait/attention.h"
#include "plait/nn.h"
#include "plait/random.h"

namespace plait::nn {

using namespace ops;

namespace {

constexpr double default_eps = 1e-5;

void check_layer(std::string_view name, const SizeList& sizes, DType dtype) {
  if (!is_float(dtype)) fail<ArgumentError>("{}: expected a float type, got {}", name, dtype);
  for (const Size& size : sizes) {
    if (size < 1) fail<ArgumentError>("{}: the sizes must be positive, got {}", name, join(sizes));
  }
}

double checked_dropout(std::string_view name, double p) {
  if (p >= 0 && p <= 1) return p;
  fail<ArgumentError>("{}: the probability of dropout must be from 0 to 1, not {}", name, p);
}

Variable filled(const SizeList& shape, int64_t value, DType dtype) {
  return Variable(reindex(constant(Scalar::from_integer(value, dtype)), to_formulas(shape), {}));
}

Variable uniform_within(double bound, const SizeList& shape, DType dtype) {
  return Variable(random::uniform(shape, -bound, bound, dtype));
}

/// Weight and bias are uniform within 1 / sqrt(fan-in), which is the size of a slice of the weight.
void add_weights(const Module& layer, const SizeList& shape, std::optional<int64_t> biases,
                 DType dtype) {
  const int64_t fan_in = element_count(part(to_formulas(shape), 1, count(shape))).offset();
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  layer.add_parameter("weight", uniform_within(bound, shape, dtype));
  if (biases) layer.add_parameter("bias", uniform_within(bound, {*biases}, dtype));
}

void add_scale_and_shift(const Module& layer, std::string_view name, const SizeList& shape,
                         const NormOptions& options) {
  check_layer(name, shape, options.dtype);
  if (!options.affine) return;
  layer.add_parameter("weight", filled(shape, 1, options.dtype));
  if (options.bias) layer.add_parameter("bias", filled(shape, 0, options.dtype));
}

Linear output_projection(int64_t width, int64_t heads, bool bias, DType dtype) {
  check_layer("MultiheadAttention", {width, heads}, dtype);
  if (width % heads != 0) {
    fail<ArgumentError>("MultiheadAttention: {} heads do not divide a width of {}", heads, width);
  }
  Linear projection(width, width, false, dtype);
  if (bias) projection.add_parameter("bias", filled({width}, 0, dtype));
  return projection;
}

std::string recurrent_suffix(int64_t layer, int direction) {
  return text("_l{}{}", layer, direction == 1 ? "_reverse" : "");
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, bool bias, DType dtype) {
  check_layer("Linear", {in_features, out_features}, dtype);
  add_weights(*this, {out_features, in_features}, bias ? std::optional(out_features) : std::nullopt,
              dtype);
}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, at("weight"), find("bias")); }

Conv::Conv(Convolution kind, int64_t in_channels, int64_t out_channels, const PerAxis& kernel_size,
           ConvOptions options, bool bias, DType dtype)
    : kind_(kind), options_(std::move(options)) {
  const int64_t groups = options_.groups;
  check_layer("Conv", {in_channels, out_channels, groups}, dtype);
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    fail<ArgumentError>("Conv: {} groups do not divide both {} and {} channels", groups,
                        in_channels, out_channels);
  }
  const Sizes taps = for_each_axis(kernel_size, kind.dimensions, 1, "Conv", "kernel size");
  make_window(taps, options_.stride, options_.dilation, options_.padding, "Conv");
  const Sizes channels = kind.is_transposed ? Sizes{in_channels, out_channels / groups}
                                            : Sizes{out_channels, in_channels / groups};
  add_weights(*this, joined(channels, taps), bias ? std::optional(out_channels) : std::nullopt,
              dtype);
}

Tensor Conv::operator()(const Tensor& x) const {
  return kind_(x, at("weight"), find("bias"), options_);
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim,
                     std::optional<int64_t> padding_idx, DType dtype)
    : padding_idx_(padding_idx) {
  check_layer("Embedding", {num_embeddings, embedding_dim}, dtype);
  Tensor weight = random::normal({num_embeddings, embedding_dim}, 0, 1, dtype);
  if (padding_idx) {
    if (*padding_idx < -num_embeddings || *padding_idx >= num_embeddings) {
      fail<ArgumentError>("Embedding: padding_idx {} is not one of {} rows", *padding_idx,
                          num_embeddings);
    }
    const int64_t row = (*padding_idx + num_embeddings) % num_embeddings;
    weight = where(positions(shape_of(weight), 0) == row, 0, weight);
  }
  add_parameter("weight", Variable(weight));
}

Tensor Embedding::operator()(const Tensor& indices) const {
  return embedding(indices, at("weight"), padding_idx_);
}

LayerNorm::LayerNorm(SizeList normalized_shape, const NormOptions& options)
    : shape_(std::move(normalized_shape)), eps_(options.eps.value_or(default_eps)) {
  add_scale_and_shift(*this, "LayerNorm", shape_, options);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return layer_norm(x, shape_, find("weight"), find("bias"), eps_);
}

RMSNorm::RMSNorm(SizeList normalized_shape, const NormOptions& options)
    : shape_(std::move(normalized_shape)), eps_(options.eps) {
  add_scale_and_shift(*this, "RMSNorm", shape_,
                      {.affine = options.affine, .bias = false, .dtype = options.dtype});
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  return rms_norm(x, shape_, find("weight"), eps_);
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const NormOptions& options)
    : groups_(num_groups), eps_(options.eps.value_or(default_eps)) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail<ArgumentError>("GroupNorm: {} groups do not divide {} channels", num_groups, num_channels);
  }
  add_scale_and_shift(*this, "GroupNorm", {num_channels}, options);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  return group_norm(x, groups_, find("weight"), find("bias"), eps_);
}

BatchNorm::BatchNorm(int64_t num_features, double momentum, const NormOptions& options)
    : momentum_(momentum), eps_(options.eps.value_or(default_eps)) {
  add_scale_and_shift(*this, "BatchNorm", {num_features}, options);
  add_buffer("running_mean", filled({num_features}, 0, options.dtype));
  add_buffer("running_var", filled({num_features}, 1, options.dtype));
  add_buffer("num_batches_tracked", filled({}, 0, DType::Int64));
}

Tensor BatchNorm::operator()(const Tensor& x) const {
  const bool training = is_training();
  Tensor result = batch_norm(x, at("running_mean"), at("running_var"), find("weight"), find("bias"),
                             training, momentum_, eps_);
  const Variable batches = at("num_batches_tracked");
  if (training) batches.assign(batches + 1);
  return result;
}

Dropout::Dropout(double p) : p_(checked_dropout("Dropout", p)) {}

Tensor Dropout::operator()(const Tensor& x) const { return dropout(x, p_, is_training()); }

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, double dropout,
                                       bool bias, DType dtype)
    : heads_(num_heads),
      dropout_(checked_dropout("MultiheadAttention", dropout)),
      out_proj_(add_module("out_proj", output_projection(embed_dim, num_heads, bias, dtype))) {
  // Glorot's bound: sqrt(6 / (fan-in + fan-out)).
  const double bound = std::sqrt(6 / (4 * static_cast<double>(embed_dim)));
  add_parameter("in_proj_weight", uniform_within(bound, {3 * embed_dim, embed_dim}, dtype));
  if (bias) add_parameter("in_proj_bias", filled({3 * embed_dim}, 0, dtype));
}

Tensor MultiheadAttention::operator()(const Tensor& query, const std::optional<Tensor>& key,
                                      const std::optional<Tensor>& value,
                                      const std::optional<Tensor>& mask, bool is_causal) const {
  const Tensor weight = at("in_proj_weight");
  const std::optional<Tensor> bias = find("in_proj_bias");
  const Expr width = shape_of(weight)[1];
  const Tensors sources{query, key.value_or(query), value.value_or(key.value_or(query))};
  // In self-attention, one product gives all three projections.
  const bool is_self = same(sources[0], sources[1]) && same(sources[0], sources[2]);
  const Tensor together = is_self ? linear(query, weight, bias) : Tensor();
  const Tensors by_head = map_each(sequence(0, 3), [&](int which) {
    const Tensor& x = sources[which];
    if (rank_of(x) < 2) {
      fail<ArgumentError>("MultiheadAttention: expected [..., length, {}], got {}", width,
                          type_of(x));
    }
    const auto third = [&](const Tensor& all, int axis) {
      return narrow(all, axis, width * which, width);
    };
    const Tensor projected =
        is_self ? third(together, rank_of(x) - 1)
                : linear(x, third(weight, 0), bias ? std::optional(third(*bias, 0)) : std::nullopt);
    const Shape outer = part(shape_of(x), 0, rank_of(x) - 1);
    return swapaxes(reshape(projected, joined(outer, {heads_, floor_divide(width, heads_)})), -2,
                    -3);
  });
  const double p = dropout_ > 0 && is_training() ? dropout_ : 0;
  const Tensor attended = swapaxes(
      scaled_dot_product_attention(by_head[0], by_head[1], by_head[2], mask, is_causal, {}, p), -2,
      -3);
  return out_proj_(
      reshape(attended, joined(part(shape_of(attended), 0, rank_of(attended) - 2), {width})));
}

Recurrent::Recurrent(std::string name, Layer layer, int64_t gates, int64_t input_size,
                     int64_t hidden_size, const RecurrentLayerOptions& options)
    : name_(std::move(name)),
      layer_(std::move(layer)),
      hidden_size_(hidden_size),
      options_(options) {
  check_layer(name_, {input_size, hidden_size, options.num_layers}, options.dtype);
  checked_dropout(name_, options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const Size rows = Size(hidden_size) * gates;
  for (int64_t depth = 0; depth < options.num_layers; ++depth) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto add = [&](const std::string& stem, const SizeList& shape) {
        add_parameter(stem + recurrent_suffix(depth, direction),
                      uniform_within(bound, shape, options.dtype));
      };
      add("weight_ih", {rows, depth == 0 ? Size(input_size) : Size(hidden_size) * directions});
      add("weight_hh", {rows, hidden_size});
      if (!options.bias) continue;
      add("bias_ih", {rows});
      add("bias_hh", {rows});
    }
  }
}

RecurrentResult Recurrent::operator()(const Tensor& x, const Tensors& state,
                                      const std::optional<Tensor>& lengths) const {
  if (rank_of(x) == 2) {
    // A single sequence runs as a batch of one.
    const int batch_axis = options_.batch_first ? 0 : 1;
    const RecurrentResult result =
        (*this)(expand_dims(x, batch_axis),
                map_each(state, [](const Tensor& y) { return expand_dims(y, 1); }),
                lengths ? std::optional(flatten(*lengths)) : std::nullopt);
    return {squeeze(result.output, batch_axis),
            map_each(result.state, [](const Tensor& y) { return squeeze(y, 1); })};
  }
  if (rank_of(x) != 3) fail<ArgumentError>("{}: expected 2 or 3 axes, got {}", name_, type_of(x));
  const int directions = options_.bidirectional ? 2 : 1;
  Tensor y = options_.batch_first ? swapaxes(x, 0, 1) : x;
  for (const Tensor& given : state) {
    check_shape(given, {options_.num_layers * directions, shape_of(y)[1], hidden_size_}, name_,
                "state");
  }
  std::vector<Tensors> last_states;
  for (int64_t depth = 0; depth < options_.num_layers; ++depth) {
    if (depth > 0 && options_.dropout > 0) y = dropout(y, options_.dropout, is_training());
    Tensors outputs;
    for (int direction = 0; direction < directions; ++direction) {
      const std::string suffix = recurrent_suffix(depth, direction);
      const Tensors initial = map_each(state, [&](const Tensor& all) {
        return squeeze(narrow(all, 0, depth * directions + direction, 1), 0);
      });
      const RecurrentResult result = layer_(y,
                                            {at("weight_ih" + suffix), at("weight_hh" + suffix),
                                             find("bias_ih" + suffix), find("bias_hh" + suffix)},
                                            {initial, direction == 1, lengths});
      outputs.push_back(result.output);
      last_states.resize(result.state.size());
      for (int n = 0; n < count(result.state); ++n) last_states[n].push_back(result.state[n]);
    }
    y = concat(outputs, 2);
  }
  return {options_.batch_first ? swapaxes(y, 0, 1) : y,
          map_each(last_states, [](const Tensors& each) { return stack(each); })};
}

RNN::RNN(int64_t input_size, int64_t hidden_size, const RecurrentLayerOptions& options,
         const std::string& nonlinearity)
    : Recurrent(
          "RNN", [nonlinearity](const auto&... operands) { return rnn(operands..., nonlinearity); },
          1, input_size, hidden_size, options) {
  if (nonlinearity != "tanh" && nonlinearity != "relu") {
    fail<ArgumentError>(R"(RNN: nonlinearity must be "tanh" or "relu", not {})",
                        quote(nonlinearity));
  }
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RecurrentLayerOptions& options)
    : Recurrent("GRU", gru, 3, input_size, hidden_size, options) {}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RecurrentLayerOptions& options)
    : Recurrent("LSTM", lstm, 4, input_size, hidden_size, options) {}

}  // namespace plait::nn

#include "lm/step.h"

#include "base/containers.h"
#include "base/text.h"
#include "lm/rope.h"
#include "plait/creation.h"
#include "plait/elementwise.h"
#include "plait/indexing.h"
#include "plait/layers.h"
#include "plait/manipulation.h"
#include "plait/types.h"

namespace plait::lm {
namespace {

SizeList with_last(SizeList sizes, int64_t last) {
  sizes.back() = last;
  return sizes;
}

std::optional<Tensor> optional_weight(const Step& step, const Weights& weights,
                                      const std::string& name) {
  return weights.has(name) ? std::optional(step.weight(name)) : std::nullopt;
}

}  // namespace

Tensor Step::Trace::run(const std::shared_ptr<Trace>& trace, const Architecture& architecture) {
  const DefaultDtypeScope types(DType::Float32);
  Tensor logits;
  try {
    logits = architecture(Step(trace));
  } catch (...) {
    trace->has_ended = true;
    throw;
  }
  trace->has_ended = true;
  if (logits.dtype() != DType::Float32 || logits.ndim() != 3 ||
      logits.size(0) != (trace->is_training() ? 1 : trace->inputs[TokensInput].size(0)) ||
      logits.size(1) != trace->inputs[WantedInput].size(0)) {
    throw ArgumentError(
        "an architecture must give float32 logits [texts, positions, vocabulary], for the "
        "positions that `wanted` keeps");
  }
  return logits;
}

int Step::Trace::take_caches(const std::vector<CacheType>& types) {
  if (is_surveying()) survey.caches = joined(std::move(survey.caches), types);
  caches_taken += count(types);
  if (caches_taken > count(survey.caches)) {
    throw ArgumentError("an architecture must have the same layers each time that it is called");
  }
  return caches_taken - count(types);
}

Step::Trace& Step::trace() const {
  if (trace_->has_ended) throw ArgumentError("a step can be used only inside its architecture");
  return *trace_;
}

Tensor Step::tokens() const { return trace().inputs[TokensInput]; }

Tensor Step::positions() const {
  return expand_dims(trace().inputs[StartsInput], 1) + arange(tokens().size(1));
}

double Step::number(const std::string& key, std::optional<double> otherwise) const {
  return trace().weights.number(key, otherwise);
}

int64_t Step::integer(const std::string& key, std::optional<int64_t> otherwise) const {
  return trace().weights.integer(key, otherwise);
}

std::vector<int64_t> Step::integers(const std::string& key) const {
  const auto* list = std::get_if<std::vector<int64_t>>(trace().weights.find(key));
  return list != nullptr ? *list : std::vector<int64_t>();
}

bool Step::has(const std::string& layer) const { return trace().weights.has(layer + ".weight"); }

Tensor Step::weight(const std::string& name) const {
  const Weights& weights = trace().weights;
  const std::vector<int64_t> shape = weights.shape_of(name);
  if (trace().is_surveying()) {
    trace().survey.small_weights.insert(name);
    return zeros(shape);
  }
  return weights.tensors.contains(name) ? astype(weights.tensors.at(name), DType::Float32)
                                        : weights.matrices.at(name).dequantize();
}

Tensor Step::embed(const std::string& layer, const Tensor& indices) const {
  const std::string name = layer + ".weight";
  if (!trace().is_surveying()) return trace().weights.matrices.at(name).rows(indices);
  const std::vector<int64_t> shape = trace().weights.shape_of(name);
  if (shape.size() != 2) fail<FormatError>("{} is [{}], not a matrix", quote(name), join(shape));
  trace().survey.matrices.insert(name);
  return zeros(with_last(expand_dims(indices, -1).sizes(), shape[1]));
}

Tensor Step::linear(const std::string& layer, const Tensor& x,
                    const std::optional<Tensor>& choices) const {
  const Weights& weights = trace().weights;
  const std::string name = layer + ".weight";
  Tensor product;
  if (trace().is_surveying()) {
    const std::vector<int64_t> shape = weights.shape_of(name);
    if (shape.size() != (choices ? 3 : 2) || x.size(-1) != shape.back()) {
      fail<FormatError>("{} is [{}], which does not fit rows of {}{}", quote(name), join(shape),
                        x.size(-1), choices ? " with a choice of experts" : "");
    }
    trace().survey.matrices.insert(name);
    const SizeList sizes = with_last(x.sizes(), shape.rbegin()[1]);
    product = zeros(choices ? broadcast_shapes({sizes, expand_dims(*choices, -1).sizes()}) : sizes);
  } else {
    product = weights.matrices.at(name).multiply(x, choices);
    if (const std::optional<Tensor> update = trace().update(layer, x)) product = product + *update;
  }
  const std::optional<Tensor> bias = optional_weight(*this, weights, layer + ".bias");
  if (!bias) return product;
  const std::vector<int64_t> shape = weights.shape_of(name);
  if (bias->shape() != part(shape, 0, count(shape) - 1)) {
    fail<FormatError>("{} is [{}], which does not fit its bias [{}]", quote(name), join(shape),
                      join(bias->shape()));
  }
  return product + (choices ? take(*bias, *choices, 0) : *bias);
}

Tensor Step::norm(const std::string& layer, const Tensor& x) const {
  const Weights& weights = trace().weights;
  Tensor gain = weight(layer + ".weight");
  if (const double offset = number("norm_weight_offset", 0); offset != 0) gain = gain + offset;
  if (weights.find("attention.layer_norm_rms_epsilon") != nullptr) {
    return rms_norm(x, {x.size(-1)}, gain, number("attention.layer_norm_rms_epsilon"));
  }
  return layer_norm(x, {x.size(-1)}, gain, optional_weight(*this, weights, layer + ".bias"),
                    number("attention.layer_norm_epsilon"));
}

Tensor Step::rotate(const Tensor& x, bool interleaved, std::optional<double> base) const {
  const int64_t depth = x.size(-1).value();
  auto found = trace().rotations.find({depth, base});
  if (found == trace().rotations.end()) {
    const Rope rope = Rope::of(trace().weights, depth, trace().context_length, base);
    const Tensor angles = expand_dims(astype(positions(), DType::Float32), {2, 3}) *
                          Tensor({std::ssize(rope.frequencies)}, rope.frequencies);
    const std::pair factors(cos(angles) * rope.magnitude, sin(angles) * rope.magnitude);
    found = trace().rotations.emplace(std::pair(depth, base), factors).first;
  }
  const auto& [cosine, sine] = found->second;
  const Size features = cosine.size(-1) * 2;
  return rotary_embedding(x, cosine, sine, interleaved,
                          features == depth ? std::nullopt : std::optional(features));
}

Tensor Step::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                    const PagedAttentionOptions& options) const {
  Trace& own = trace();
  if (own.is_training()) {
    const AttentionOptions whole{.is_causal = true,
                                 .scale = options.scale,
                                 .soft_cap = options.soft_cap,
                                 .left_window = options.left_window};
    return swapaxes(scaled_dot_product_attention(swapaxes(query, 1, 2), swapaxes(key, 1, 2),
                                                 swapaxes(value, 1, 2), whole),
                    1, 2);
  }
  const int64_t heads = key.size(2).value();
  const int64_t width = value.size(3).value();
  const int first =
      own.take_caches({{true, own.cache_type, {heads, key.size(3).value(), kv_page_size}},
                       {true, own.cache_type, {heads, kv_page_size, width}}});
  if (own.is_surveying()) return zeros(with_last(query.sizes(), width));
  const auto [result, pages] =
      paged_attention(query, key, value, {own.caches[first], own.caches[first + 1]},
                      own.inputs[PageTableInput], own.inputs[StartsInput], options);
  own.caches[first] = pages.keys;
  own.caches[first + 1] = pages.values;
  return result;
}

Tensor Step::recur(const std::vector<int64_t>& shape,
                   const std::function<std::pair<Tensor, Tensor>(const Tensor&)>& update) const {
  Trace& own = trace();
  const int position = own.take_caches({{false, DType::Float32, shape}});
  SizeList sizes = shape;
  sizes.insert(sizes.begin(), tokens().size(0));
  if (own.purpose != Purpose::Inference) return update(zeros(sizes)).first;
  const Tensor& slots = own.inputs[SlotsInput];
  SizeList column(std::vector<int64_t>(sizes.size(), 1));
  column[0] = sizes[0];
  const Tensor is_new = reshape(own.inputs[StartsInput] == 0, column);
  const auto [result, state] = update(where(is_new, 0, take(own.caches[position], slots, 0)));
  own.caches[position] = index_put(own.caches[position], {slots}, state);
  return result;
}

Tensor Step::wanted(const Tensor& x) const {
  return take(trace().is_training() ? expand_dims(flatten(x, 0, 1), 0) : x,
              trace().inputs[WantedInput], 1);
}

}  // namespace plait::lm

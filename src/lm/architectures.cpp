#include <cmath>

#include "base/text.h"
#include "lm/step.h"
#include "plait/activations.h"
#include "plait/elementwise.h"
#include "plait/indexing.h"
#include "plait/layers.h"
#include "plait/manipulation.h"
#include "plait/reductions.h"
#include "plait/sorting.h"

// Each architecture is an array program. Below, `block` is the prefix of one block's names, and
// activations are [texts, length, features].

namespace plait::lm {
namespace {

using Activation = Tensor (*)(const Tensor&);
Tensor gelu_by_tanh(const Tensor& x) { return gelu(x, "tanh"); }

int64_t positive_count(const Step& step, const std::string& key,
                       std::optional<int64_t> otherwise = {}) {
  const int64_t value = step.integer(key, otherwise);
  if (value < 1) fail<FormatError>("the model's setting {} must be at least 1", quote(key));
  return value;
}

/// Without this check, a damaged weight with a single row would be broadcast.
Tensor as_wide_as(const Size& features, const std::string& layer, const Tensor& x) {
  if (x.size(-1) == features) return x;
  fail<FormatError>("{} gives {} features where {} are needed", quote(layer), x.size(-1), features);
}

Tensor split_heads(const Tensor& x, const Size& heads) {
  return reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads});
}

struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;
};

Heads project_heads(const Step& step, const std::string& block, const Tensor& x) {
  const int64_t heads = positive_count(step, "attention.head_count");
  const int64_t key_heads = positive_count(step, "attention.head_count_kv", heads);
  if (step.has(block + "attn_qkv")) {
    const Tensor all = split_heads(step.linear(block + "attn_qkv", x), heads + 2 * key_heads);
    const Tensors parts = split(all, {heads, key_heads, key_heads}, 2);
    return {parts[0], parts[1], parts[2]};
  }
  return {split_heads(step.linear(block + "attn_q", x), heads),
          split_heads(step.linear(block + "attn_k", x), key_heads),
          split_heads(step.linear(block + "attn_v", x), key_heads)};
}

struct AttentionStyle {
  bool interleaved = false;
  std::optional<double> rope_base = {};
  PagedAttentionOptions options = {};
};

Tensor attend_rotated(const Step& step, const std::string& block, const Heads& heads,
                      const AttentionStyle& style) {
  const auto prepare = [&](const std::string& norm, const Tensor& x) {
    return step.rotate(step.has(norm) ? step.norm(norm, x) : x, style.interleaved, style.rope_base);
  };
  const Tensor query = prepare(block + "attn_q_norm", heads.query);
  const Tensor key = prepare(block + "attn_k_norm", heads.key);
  return step.attend(query, key, heads.value, style.options);
}

/// Whether a layer is of the kind that a list marks, or else whether it is any but each `period`th.
bool is_marked(const std::vector<int64_t>& marks, int64_t layer, int64_t period) {
  if (layer < std::ssize(marks)) return marks[layer] != 0;
  return period == 0 || (layer + 1) % period != 0;
}

/// How many keys before its own a query sees. Without a pattern, `period` gives the layers.
std::optional<int64_t> window_of(const Step& step, int64_t layer, int64_t period = 0) {
  const std::string key = "attention.sliding_window_pattern";
  const int64_t window = step.integer("attention.sliding_window", 0);
  const std::vector<int64_t> marks = step.integers(key);
  if (window == 0 || !is_marked(marks, layer, marks.empty() ? step.integer(key, period) : 0)) {
    return std::nullopt;
  }
  return window - 1;
}

/// Some files have the gate's matrix and the next in one, which is then `joined`.
Tensor gated(const Step& step, const std::string& gate, const std::string& up,
             const std::string& joined, const Tensor& x, Activation activation,
             const std::optional<Tensor>& choices = {}) {
  if (step.has(gate)) {
    const Tensor gates = activation(step.linear(gate, x, choices));
    return gates * as_wide_as(gates.size(-1), up, step.linear(up, x, choices));
  }
  const Tensors halves = split(step.linear(joined, x, choices), 2, -1);
  return activation(halves[0]) * halves[1];
}

Tensor mix_experts(const Step& step, const std::string& block, const Tensor& x) {
  auto [shares, choices] = top_k(softmax(step.linear(block + "ffn_gate_inp", x)),
                                 positive_count(step, "expert_used_count"));
  if (step.number("expert_weights_norm", 1) != 0) shares = shares / sum(shares, -1, true);
  const Tensor hidden = gated(step, block + "ffn_gate_exps", block + "ffn_up_exps",
                              block + "ffn_gate_up_exps", expand_dims(x, 2), silu, choices);
  return sum(step.linear(block + "ffn_down_exps", hidden, choices) * expand_dims(shares, -1), 2);
}

Tensor feed_forward(const Step& step, const std::string& block, const Tensor& x,
                    Activation activation = silu) {
  if (step.has(block + "ffn_gate_inp")) return mix_experts(step, block, x);
  const std::string up = block + "ffn_up";
  return step.linear(block + "ffn_down", gated(step, block + "ffn_gate", up, up, x, activation));
}

/// What one half of a block adds to the residual stream.
using Sublayer = std::function<Tensor(const std::string& block, int64_t layer, const Tensor& x)>;

Tensor decode(const Step& step, Tensor x, const Sublayer& mix_positions,
              const Sublayer& mix_features) {
  // Any blocks after these draft further tokens.
  const int64_t layers =
      positive_count(step, "block_count") - step.integer("nextn_predict_layers", 0);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string block = text("blk.{}.", layer);
    x = x + as_wide_as(x.size(2), block,
                       mix_positions(block, layer, step.norm(block + "attn_norm", x)));
    if (layer == layers - 1) x = step.wanted(x);
    x = x + as_wide_as(x.size(2), block, mix_features(block, layer, x));
  }
  return step.linear(step.has("output") ? "output" : "token_embd", step.norm("output_norm", x));
}

/// Llama, and the models that differ from it only in which weights they have.
Tensor llama_like(const Step& step, bool interleaved) {
  return decode(
      step, step.embed("token_embd", step.tokens()),
      [&](const std::string& block, int64_t layer, const Tensor& x) {
        const AttentionStyle style{interleaved, {}, {.left_window = window_of(step, layer)}};
        const Tensor mixed = attend_rotated(step, block, project_heads(step, block, x), style);
        return step.linear(block + "attn_output", flatten(mixed, 2));
      },
      [&](const std::string& block, int64_t /*layer*/, const Tensor& x) {
        return feed_forward(step, block, step.norm(block + "ffn_norm", x));
      });
}

Tensor llama(const Step& step) { return llama_like(step, step.number("rope.interleaved", 1) != 0); }

Tensor qwen_or_phi(const Step& step) { return llama_like(step, false); }

Tensor gemma3(const Step& step) {
  const double width = step.number("embedding_length");
  // GGUF has no setting for the scale, which differs only in the largest model.
  const double depth = step.integer("block_count") == 62
                           ? width / step.number("attention.head_count")
                           : step.number("attention.key_length");
  const Tensor logits = decode(
      step, step.embed("token_embd", step.tokens()) * std::sqrt(width),
      [&](const std::string& block, int64_t layer, const Tensor& x) {
        AttentionStyle style{.options = {step.number("attention.scale", 1 / std::sqrt(depth))}};
        style.options.left_window = window_of(step, layer, 6);
        if (style.options.left_window) style.rope_base = step.number("rope.freq_base_swa", 10000);
        const Tensor mixed = attend_rotated(step, block, project_heads(step, block, x), style);
        return step.norm(block + "post_attention_norm",
                         step.linear(block + "attn_output", flatten(mixed, 2)));
      },
      [&](const std::string& block, int64_t /*layer*/, const Tensor& x) {
        const Tensor normed = step.norm(block + "ffn_norm", x);
        return step.norm(block + "post_ffw_norm", feed_forward(step, block, normed, gelu_by_tanh));
      });
  const double cap = step.number("final_logit_softcapping", 0);
  return cap > 0 ? tanh(logits / cap) * cap : logits;
}

Tensor gpt2(const Step& step) {
  const Tensor tokens = step.embed("token_embd", step.tokens());
  const Tensor positions = step.embed("position_embd", step.positions());
  return decode(
      step, tokens + as_wide_as(tokens.size(2), "position_embd", positions),
      [&](const std::string& block, int64_t /*layer*/, const Tensor& x) {
        const auto [query, key, value] = project_heads(step, block, x);
        return step.linear(block + "attn_output", flatten(step.attend(query, key, value), 2));
      },
      [&](const std::string& block, int64_t /*layer*/, const Tensor& x) {
        const Tensor hidden = step.linear(block + "ffn_up", step.norm(block + "ffn_norm", x));
        return step.linear(block + "ffn_down", gelu_by_tanh(hidden));
      });
}

/// A causal depthwise convolution, whose state is the latest inputs. `filter` is [features, taps].
Tensor convolve_causally(const Step& step, const Tensor& x, const Tensor& filter) {
  const int64_t taps = filter.size(1).value();
  if (constexpr int most_taps = 64; taps > most_taps || filter.size(0) != x.size(2)) {
    fail<FormatError>("a convolution of {} features with up to {} taps cannot have the filter [{}]",
                      x.size(2), most_taps, join(filter.shape()));
  }
  const Size length = x.size(1);
  return step.recur({taps - 1, x.size(2).value()}, [&](const Tensor& earlier) {
    const Tensor all = concat({earlier, x}, 1);
    const auto term = [&](int64_t tap) {
      return index(all, {Slice{}, Slice{tap, length + tap}}) * index(filter, {Slice{}, Size(tap)});
    };
    Tensor total = term(0);
    for (int64_t tap = 1; tap < taps; ++tap) total = total + term(tap);
    return std::pair(total, index(all, {Slice{}, Slice{length}}));
  });
}

/// Two projections of `x`, which some files have as one matrix. The second has `last` features.
Tensors project_pair(const Step& step, const std::string& block, const Tensor& x,
                     const std::array<const char*, 3>& names, int64_t last) {
  if (!step.has(block + names[2])) {
    return {step.linear(block + names[0], x), step.linear(block + names[1], x)};
  }
  const Tensor both = step.linear(block + names[2], x);
  return split(both, {both.size(2) - last, last}, 2);
}

Tensor gated_delta_rule(const Step& step, const std::string& block, const Tensor& x) {
  const int64_t depth = positive_count(step, "ssm.state_size");
  const int64_t key_heads = positive_count(step, "ssm.group_count");
  const int64_t heads = positive_count(step, "ssm.time_step_rank");
  const Tensor gain = step.weight(block + "ssm_norm.weight");
  const int64_t width = gain.size(0).value();
  const Tensors inputs =
      project_pair(step, block, x, {"attn_qkv", "attn_gate", "attn_qkv_gate"}, heads * width);
  const Tensors gates =
      project_pair(step, block, x, {"ssm_beta", "ssm_alpha", "ssm_beta_alpha"}, heads);
  const auto per_head = [&](const Tensor& own) { return as_wide_as(heads, block + "ssm", own); };
  const Tensor decay = softplus(per_head(gates[1]) + per_head(step.weight(block + "ssm_dt.bias"))) *
                       per_head(step.weight(block + "ssm_a"));
  const Tensors parts =
      split(silu(convolve_causally(step, inputs[0], step.weight(block + "ssm_conv1d.weight"))),
            {key_heads * depth, key_heads * depth, heads * width}, 2);
  const auto unit_heads = [&](const Tensor& features) {
    const Tensor own = split_heads(features, key_heads);
    const Tensor unit = swapaxes(own * rsqrt(sum(own * own, -1, true) + 1e-6), 1, 2);
    // In GGUF the value heads take the key heads in turn, and in `linear_attention` in runs.
    return step.number("ssm.tiled_heads", 1) != 0 ? tile(unit, {heads / key_heads, 1, 1}) : unit;
  };
  const Tensor mixed = step.recur({heads, depth, width}, [&](const Tensor& state) {
    return linear_attention(
        unit_heads(parts[0]), unit_heads(parts[1]), swapaxes(split_heads(parts[2], heads), 1, 2),
        {state, swapaxes(decay, 1, 2), swapaxes(sigmoid(per_head(gates[0])), 1, 2)});
  });
  const Tensor normed = rms_norm(swapaxes(mixed, 1, 2), {width}, gain,
                                 step.number("attention.layer_norm_rms_epsilon"));
  return step.linear(
      block + "ssm_out",
      flatten(normed, 2) * silu(as_wide_as(heads * width, block + "attn_gate", inputs[1])));
}

Tensor qwen35(const Step& step) {
  return decode(
      step, step.embed("token_embd", step.tokens()),
      [&](const std::string& block, int64_t layer, const Tensor& x) {
        if (is_marked(step.integers("attention.recurrent_layers"), layer,
                      step.integer("full_attention_interval", 4))) {
          return gated_delta_rule(step, block, x);
        }
        // Each query head has a gate for its result beside it.
        Heads heads = project_heads(step, block, x);
        const Tensors halves = split(heads.query, 2, -1);
        heads.query = halves[0];
        const Tensor mixed = attend_rotated(step, block, heads, {}) * sigmoid(halves[1]);
        return step.linear(block + "attn_output", flatten(mixed, 2));
      },
      [&](const std::string& block, int64_t /*layer*/, const Tensor& x) {
        return feed_forward(step, block, step.norm(block + "post_attention_norm", x));
      });
}

}  // namespace

std::map<std::string, Architecture> built_in_architectures() {
  return {{"gemma3", gemma3},    {"gpt2", gpt2},           {"llama", llama},
          {"phi3", qwen_or_phi}, {"qwen2", qwen_or_phi},   {"qwen3", qwen_or_phi},
          {"qwen35", qwen35},    {"qwen3moe", qwen_or_phi}};
}

}  // namespace plait::lm

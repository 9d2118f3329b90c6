#include <charconv>
#include <cstring>

#include "base/containers.h"
#include "base/text.h"
#include "formats/safetensors.h"
#include "lm/hugging_face.h"
#include "lm/weights.h"
#include "plait/elementwise.h"
#include "plait/manipulation.h"
#include "plait/types.h"

namespace plait::lm {
namespace {

/// Each layer's name in `transformers`, without the prefix of its block, and its name in GGUF.
constexpr auto layer_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"embed_tokens", "token_embd"},
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"norm", "output_norm"},
    {"ln_f", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"ln_1", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"ln_2", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"attn.c_attn", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"attn.c_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.c_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.experts.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.up_proj", "ffn_up_exps"},
    {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"},
    {"mlp.experts.down_proj", "ffn_down_exps"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
});

bool strip(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

/// Takes `prefix`, a number and a dot off the name, if it begins with them.
std::optional<int> strip_number(std::string_view& name, std::string_view prefix) {
  std::string_view rest = name;
  int number = 0;
  if (!strip(rest, prefix)) return std::nullopt;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  rest.remove_prefix(end - rest.data());
  if (error != std::errc() || !strip(rest, ".")) return std::nullopt;
  name = rest;
  return number;
}

/// These are for images, for drafting further tokens, or are tables that Plait computes itself.
bool is_beside_the_text(std::string_view name) {
  const auto begins = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return std::ranges::any_of(
             std::array{"visual.", "vision_tower.", "multi_modal_projector.", "mtp."}, begins) ||
         name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

StoredArray transformed(const StoredArray& stored,
                        const std::function<Tensor(const Tensor&)>& change) {
  const Tensor result = change(load_tensor(stored));
  return StoredArray::of(Array::copy_of(result.dtype(), result.shape(), result.bytes()));
}

StoredArray stacked(const std::string& name, const std::map<int, StoredArray>& experts) {
  const StoredArray& first = experts.begin()->second;
  if (experts.begin()->first != 0 || experts.rbegin()->first + 1 != count(experts)) {
    fail<FormatError>("some of the experts of {} are missing", quote(name));
  }
  for (const auto& [number, expert] : experts) {
    if (expert.dtype == first.dtype && expert.sizes == first.sizes) continue;
    fail<FormatError>("the experts of {} differ in their types or shapes", quote(name));
  }
  const auto read = [experts, each = first.byte_count()](int64_t offset,
                                                         std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const int64_t length = std::min<int64_t>(std::ssize(bytes), each - offset % each);
      experts.at(static_cast<int>(offset / each)).read(offset % each, bytes.first(length));
      offset += length;
      bytes = bytes.subspan(length);
    }
  };
  return {first.dtype, joined(Sizes{count(experts)}, first.sizes), read};
}

bool have_equal_bytes(const StoredArray& left, const StoredArray& right) {
  if (left.dtype != right.dtype || left.sizes != right.sizes) return false;
  constexpr int64_t piece = 1 << 20;
  for (int64_t offset = 0; offset < left.byte_count(); offset += piece) {
    std::vector<std::byte> ours(std::min(piece, left.byte_count() - offset));
    std::vector<std::byte> theirs(ours.size());
    left.read(offset, ours);
    right.read(offset, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size()) != 0) return false;
  }
  return true;
}

class WeightRenamer {
 public:
  explicit WeightRenamer(Weights& weights) : weights_(weights) {}

  void add(std::string_view name, StoredArray tensor) {
    name = without_wrappers(name);
    if (is_beside_the_text(name)) return;
    std::optional<int> block = strip_number(name, "layers.");
    if (!block) block = strip_number(name, "h.");
    const std::string prefix = block ? text("blk.{}.", *block) : "";
    if (const std::optional<int> expert = strip_number(name, "mlp.experts.")) {
      experts_[prefix + renamed(text("mlp.experts.{}", name))].emplace(*expert, tensor);
      return;
    }
    // GPT-2 keeps its matrices transposed.
    if (name.find(".c_") != std::string_view::npos && tensor.sizes.size() == 2) {
      tensor = transformed(tensor, [](const Tensor& x) { return matrix_transpose(x); });
    }
    if (name == "linear_attn.A_log") {
      tensor = transformed(tensor, [](const Tensor& x) { return -exp(astype(x, DType::Float32)); });
    }
    if (name == "linear_attn.conv1d.weight") {
      tensor = transformed(tensor, [](const Tensor& x) { return squeeze(x, 1); });
    }
    weights_.add(prefix + renamed(name), tensor);
  }

  void stack_experts() {
    for (const auto& [name, experts] : experts_) weights_.add(name, stacked(name, experts));
  }

 private:
  std::string renamed(std::string_view name) const {
    if (name == "linear_attn.A_log") return "ssm_a";
    if (name == "linear_attn.dt_bias") return "ssm_dt.bias";
    const std::string_view suffix = name.ends_with(".bias") ? ".bias" : ".weight";
    const std::string_view layer =
        name.substr(0, name.size() - (name.ends_with(suffix) ? suffix.size() : 0));
    if (layer == "post_attention_layernorm" &&
        (weights_.architecture == "gemma3" || weights_.architecture == "qwen35")) {
      return text("post_attention_norm{}", suffix);
    }
    for (const auto& [theirs, ours] : layer_names) {
      if (theirs == layer) return text("{}{}", ours, suffix);
    }
    return std::string(name);
  }

  Weights& weights_;
  std::map<std::string, std::map<int, StoredArray>> experts_;
};

void settle_tied_output(Weights& weights) {
  StoredArrays& tensors = weights.unread;
  const auto output = tensors.find("output.weight");
  const auto embedding = tensors.find("token_embd.weight");
  if (output == tensors.end() && weights.number("tie_word_embeddings", 1) == 0) {
    throw FormatError("the model lacks the weight \"lm_head.weight\", and does not tie it");
  }
  if (output != tensors.end() && embedding != tensors.end() &&
      have_equal_bytes(output->second, embedding->second)) {
    tensors.erase(output);
  }
}

}  // namespace

std::string_view without_wrappers(std::string_view name) {
  while (strip(name, "base_model.") || strip(name, "model.") || strip(name, "language_model.") ||
         strip(name, "transformer.")) {
  }
  return name;
}

std::string hugging_face_name(const Weights& weights, int64_t block, std::string_view layer) {
  const bool is_gpt2 = weights.architecture == "gpt2";
  const bool holds_gate =
      !is_gpt2 && layer == "ffn_up" && !weights.has(text("blk.{}.ffn_gate.weight", block));
  const auto* found = std::ranges::find_if(layer_names, [&](const auto& names) {
    const auto has = [&](std::string_view part) {
      return names.first.find(part) != std::string_view::npos;
    };
    return names.second == layer && has(".c_") == is_gpt2 && has("gate_up") == holds_gate;
  });
  return text("{}.{}.{}", is_gpt2 ? "transformer.h" : "model.layers", block,
              found != layer_names.end() ? found->first : layer);
}

void read_hugging_face_weights(const std::filesystem::path& folder, Weights& weights) {
  const std::filesystem::path single = folder / "model.safetensors";
  std::error_code ignored;
  if (!exists(single, ignored) && shard_indices_in(folder).empty()) {
    fail<FormatError>("{} has neither a model.safetensors nor an index of shards",
                      quote(folder.string()));
  }
  const OpenSafetensors files =
      open_safetensors_or_shards(exists(single, ignored) ? single : folder);
  WeightRenamer renamer(weights);
  for (const auto& [name, stored] : files.arrays) renamer.add(name, stored);
  renamer.stack_experts();
  settle_tied_output(weights);
}

}  // namespace plait::lm

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/containers.h"
#include "base/text.h"
#include "lm/hugging_face.h"
#include "platform/input_file.h"

// Turns a Hugging Face config.json into the settings that a GGUF file of the same model has.

namespace plait::lm {
namespace {

using Json = nlohmann::json;

struct ModelType {
  std::string_view name;
  std::string_view architecture;
  /// What `transformers` takes for the settings that a file may leave out.
  std::string_view defaults;
  /// The settings whose other values make a different model, which the architecture is not.
  std::string_view required;
};

constexpr std::string_view gated_by_silu = R"({"hidden_act": "silu"})";
constexpr auto model_types = std::to_array<ModelType>({
    {"llama", "llama", R"({"rms_norm_eps": 1e-6, "max_position_embeddings": 2048})", gated_by_silu},
    {"mistral", "llama", R"({"rms_norm_eps": 1e-6, "sliding_window": 4096})", gated_by_silu},
    {"qwen2", "qwen2", R"({"use_sliding_window": false})", gated_by_silu},
    {"qwen3", "qwen3", R"({"use_sliding_window": false, "head_dim": 128})", gated_by_silu},
    {"qwen3_moe", "qwen3moe", R"({"use_sliding_window": false, "norm_topk_prob": false})",
     gated_by_silu},
    {"qwen3_5_text", "qwen35", R"({"head_dim": 256, "partial_rotary_factor": 0.25})",
     gated_by_silu},
    {"phi3", "phi3", R"({"original_max_position_embeddings": 4096})", gated_by_silu},
    {"gemma3_text", "gemma3",
     R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
         "max_position_embeddings": 131072, "rope_theta": 1e6, "query_pre_attn_scalar": 256,
         "sliding_window": 4096})",
     R"({"hidden_activation": "gelu_pytorch_tanh", "attn_logit_softcapping": null,
         "use_bidirectional_attention": false})"},
    {"gpt2", "gpt2", R"({"layer_norm_epsilon": 1e-5})",
     R"({"activation_function": "gelu_new", "scale_attn_weights": true,
         "scale_attn_by_inverse_layer_idx": false})"},
});

using KeyPair = std::pair<const char*, const char*>;

constexpr auto setting_names = std::to_array<KeyPair>({
    {"num_hidden_layers", "block_count"},
    {"n_layer", "block_count"},
    {"hidden_size", "embedding_length"},
    {"n_embd", "embedding_length"},
    {"max_position_embeddings", "context_length"},
    {"n_positions", "context_length"},
    {"num_attention_heads", "attention.head_count"},
    {"n_head", "attention.head_count"},
    {"num_key_value_heads", "attention.head_count_kv"},
    {"head_dim", "attention.key_length"},
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
    {"layer_norm_epsilon", "attention.layer_norm_epsilon"},
    {"sliding_window", "attention.sliding_window"},
    {"sliding_window_pattern", "attention.sliding_window_pattern"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"num_experts_per_tok", "expert_used_count"},
    {"norm_topk_prob", "expert_weights_norm"},
    {"full_attention_interval", "full_attention_interval"},
    {"linear_key_head_dim", "ssm.state_size"},
    {"linear_num_key_heads", "ssm.group_count"},
    {"linear_num_value_heads", "ssm.time_step_rank"},
    {"rope_local_base_freq", "rope.freq_base_swa"},
});

/// Older files have some of these beside `rope_scaling`, and newer ones all in `rope_parameters`.
constexpr auto rope_names = std::to_array<KeyPair>({
    {"rope_theta", "rope.freq_base"},
    {"type", "rope.scaling.type"},
    {"rope_type", "rope.scaling.type"},
    {"factor", "rope.scaling.factor"},
    {"original_max_position_embeddings", "rope.scaling.original_context_length"},
    {"partial_rotary_factor", "rope.fraction"},
    {"attention_factor", "rope.scaling.magnitude"},
    {"beta_fast", "rope.scaling.yarn_beta_fast"},
    {"beta_slow", "rope.scaling.yarn_beta_slow"},
    {"truncate", "rope.scaling.yarn_truncate"},
    {"mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
    {"low_freq_factor", "rope.scaling.low_freq_factor"},
    {"high_freq_factor", "rope.scaling.high_freq_factor"},
    {"long_factor", "rope.scaling.long_factors"},
    {"short_factor", "rope.scaling.short_factors"},
});

std::optional<GgufValue> as_setting(const Json& value) {
  const auto all_are = [&](bool (Json::*is_kind)() const noexcept) {
    return value.is_array() && std::all_of(value.begin(), value.end(), std::mem_fn(is_kind));
  };
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (all_are(&Json::is_number_integer)) return value.get<std::vector<int64_t>>();
  if (all_are(&Json::is_number)) return value.get<std::vector<double>>();
  if (all_are(&Json::is_string)) return value.get<std::vector<std::string>>();
  return std::nullopt;
}

class ConfigConverter {
 public:
  explicit ConfigConverter(const Json& whole) : config_(whole) {
    // A model that also takes images keeps its language model's settings apart.
    if (whole.contains("text_config")) config_.update(whole["text_config"]);
    architecture_ = config_.at("model_type").get<std::string>();
    const auto known = std::ranges::find(model_types, architecture_, &ModelType::name);
    if (known != model_types.end()) apply(*known);
    if (config_.contains("quantization_config")) {
      throw UnsupportedError(
          "the model is quantised for another runtime: load its GGUF file, or "
          "its original weights with `quantize`");
    }
  }

  GgufMetadata convert(const Json& generation) && {
    if (config_.value("use_sliding_window", Json()) == false) config_.erase("sliding_window");
    for (const auto& [key, value] : config_.items()) {
      if (auto setting = as_setting(value)) metadata_.emplace(key, *std::move(setting));
    }
    metadata_["general.architecture"] = architecture_;
    copy(config_, setting_names);
    convert_rope();
    convert_layer_types();
    if (const double depth = config_.value("query_pre_attn_scalar", 0.0); depth > 0) {
      set("attention.scale", 1 / std::sqrt(depth));
    }
    // GGUF's converter reorders some weights and adds 1 to some norms. Here they stay as they are.
    set("rope.interleaved", false);
    set("ssm.tiled_heads", false);
    if (architecture_ == "gemma3" || architecture_ == "qwen35") set("norm_weight_offset", 1.0);
    for (const Json* source : {&std::as_const(config_), &generation}) {
      if (auto tokens = as_setting(source->value("eos_token_id", Json()))) {
        metadata_["tokenizer.ggml.eos_token_id"] = *std::move(tokens);
      }
    }
    return std::move(metadata_);
  }

 private:
  void apply(const ModelType& type) {
    architecture_ = type.architecture;
    const Json defaults = Json::parse(type.defaults);
    const Json required = Json::parse(type.required);
    for (const auto& [key, value] : defaults.items()) config_.emplace(key, value);
    for (const auto& [key, value] : required.items()) {
      if (config_.value(key, Json()).is_null() || config_[key] == value) continue;
      fail<UnsupportedError>("the model has {} = {}, and Plait's {} needs {}", key,
                             config_[key].dump(), architecture_, value.dump());
    }
  }

  void set(const std::string& key, GgufValue value) {
    metadata_[architecture_ + "." + key] = std::move(value);
  }

  void copy(const Json& source, std::span<const KeyPair> names) {
    for (const auto& [from, to] : names) {
      if (auto value = as_setting(source.value(from, Json()))) set(to, *std::move(value));
    }
  }

  void convert_rope() {
    copy(config_, rope_names);
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
      const Json rope = config_.value(key, Json());
      if (!rope.is_object()) continue;
      copy(rope.value("full_attention", rope), rope_names);
      const Json local = rope.value("sliding_attention", Json::object());
      if (local.value("rope_type", "default") != "default") {
        throw UnsupportedError("the model scales the rotary embedding of its sliding windows");
      }
      copy(local, std::to_array<KeyPair>({{"rope_theta", "rope.freq_base_swa"}}));
    }
  }

  void convert_layer_types() {
    Json types = config_.value("layer_types", Json());
    if (types.is_null() && config_.contains("max_window_layers") && architecture_ != "qwen3moe") {
      const int layers = std::min(config_.at("num_hidden_layers").get<int>(), 1 << 16);
      for (int layer = 0; layer < layers; ++layer) {
        types.push_back(layer < config_["max_window_layers"] ? "" : "sliding_attention");
      }
    }
    if (!types.is_array()) return;
    const auto flags = [&](const char* type) {
      return map_each(types, [&](const Json& layer) -> int64_t { return layer == type ? 1 : 0; });
    };
    set("attention.sliding_window_pattern", flags("sliding_attention"));
    set("attention.recurrent_layers", flags("linear_attention"));
  }

  Json config_;
  std::string architecture_;
  GgufMetadata metadata_;
};

}  // namespace

Json read_settings(const std::filesystem::path& path) {
  constexpr int64_t byte_limit = 10'000'000;
  const InputFile file(path);
  const auto refuse = [&](std::string_view why) {
    fail<FormatError>("{} is not a model's settings: {}", quote(path.string()), why);
  };
  if (file.size() > byte_limit) refuse("it is past the limit of 10 MB");
  const auto check_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > 64) refuse("it is nested more than 64 deep");
    return true;
  };
  Json json = Json::parse(file.read_all(), check_depth, /*allow_exceptions=*/false);
  if (!json.is_object()) refuse("it is no JSON object, or is truncated or damaged");
  return json;
}

GgufMetadata read_hugging_face_config(const std::filesystem::path& folder) {
  const std::filesystem::path generation = folder / "generation_config.json";
  std::error_code ignored;
  try {
    return ConfigConverter(read_settings(folder / "config.json"))
        .convert(exists(generation, ignored) ? read_settings(generation) : Json::object());
  } catch (const Json::exception& error) {
    fail<FormatError>("{} is not a model's settings: {}", quote((folder / "config.json").string()),
                      quote(error.what()));
  }
}

}  // namespace plait::lm

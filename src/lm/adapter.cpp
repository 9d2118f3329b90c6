#include "lm/adapter.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "lm/hugging_face.h"
#include "plait/checkpoint.h"
#include "plait/creation.h"
#include "plait/elementwise.h"
#include "plait/manipulation.h"
#include "plait/random.h"
#include "plait/types.h"

namespace plait::lm {
namespace {

constexpr int64_t largest_rank = 1024;

struct AdaptableLayer {
  std::string name;
  int64_t rows;
  int64_t columns;
  /// The names of A and B in PEFT.
  std::array<std::string, 2> factors;
};

std::vector<AdaptableLayer> adaptable_layers(const Weights& weights) {
  std::vector<AdaptableLayer> layers;
  for (int64_t block = 0; weights.has(text("blk.{}.attn_norm.weight", block)); ++block) {
    // GGUF orders the heads of a recurrent layer otherwise than PEFT does.
    const bool is_recurrent = weights.has(text("blk.{}.ssm_out.weight", block));
    for (const std::string_view layer : {"attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output",
                                         "ffn_gate", "ffn_up", "ffn_down"}) {
      const std::string name = text("blk.{}.{}", block, layer);
      if (!weights.matrices.contains(name + ".weight") || (is_recurrent && layer == "attn_qkv"))
        continue;
      const Sizes shape = weights.shape_of(name + ".weight");
      const std::string module = "base_model.model." + hugging_face_name(weights, block, layer);
      layers.push_back(
          {name, shape[0], shape[1], {module + ".lora_A.weight", module + ".lora_B.weight"}});
    }
  }
  return layers;
}

/// A GGUF file of Llama's kind has the two halves of each query and key head interleaved.
Tensor in_order_of_rows(const Weights& weights, const std::string& layer, const Tensor& rows) {
  const bool is_query = layer.ends_with("attn_q");
  if (weights.architecture != "llama" || weights.number("rope.interleaved", 1) == 0 ||
      (!is_query && !layer.ends_with("attn_k")))
    return rows;
  const int64_t query_heads = weights.integer("attention.head_count");
  const int64_t heads =
      is_query ? query_heads : weights.integer("attention.head_count_kv", query_heads);
  return reshape(swapaxes(reshape(rows, {heads, 2, -1, rows.size(1)}), 1, 2), rows.sizes());
}

/// These settings make an adapter another thing than plain LoRA on the unchanged model.
void check_plain_lora(const nlohmann::json& settings) {
  const auto is_set = [&](const char* key) {
    const nlohmann::json value = settings.value(key, nlohmann::json());
    return !value.empty() && value != false;
  };
  if (settings.value("peft_type", "") != "LORA")
    throw UnsupportedError("the adapter's peft_type is not LORA");
  for (const char* key : {"use_dora", "alpha_pattern", "layer_replication",
                          "alora_invocation_tokens", "use_qalora"}) {
    if (is_set(key)) fail<UnsupportedError>("an adapter with the setting {} is not supported", key);
  }
  const nlohmann::json start = settings.value("init_lora_weights", nlohmann::json(true));
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    fail<UnsupportedError>(
        "an adapter that was started by {} needs changed base weights: convert it to plain LoRA",
        quote(start.get<std::string>()));
  }
}

}  // namespace

LowRankFactors factors_of(const Weights& weights, const NamedTensors& adapter) {
  std::map<std::string_view, Tensor> unused;
  for (const auto& [name, tensor] : adapter) unused.emplace(without_wrappers(name), tensor);
  LowRankFactors factors;
  for (const AdaptableLayer& layer : adaptable_layers(weights)) {
    const auto down = unused.extract(without_wrappers(layer.factors[0]));
    const auto up = unused.extract(without_wrappers(layer.factors[1]));
    if (!down && !up) continue;
    const int64_t rank = down && down.mapped().ndim() == 2 ? down.mapped().shape()[0] : 0;
    if (rank == 0 || !up || down.mapped().shape() != Sizes{rank, layer.columns} ||
        up.mapped().shape() != Sizes{layer.rows, rank}) {
      fail<FormatError>(
          "the adapter is for another model: {} must be [rank, {}], and its lora_B [{}, rank]",
          quote(layer.factors[0]), layer.columns, layer.rows);
    }
    factors[layer.name] = {
        astype(down.mapped(), DType::Float32),
        in_order_of_rows(weights, layer.name, astype(up.mapped(), DType::Float32))};
  }
  if (!unused.empty()) {
    fail<UnsupportedError>(
        "the adapter has {}, which is no LoRA weight of one of this model's attention or "
        "feed-forward layers",
        quote(unused.begin()->first));
  }
  if (factors.empty()) throw FormatError("the adapter has no weights");
  return factors;
}

NamedTensors draw_adapter(const Weights& weights, int64_t rank) {
  if (rank < 1 || rank > largest_rank)
    fail<ArgumentError>("the rank must be from 1 to {}, not {}", largest_rank, rank);
  NamedTensors adapter;
  for (const auto& [name, rows, columns, factors] : adaptable_layers(weights)) {
    const double bound = 1 / std::sqrt(columns);
    adapter[factors[0]] = random::uniform({rank, columns}, -bound, bound, DType::Float32);
    adapter[factors[1]] = zeros({rows, rank}, DType::Float32);
    // One at a time, the layers of a shape share a program.
    eval({adapter[factors[0]], adapter[factors[1]]});
  }
  return adapter;
}

PackedAdapter read_adapter(const std::filesystem::path& folder, const Weights& weights) {
  const std::filesystem::path path = folder / "adapter_config.json";
  const nlohmann::json settings = read_settings(path);
  double alpha = 0;
  bool is_rank_stabilized = false;
  try {
    check_plain_lora(settings);
    alpha = settings.value("lora_alpha", 8.0);
    is_rank_stabilized = settings.value("use_rslora", false);
  } catch (const nlohmann::json::exception& error) {
    fail<FormatError>("{} is not an adapter's settings: {}", quote(path.string()),
                      quote(error.what()));
  }
  PackedAdapter adapter;
  for (const auto& [layer, factors] :
       factors_of(weights, load_safetensors(folder / "adapter_model.safetensors").tensors)) {
    const auto rank = static_cast<double>(factors[0].shape()[0]);
    const std::vector<PackedMatrix> packed = pack_matrices(
        {factors[0], factors[1] * (alpha / (is_rank_stabilized ? std::sqrt(rank) : rank))}, {}, 1);
    adapter.emplace(layer, std::array{packed[0], packed[1]});
  }
  return adapter;
}

}  // namespace plait::lm

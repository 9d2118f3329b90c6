#include "base/containers.h"
#include "base/text.h"
#include "lm/engine.h"
#include "lm/hugging_face.h"
#include "lm/rope.h"

// Loading a model: its settings choose an architecture, a survey of that says which weights are
// matrices, and those are packed.

namespace plait::lm {
namespace {

Architecture find_architecture(const std::string& name, const LoadOptions& options) {
  std::map<std::string, Architecture> known = options.architectures;
  known.merge(built_in_architectures());
  if (known.contains(name) && known.at(name)) return known.at(name);
  fail<UnsupportedError>(
      "the model has the architecture {}, and Plait has {}: register_architecture "
      "adds another",
      quote(name), join(map_each(known, [](const auto& x) { return x.first; })));
}

int64_t choose_context_length(const Weights& weights, std::optional<int64_t> wanted) {
  const int64_t most = longest_context(weights);
  if (!wanted) {
    return has_long_rope(weights) ? weights.integer("rope.scaling.original_context_length") : most;
  }
  if (*wanted >= 1 && *wanted <= most) return *wanted;
  fail<ArgumentError>("the context can have from 1 to {} tokens, not {}", most, *wanted);
}

/// A GGUF file often names only the end of a text, and not that of a turn in a conversation.
Tokens find_end_tokens(const Weights& weights) {
  std::set<int64_t> found;
  for (const char* kind : {"eos", "eot", "eom"}) {
    const GgufValue* value = weights.find(text("tokenizer.ggml.{}_token_id", kind));
    if (const auto* one = std::get_if<int64_t>(value)) found.insert(*one);
    if (const auto* several = std::get_if<Tokens>(value))
      found.insert(several->begin(), several->end());
  }
  const auto* names = std::get_if<std::vector<std::string>>(weights.find("tokenizer.ggml.tokens"));
  for (int64_t n = 0; names != nullptr && n < std::ssize(*names); ++n) {
    if (contains(ends_of_turns, (*names)[n])) found.insert(n);
  }
  return {found.begin(), found.end()};
}

/// A weight that the architecture passes over would make it another model than the file's.
void check_all_are_used(const Weights& weights, const Survey& survey) {
  const int64_t blocks = weights.integer("block_count", 0);
  const int64_t drafting = std::min<int64_t>(weights.integer("nextn_predict_layers", 0), 64);
  std::vector<std::string> unused;
  const auto note = [&](const std::string& name) {
    bool is_used = survey.matrices.contains(name) || survey.small_weights.contains(name);
    for (int64_t block = blocks - drafting; block < blocks; ++block) {
      is_used |= name.starts_with(text("blk.{}.", block));
    }
    if (!is_used && !is_rope_weight(name)) unused.push_back(quote(name));
  };
  for (const auto& [name, tensor] : weights.tensors) note(name);
  for (const auto& [name, matrix] : weights.matrices) note(name);
  for (const auto& [name, stored] : weights.unread) note(name);
  if (unused.empty()) return;
  fail<UnsupportedError>("the architecture {} has no use for {} of the model's weights, such as {}",
                         quote(weights.architecture), unused.size(),
                         join(part(unused, 0, std::min(count(unused), 4))));
}

/// As GGUF's tools do, this gives the last layer more bits, and leaves routers and small gates.
std::optional<std::string> format_for(const std::string& name, const Weights& weights,
                                      const std::optional<std::string>& wanted) {
  const auto is_it = [&](const char* layer) { return name.ends_with(text("{}.weight", layer)); };
  constexpr std::array sensitive{"position_embd", "ffn_gate_inp", "ssm_alpha", "ssm_beta",
                                 "ssm_beta_alpha"};
  if (!wanted || weights.shape_of(name).back() % 32 != 0 || std::ranges::any_of(sensitive, is_it)) {
    return std::nullopt;
  }
  return name == (weights.has("output.weight") ? "output.weight" : "token_embd.weight") ? "q8_0"
                                                                                        : *wanted;
}

void read_the_rest(Weights& weights, const Survey& survey, const LoadOptions& options) {
  std::map<std::optional<std::string>, std::vector<std::string>> by_format;
  for (const auto& [name, stored] : weights.unread) {
    if (survey.matrices.contains(name)) {
      by_format[format_for(name, weights, options.quantize)].push_back(name);
    } else if (survey.small_weights.contains(name)) {
      weights.tensors.emplace(name, load_tensor(stored));
    }
  }
  for (const auto& [format, names] : by_format) {
    const auto take = [&](const std::string& name) {
      return std::move(weights.unread.extract(name).mapped());
    };
    const std::vector<PackedMatrix> packed =
        pack_stored(map_each(names, take), format, options.threads);
    for (int n = 0; n < count(names); ++n) weights.matrices.emplace(names[n], packed[n]);
  }
  weights.unread.clear();
}

}  // namespace

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  const DefaultDtypeScope types(DType::Float32);
  // This refuses an unknown format before anything is read.
  pack_matrices({}, options.quantize, options.threads);
  std::error_code ignored;
  const bool is_folder = is_directory(path, ignored);
  if (!is_folder && (path.extension() == ".safetensors" || path.extension() == ".json")) {
    fail<FormatError>("{} is only one file of a model: give its folder", quote(path.string()));
  }
  if (!is_half(options.cache_type) && options.cache_type != DType::Float32) {
    fail<ArgumentError>("the KV cache can be float16, bfloat16 or float32, not {}",
                        dtype_name(options.cache_type));
  }
  Engine::Definition model{};
  Weights& weights = model.weights;
  std::vector<GgufFile> files = is_folder ? std::vector<GgufFile>() : open_gguf(path);
  weights.metadata = is_folder ? read_hugging_face_config(path) : std::move(files[0].metadata);
  weights.architecture = weights.word("general.architecture", "");
  model.architecture = find_architecture(weights.architecture, options);
  if (options.quantize && has_quantized_tensors(files)) {
    fail<ArgumentError>("{} is quantised already, so load it without `quantize`",
                        quote(path.string()));
  }
  if (is_folder) {
    read_hugging_face_weights(path, weights);
  } else {
    auto [quantized, plain] = load_quantized_gguf_tensors(std::move(files), options.threads);
    weights.matrices = std::move(quantized.matrices);
    weights.tensors = std::move(quantized.tensors);
    for (const auto& [name, stored] : plain) weights.add(name, stored);
  }
  model.context_length = choose_context_length(weights, options.context_length);
  model.cache_type = options.cache_type;
  model.end_tokens = find_end_tokens(weights);
  Engine::survey(model);
  check_all_are_used(weights, model.survey);
  read_the_rest(weights, model.survey, options);
  if (options.adapter) model.adapter = read_adapter(*options.adapter, weights);
  const auto engine =
      std::make_shared<Engine>(std::move(model), JitOptions{options.device, options.threads});
  // The first step compiles the one program, which serves every later one.
  engine->logits({0});
  return Model(engine);
}

const GgufMetadata& Model::metadata() const { return engine_->definition.weights.metadata; }
int64_t Model::context_length() const { return engine_->definition.context_length; }
int64_t Model::vocabulary_size() const { return engine_->definition.survey.vocabulary_size; }
const Tokens& Model::end_tokens() const { return engine_->definition.end_tokens; }
Tensor Model::logits(const Tokens& tokens) const { return engine_->logits(tokens); }
Text Model::new_text() const { return engine_->new_text(); }
int Model::compile_count() const { return engine_->compile_count(); }

Tensor Model::extend(const std::vector<Text>& texts, const std::vector<Tokens>& tokens) const {
  return engine_->extend(texts, tokens);
}

std::string Model::explain(int64_t texts, int64_t length) const {
  return engine_->explain(texts, length);
}

std::vector<KernelProfile> Model::profile(int64_t texts, int64_t length, int64_t earlier) const {
  return engine_->profile(texts, length, earlier);
}

}  // namespace plait::lm

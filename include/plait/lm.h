#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "plait/attention.h"
#include "plait/gguf.h"

// Language models from GGUF files and Hugging Face folders, on token numbers.

namespace plait::lm {

using Tokens = std::vector<int64_t>;

/// In a GGUF file these are end tokens, and special ones, whatever type the file gives them.
constexpr std::array<std::string_view, 7> ends_of_turns{
    "<|im_end|>",    "<|eot_id|>",    "<|eom_id|>",     "<|end|>",
    "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"};

/// What an architecture is written with: one pass over some new tokens of some texts.
///
/// Weights and settings have GGUF's names, whichever kind of file they came from. A layer is named
/// without its ".weight", and a setting without the architecture's prefix.
class PLAIT_API Step {
 public:
  struct Trace;
  explicit Step(std::shared_ptr<Trace> trace) : trace_(std::move(trace)) {}

  /// The tokens, and their positions in their texts, as int64 [texts, length].
  Tensor tokens() const;
  Tensor positions() const;

  /// A setting that is missing is an error, unless there is an `otherwise`.
  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  int64_t integer(const std::string& key, std::optional<int64_t> otherwise = {}) const;
  /// A list of integers, which is empty if the setting is missing or is no list.
  std::vector<int64_t> integers(const std::string& key) const;

  bool has(const std::string& layer) const;
  /// A small weight by its whole name, as float32.
  Tensor weight(const std::string& name) const;

  /// The rows of the layer's matrix that `indices` name.
  Tensor embed(const std::string& layer, const Tensor& indices) const;
  /// x times the layer's transposed matrix, plus its bias if it has one. For a layer of experts,
  /// `choices` is as in PackedMatrix::multiply.
  Tensor linear(const std::string& layer, const Tensor& x,
                const std::optional<Tensor>& choices = {}) const;
  /// The model's kind of norm over the last axis: RMS norm, or layer norm.
  Tensor norm(const std::string& layer, const Tensor& x) const;

  /// The model's rotary embedding, with its scaling, on [texts, length, heads, depth]. With a
  /// `base` of its own, it has no scaling.
  Tensor rotate(const Tensor& x, bool interleaved = false, std::optional<double> base = {}) const;
  /// Causal attention on [texts, length, heads, depth]. Each call has a KV cache of its own.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
                const PagedAttentionOptions& options = {}) const;
  /// Gives a layer a float32 state [texts, shape...] that starts as zeros. `update` takes it, and
  /// gives the layer's result and the next state.
  Tensor recur(const std::vector<int64_t>& shape,
               const std::function<std::pair<Tensor, Tensor>(const Tensor&)>& update) const;

  /// Keeps the positions of [texts, length, ...] whose logits are wanted. Every architecture calls
  /// this once, best right after its last attention.
  Tensor wanted(const Tensor& x) const;

 private:
  Trace& trace() const;

  std::shared_ptr<Trace> trace_;
};

/// Gives the logits [texts, wanted positions, vocabulary]. It is traced while the model loads.
using Architecture = std::function<Tensor(const Step&)>;

struct LoadOptions {
  /// A format of `pack_matrices`, for the matrices that the file has as floats.
  std::optional<std::string> quantize = {};
  /// The most tokens of a text. The default is the model's own limit, or for a model with LongRoPE
  /// its original one.
  std::optional<int64_t> context_length = {};
  DType cache_type = DType::Float16;
  std::string device = "cpu";
  std::optional<int> threads = {};
  /// Further architectures, by the name that files give them. These come before Plait's own.
  std::map<std::string, Architecture> architectures = {};
  /// A folder with a LoRA adapter, as PEFT saves one.
  std::optional<std::filesystem::path> adapter = {};
};

struct GenerationOptions {
  /// Without this, a text ends only at an end token or with the context.
  std::optional<int64_t> max_tokens = {};
  /// At 0, the likeliest token is taken.
  double temperature = 0;
  /// Only the `top_k` likeliest tokens are drawn, and of those the fewest that have `top_p` of
  /// their probability.
  std::optional<int64_t> top_k = {};
  double top_p = 1;
  /// Without a seed, each call draws differently.
  std::optional<uint64_t> seed = {};
  /// Whether end tokens are given like any others.
  bool ignore_eos = false;
};

/// A text to train on. Each token that is marked is predicted from those before it.
struct Example {
  Tokens tokens;
  std::vector<bool> is_learned;
};

struct AdapterLoss {
  /// The mean cross-entropy of the learned tokens.
  double loss = 0;
  NamedTensors gradients = {};
};

class Engine;

/// What a model keeps of one text: its KV cache and any recurrent state. Copies share that.
class PLAIT_API Text {
 public:
  struct State;
  explicit Text(std::shared_ptr<State> state) : state_(std::move(state)) {}

  Tokens tokens() const;

 private:
  friend class Engine;

  std::shared_ptr<State> state_;
};

/// The continuation of one prompt. A second thread that uses it at the same time gets an error.
class PLAIT_API Generation {
 public:
  struct State;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Computes the next token. Gives nothing in place of an end token, and from then on.
  std::optional<int64_t> next() const;

 private:
  std::shared_ptr<State> state_;
};

/// Copies share the model, and any number of threads may use it. They take turns.
class PLAIT_API Model {
 public:
  explicit Model(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  const GgufMetadata& metadata() const;
  int64_t context_length() const;
  int64_t vocabulary_size() const;
  const Tokens& end_tokens() const;

  /// The logits after each token, as float32 [length, vocabulary].
  Tensor logits(const Tokens& tokens) const;

  /// With a `text`, its tokens are replaced by these and their continuation. What the two have in
  /// common at the start is not computed again.
  Generation generate(const Tokens& prompt, const GenerationOptions& options = {},
                      const std::optional<Text>& text = {}) const;
  /// Gives each prompt the tokens that `generate` would, and computes them side by side.
  std::vector<Tokens> generate_batch(const std::vector<Tokens>& prompts,
                                     const GenerationOptions& options = {}) const;

  Text new_text() const;
  /// Appends tokens to each text, and gives the logits after the last, as [texts, vocabulary].
  Tensor extend(const std::vector<Text>& texts, const std::vector<Tokens>& tokens) const;

  /// The weights of a LoRA adapter that changes nothing yet, under PEFT's names. It covers the
  /// attention and feed-forward layers, and is drawn by the library's random state.
  NamedTensors new_adapter(int64_t rank) const;
  /// The loss with an adapter whose updates are multiplied by `scale`. The model's own matrices
  /// stay packed, and examples of all sizes share one compile.
  AdapterLoss adapter_loss(const NamedTensors& adapter, double scale,
                           const std::vector<Example>& examples, bool with_gradients) const;

  /// For a step of so many texts and tokens each: as Compiled's functions of these names.
  std::string explain(int64_t texts = 1, int64_t length = 1) const;
  std::vector<KernelProfile> profile(int64_t texts = 1, int64_t length = 1,
                                     int64_t earlier = 0) const;
  int compile_count() const;

 private:
  friend class Scheduler;

  std::shared_ptr<Engine> engine_;
};

/// Loads and compiles a GGUF file, or a folder with a config.json and safetensors.
PLAIT_API Model load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace plait::lm

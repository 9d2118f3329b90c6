#pragma once

#include <set>

#include "lm/weights.h"
#include "plait/lm.h"

namespace plait::lm {

/// One tensor that a model keeps between steps. Its first axis counts pages, or else texts.
struct CacheType {
  bool is_paged;
  DType dtype;
  /// The other axes.
  std::vector<int64_t> shape;
};

/// What an architecture needs. A first trace finds that out, in which no weight is used.
struct Survey {
  std::vector<CacheType> caches;
  std::set<std::string> matrices;
  std::set<std::string> small_weights;
  int64_t vocabulary_size = 0;
};

/// The first arguments of a step, all of int64. The caches follow them.
enum StepInput : uint8_t {
  /// [texts, length]
  TokensInput,
  /// [texts]: how many tokens each text already has.
  StartsInput,
  /// [texts, pages]
  PageTableInput,
  /// [texts]: the place of each text's recurrent states.
  SlotsInput,
  /// [wanted]: the positions among the new tokens whose logits are wanted.
  WantedInput,
  StepInputCount,
};

/// A trace for training takes whole texts, and has no caches. Its wanted positions count through
/// all of the texts, and its logits are [1, wanted, vocabulary].
enum class Purpose : uint8_t { Survey, Inference, Training };

struct Step::Trace {
  /// Traces the architecture, and gives its logits. `caches` then has the new values.
  static Tensor run(const std::shared_ptr<Trace>& trace, const Architecture& architecture);

  /// The positions in `caches` of the next layer's, which a survey records instead.
  int take_caches(const std::vector<CacheType>& types);

  bool is_surveying() const { return purpose == Purpose::Survey; }
  bool is_training() const { return purpose == Purpose::Training; }

  const Weights& weights;
  Survey& survey;
  Purpose purpose;
  int64_t context_length;
  DType cache_type;
  Tensors inputs;
  Tensors caches;
  /// What an adapter adds to a layer's product with `x`, if anything.
  std::function<std::optional<Tensor>(const std::string& layer, const Tensor& x)> update;
  int caches_taken = 0;
  /// The cosines and sines, by the depth of a head and any base.
  std::map<std::pair<int64_t, std::optional<double>>, std::pair<Tensor, Tensor>> rotations = {};
  /// Python may hold on to a Step for longer than the members above live.
  bool has_ended = false;
};

/// Plait's own architectures, by their names in GGUF.
std::map<std::string, Architecture> built_in_architectures();

}  // namespace plait::lm

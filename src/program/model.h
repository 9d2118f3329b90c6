#pragma once

#include "plait/model.h"
#include "program/program.h"

namespace plait {

/// The options for a program of a model's graph.
ProgramOptions options_for_model(const DeviceChoice& device, std::optional<int> threads);

/// What a front end builds a model's graph on.
struct ModelTrace {
  /// Without the optional inputs and initializers that were not given.
  NamedValues inputs;
  /// For a random model, int64[2]: how many calls came before, and a seed of this model's own.
  Tensor draw;
  /// If set, it is shown each tensor that a node gives, in order, with a description of the node.
  std::function<void(const std::string&, const Tensor&)> observe = nullptr;
};

/// A model as a front end gives it.
struct ModelDefinition {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> overridable;
  std::vector<TensorInfo> outputs;
  ModelMetadata metadata;
  bool is_random = false;
  /// Gives the outputs as tensors. An optional one starts with a bool that says whether it is
  /// there. A sequence is a vector of all its elements, and an int64 matrix with the sizes of one
  /// tensor in each row, filled up with -1. Maps are their values, and then their keys.
  std::function<Tensors(Tracer&, const ModelTrace&)> build;
};

/// The inputs of one call, as a plain list.
struct Feed {
  /// For each input and then each overridable initializer, how many tensors it has, or -1 if it
  /// was not given.
  using Counts = std::vector<int>;

  Counts counts;
  Tensors tensors;
};

/// Dimensions with one name share a symbol, and each unnamed one has its own.
Signature signature_of(const std::vector<TensorInfo>& inputs);

/// The adapter of a model onto Program.
class Model::Implementation {
 public:
  static Implementation& of(const Model& model) { return *model.implementation_; }

  Implementation(ModelDefinition given, const LoadOptions& options);

  /// Only a run moves on in the series of random numbers.
  Feed feed_of(const NamedValues& given, bool is_run = false);
  Signature signature_for(const Feed::Counts& counts) const;
  /// The inverse of `feed_of`, for placeholders.
  ModelTrace trace_for(const Feed::Counts& counts, const Tensors& tensors) const;
  /// `counts` must outlive the source.
  Source source_for(const Feed::Counts& counts) const;
  /// Builds the model's graph on the feed, as part of the trace that is running.
  Tensors call_inline(const Feed& feed);
  NamedValues outputs_from(const Tensors& results) const;

  ModelDefinition definition;
  const DeviceChoice device;
  Program program;

 private:
  GraphBuilder builder_for(const Feed::Counts& counts) const;
  Tensor next_draw(bool is_run);

  /// The inputs and then the overridable initializers.
  const std::vector<TensorInfo> feedable_;
  const int64_t seed_;
  std::atomic<int64_t> calls_ = 0;
};

}  // namespace plait

#pragma once

#include "program/model.h"

// What the importers of all file formats share.

namespace plait::frontends {

constexpr int64_t node_limit = 1'000'000;
constexpr int nesting_limit = 64;

/// One translation of a model's graph.
class Import {
 public:
  Import(Tracer& own_tracer, const ModelTrace& own_trace) : tracer(own_tracer), trace(own_trace) {}

  /// Runs the translation of one node, and has its errors name the node.
  void at_node(const std::string& type, const std::string& label,
               const std::function<void()>& translate);

  /// A key that is new in each call of the model and each round of a loop. With a `seed`, the keys
  /// are the same whenever the model is loaded.
  Tensor random_key(std::optional<double> seed);

  Tracer& tracer;
  const ModelTrace& trace;

 private:
  /// The body of a loop is imported again when its state widens, so this can outgrow the file.
  int64_t nodes_ = 0;
  int64_t random_keys_ = 0;
};

std::string describe_node(const std::string& type, const std::string& label);

}  // namespace plait::frontends

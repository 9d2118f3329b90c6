#pragma once

#include "nn/stored_weights.h"

namespace plait::lm {

/// A model's weights and settings, under GGUF's names.
struct Weights : Gguf {
  /// Finds a setting with the architecture's prefix, or else without. Gives null if there is none.
  const GgufValue* find(const std::string& key) const;

  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  int64_t integer(const std::string& key, std::optional<int64_t> otherwise = {}) const;
  std::string word(const std::string& key, const std::string& otherwise) const;

  /// Reads a vector at once. A tensor of more axes waits in `unread`.
  void add(const std::string& name, const StoredArray& stored);
  bool has(const std::string& name) const;
  std::vector<int64_t> shape_of(const std::string& name) const;

  std::string architecture;
  /// Only a survey tells which of these are to be packed, straight from their files.
  StoredArrays unread;
};

}  // namespace plait::lm

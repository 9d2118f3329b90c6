#include "lm/weights.h"

#include <cmath>

#include "base/containers.h"
#include "base/text.h"
#include "lm/rope.h"

namespace plait::lm {

const GgufValue* Weights::find(const std::string& key) const {
  auto found = metadata.find(architecture + "." + key);
  if (found == metadata.end()) found = metadata.find(key);
  return found == metadata.end() ? nullptr : &found->second;
}

double Weights::number(const std::string& key, std::optional<double> otherwise) const {
  const GgufValue* value = find(key);
  if (value == nullptr && otherwise) return *otherwise;
  if (value == nullptr) fail<FormatError>("the model lacks the setting {}", quote(key));
  if (const auto* real = std::get_if<double>(value); real != nullptr && std::isfinite(*real)) {
    return *real;
  }
  if (const auto* whole = std::get_if<int64_t>(value)) return static_cast<double>(*whole);
  if (const auto* truth = std::get_if<bool>(value)) return *truth ? 1 : 0;
  fail<FormatError>("the model's setting {} is not one finite number", quote(key));
}

int64_t Weights::integer(const std::string& key, std::optional<int64_t> otherwise) const {
  if (find(key) == nullptr && otherwise) return *otherwise;
  const double value = number(key);
  if (value < 0 || value > INT32_MAX || value != std::floor(value)) {
    fail<FormatError>("the model's setting {} is {}, which is no count", quote(key), value);
  }
  return static_cast<int64_t>(value);
}

std::string Weights::word(const std::string& key, const std::string& otherwise) const {
  const GgufValue* value = find(key);
  if (value == nullptr) return otherwise;
  if (const auto* found = std::get_if<std::string>(value)) return *found;
  fail<FormatError>("the model's setting {} is not text", quote(key));
}

void Weights::add(const std::string& name, const StoredArray& stored) {
  if (has(name)) fail<FormatError>("two of the model's weights would both be {}", quote(name));
  if (contains(stored.sizes, 0)) fail<FormatError>("the model's weight {} is empty", quote(name));
  if (stored.sizes.size() > 1 && !is_rope_weight(name)) {
    unread.emplace(name, stored);
  } else {
    tensors.emplace(name, load_tensor(stored));
  }
}

bool Weights::has(const std::string& name) const {
  return tensors.contains(name) || matrices.contains(name) || unread.contains(name);
}

std::vector<int64_t> Weights::shape_of(const std::string& name) const {
  if (!has(name)) fail<FormatError>("the model lacks the weight {}", quote(name));
  if (unread.contains(name)) return unread.at(name).sizes;
  return tensors.contains(name) ? tensors.at(name).shape() : matrices.at(name).shape();
}

}  // namespace plait::lm

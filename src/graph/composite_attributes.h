#pragma once

#include <any>
#include <memory>
#include <string>

#include "base/text.h"
#include "plait/error.h"

namespace plait {

/// The attributes of a composite: nothing, or a struct that its operator defines. The struct needs
/// a `to_string` that shows every field exactly, because CSE and the caches compare that text.
class CompositeAttributes {
 public:
  CompositeAttributes() = default;
  template <class Struct>
  CompositeAttributes(const Struct& value)  // NOLINT(google-explicit-constructor)
      : held_(std::make_shared<const Held>(Held{value, to_string(value)})) {}

  template <class Struct>
  const Struct& as() const {
    const auto* value = held_ ? std::any_cast<Struct>(&held_->value) : nullptr;
    if (value == nullptr) fail<Error>("internal error: unexpected attributes ({})", printed());
    return *value;
  }

  std::string printed() const { return held_ ? held_->printed : ""; }

 private:
  struct Held {
    std::any value;
    std::string printed;
  };
  std::shared_ptr<const Held> held_;
};

/// The attributes of any composite that has only an axis.
struct AlongAxis {
  int axis;
};
inline std::string to_string(const AlongAxis& along) { return text("axis {}", along.axis); }

}  // namespace plait

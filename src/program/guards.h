#pragma once

#include "program/tracer.h"

namespace plait {

/// The calls that a specialisation is right for, as far as their arguments decide that.
class ArgumentGuards {
 public:
  ArgumentGuards() = default;
  ArgumentGuards(Signature signature, const Trace& trace);

  const Signature& signature() const { return signature_; }
  /// The values of the early symbols in the call that was traced.
  const Sizes& traced_symbols() const { return traced_symbols_; }
  /// Whether a guard reads the elements of an argument that has an open size.
  bool reads_open_arguments() const;

  /// Gives the values of the early symbols, if all guards hold. Otherwise it says in `why`, unless
  /// that is null, which one does not.
  std::optional<Sizes> match(std::span<const Array> arguments, const MeasuredSizes& measured,
                             std::string* why) const;

  /// Puts the values that a run gave to late symbols under their origins.
  MeasuredSizes by_origin(const std::map<int, int64_t>& late_symbols) const;

 private:
  bool bind_signature(std::span<const Array> arguments, Sizes& symbols, std::string* why) const;

  Signature signature_;
  int input_symbols_ = 0;
  Sizes traced_symbols_;
  /// Entry n has the guards that can be tested once n derived symbols have their values.
  std::vector<std::vector<Guard>> size_guards_;
  std::vector<DerivedSymbol> derived_symbols_;
  std::vector<ValueGuard> value_guards_;
  std::vector<Guard> late_decisions_;
  std::vector<SizeOrigin> late_origins_;
};

}  // namespace plait

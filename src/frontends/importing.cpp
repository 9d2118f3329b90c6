#include "frontends/importing.h"

#include <bit>

#include "ops/core/core.h"
#include "plait/random.h"
#include "runtime/threads/cancellation.h"

namespace plait::frontends {

std::string describe_node(const std::string& type, const std::string& label) {
  return text("{} node {}", quote(type), quote(label));
}

void Import::at_node(const std::string& type, const std::string& label,
                     const std::function<void()>& translate) {
  const OriginScope scope(label);
  const auto located = [&](const Error& error) {
    return text("{} ({})", error.what(), describe_node(type, label));
  };
  if (++nodes_ > 2 * node_limit) {
    fail<UnsupportedError>("with its loops traced, the model is past the limit of {} nodes",
                           node_limit);
  }
  poll_cancellation();
  try {
    translate();
  } catch (const ArgumentError& error) {
    throw ArgumentError(located(error));
  } catch (const FormatError& error) {
    throw FormatError(located(error));
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(located(error));
  }
}

Tensor Import::random_key(std::optional<double> seed) {
  constexpr int64_t odd_factor = 0x5851F42D4C957F2D;
  Tensor number = seed ? ops::size_value(std::bit_cast<int64_t>(*seed))
                       : trace.draw(1) + (++random_keys_ << 32);
  for (const Tensor& counter : joined({trace.draw(0)}, tracer.bindings.counters)) {
    number = number * odd_factor + counter;
  }
  return random::key(number);
}

}  // namespace plait::frontends

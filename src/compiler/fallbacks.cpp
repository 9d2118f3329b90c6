#include <iostream>

#include "base/containers.h"
#include "base/text.h"
#include "compiler/devices.h"
#include "plait/device.h"

namespace plait {
namespace {

using WarningHandler = std::function<void(const std::string&)>;

std::mutex handler_mutex;
/// The handler is never destroyed, since it may belong to an interpreter that is gone by then.
WarningHandler& warning_handler() {
  static auto* const handler = new WarningHandler;
  return *handler;
}

void warn(const std::string& message) {
  std::unique_lock lock(handler_mutex);
  const WarningHandler handler = warning_handler();
  lock.unlock();
  if (handler) return handler(message);
  std::cerr << "plait: warning: " + message + "\n";
}

/// Finds the first step with each reason.
void find_fallbacks(const Executable& executable, std::map<std::string, const Step*>& found) {
  for (int position = 0; position < count(executable.plan().steps); ++position) {
    const Step& step = executable.plan().steps[position];
    if (!step.fallback.empty()) found.emplace(step.fallback, &step);
    for (const auto& nested : executable.nested(position)) find_fallbacks(*nested, found);
  }
}

}  // namespace

void set_warning_handler(WarningHandler handler) {
  const std::scoped_lock lock(handler_mutex);
  std::swap(warning_handler(), handler);
}

void FallbackReporter::report(const Executable& executable) {
  std::map<std::string, const Step*> found;
  find_fallbacks(executable, found);
  std::erase_if(found, [&](const auto& entry) { return reported_.contains(entry.first); });
  if (found.empty()) return;
  const std::string cases =
      join(map_each(found,
                    [](const auto& entry) {
                      const Step& step = *entry.second;
                      const std::string node =
                          step.origins.empty() ? "" : text(" (node {})", quote(step.origins[0]));
                      return text("{}{}, because {}", step.operations, node, entry.first);
                    }),
           "; ");
  const std::string device = quote(executable.device()->name());
  if (is_strict_) fail<UnsupportedError>("the device {} cannot run {}", device, cases);
  warn(text("the CPU runs what the device {} cannot: {}", device, cases));
  for (const auto& [reason, step] : found) reported_.insert(reason);
}

}  // namespace plait

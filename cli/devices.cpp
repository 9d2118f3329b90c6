#include <fmt/format.h>

#include "commands.h"

namespace plait::cli {

void print_devices() {
  for (const auto& [name, description, is_available, memory_bytes] : devices()) {
    const std::string memory =
        memory_bytes > 0 ? ", " + quantity(static_cast<double>(memory_bytes), "B") : "";
    fmt::print("{:<11}{}{}{}\n", name, is_available ? "" : "not available: ", description, memory);
  }
}

}  // namespace plait::cli

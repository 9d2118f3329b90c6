#include "inspect/dump.h"

#include <cstdlib>

#include "base/text.h"
#include "graph/printer.h"
#include "platform/output_file.h"

namespace plait {

Dump::Dump() {
  const char* setting = std::getenv("PLAIT_DUMP");
  if (setting == nullptr || *setting == '\0') return;
  std::error_code error;
  std::filesystem::create_directories(setting, error);
  for (int number = 1; !error && !folder_; ++number) {
    const std::filesystem::path folder = std::filesystem::path(setting) / text("{:03}", number);
    if (std::filesystem::create_directory(folder, error)) folder_ = folder;
  }
  if (error) fail<Error>("cannot write to PLAIT_DUMP, {}: {}", quote(setting), error.message());
}

void Dump::stage(std::string_view name, std::string_view contents) {
  file(text("{:02}-{}.txt", ++stages_, name), contents);
}

void Dump::stage(std::string_view name, const Function& function) {
  if (is_enabled()) stage(name, print(function, /*with_origins=*/true));
}

void Dump::file(const std::string& name, std::string_view contents) const {
  if (folder_) write_file(*folder_ / name, {contents}, Durability::Disposable);
}

}  // namespace plait

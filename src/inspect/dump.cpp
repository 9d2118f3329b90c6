#include "inspect/dump.h"

#include "base/text.h"
#include "graph/printer.h"
#include "platform/output_file.h"
#include "platform/process.h"

namespace plait {

namespace {

std::string dump_root() { return environment_variable("PLAIT_DUMP").value_or(""); }

}  // namespace

bool Dump::is_requested() { return !dump_root().empty(); }

Dump::Dump() {
  const std::string root = dump_root();
  if (root.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(root, error);
  for (int number = 1; !error && !folder_; ++number) {
    const std::filesystem::path folder = std::filesystem::path(root) / text("{:03}", number);
    if (std::filesystem::create_directory(folder, error)) folder_ = folder;
  }
  if (error) fail<Error>("cannot write to PLAIT_DUMP, {}: {}", quote(root), error.message());
}

void Dump::numbered(std::string_view name, std::string_view contents) {
  file(text("{:02}-{}.txt", ++numbered_files_, name), contents);
}

void Dump::graph(std::string_view name, const Function& function) {
  if (is_enabled()) numbered(name, print(function, /*with_origins=*/true));
}

void Dump::timing(std::string_view name, Clock::time_point start) {
  if (!is_enabled()) return;
  const std::chrono::duration<double, std::milli> taken = Clock::now() - start;
  timings_ += text("{}\t{:.3f}\n", name, taken.count());
  // Writing the file each time leaves the rows so far if the compilation fails.
  file("timings.tsv", timings_);
}

void Dump::file(const std::string& name, std::string_view contents) const {
  if (folder_) write_file(*folder_ / name, {contents}, Durability::Disposable);
}

}  // namespace plait

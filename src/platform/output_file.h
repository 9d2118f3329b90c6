#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace plait {

/// A Synced file is the user's, and must survive a crash of the machine. A Disposable one is
/// Plait's own and can be made again, so it neither waits for the disk nor heeds what it replaces.
enum class Durability : uint8_t { Synced, Disposable };

/// New contents for a path, which stays as it was until `commit` replaces it in one step.
///
/// Symbolic links are followed, and the file keeps its owner and permissions. A device or a pipe
/// cannot be replaced, and is written in place. Failures are Errors that name the path.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path, Durability durability = Durability::Synced);
  ~OutputFile() { discard(); }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes) const;
  /// A name for the new contents, for a library that opens its file itself.
  std::filesystem::path path_to_contents() const;
  /// Waits for the disk, which leaves `commit` little that can fail or take time.
  void sync() const;
  void commit();

  /// Throws with the reason that errno gives.
  [[noreturn]] void fail_writing() const;

 private:
  bool open_unnamed(mode_t mode);
  void open_named(mode_t mode);
  void inherit_permissions(const struct stat& old) const;
  bool link_as(const std::filesystem::path& name) const;
  void discard() const;

  std::filesystem::path path_;
  Durability durability_;
  /// The file that the links lead to. The path is empty if the file is written in place.
  std::filesystem::path target_;
  std::optional<struct stat> replaced_;
  /// The name of the new contents until they are committed. The path is empty while they have none.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

/// Replaces `path` by a file that holds `pieces`, one after another.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces,
                Durability durability = Durability::Synced);

/// Removes the temporary files of writers that were killed. Those of living writers stay.
void remove_abandoned_files(const std::filesystem::path& folder);

/// Creates `folder` unless it exists, and says whether it now is one that only this user can write
/// to.
bool make_private_folder(const std::filesystem::path& folder);

}  // namespace plait

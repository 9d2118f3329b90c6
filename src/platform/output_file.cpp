#include "platform/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <ctime>
#include <random>

#include "base/text.h"
#include "plait/files.h"

// New contents go to a file without a name (O_TMPFILE), which the kernel frees if the writer dies.
// They need a temporary name for an instant before the rename, and throughout on a file system such
// as NFS. The writer holds a lock on that file, so a later one can tell if it was abandoned.

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_prefix = ".plait-";
constexpr std::string_view temporary_suffix = ".part";
/// Locks may not reach across machines, so another machine's file must also be idle for this long.
constexpr time_t foreign_idle_seconds = 3600;
/// A folder of n times this size is searched by one write in n, which bounds the average cost.
constexpr off_t searched_folder_bytes = off_t{64} << 10;
/// Linux follows at most this many symbolic links.
constexpr int link_limit = 40;

std::string prefix_of_this_machine() {
  utsname system{};
  uname(&system);
  return text("{}{}-", temporary_prefix, digest(system.nodename).substr(0, 8));
}

fs::path folder_of(const fs::path& file) { return file.parent_path() / "."; }

fs::path temporary_beside(const fs::path& file) {
  return file.parent_path() / text("{}{}-{}{}", prefix_of_this_machine(), getpid(),
                                   std::random_device()(), temporary_suffix);
}

/// Finds the end of a chain of links, which need not exist. Gives an empty path for an open
/// descriptor, as behind /dev/stdout, whose holder would not see a replacement.
fs::path follow_links(fs::path path) {
  for (int links = 0; links < link_limit; ++links) {
    std::error_code is_no_link;
    const fs::path next = fs::read_symlink(path, is_no_link);
    if (is_no_link) break;
    struct statfs system{};
    if (statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
      return {};
    }
    path = path.parent_path() / next;
  }
  return path;
}

bool is_search_due(const fs::path& folder) {
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 &&
         std::random_device()() % (status.st_size / searched_folder_bytes + 1) == 0;
}

void remove_if_abandoned(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  const bool is_unlocked = flock(descriptor, LOCK_SH | LOCK_NB) == 0;
  const bool is_locked = !is_unlocked && errno == EWOULDBLOCK;
  struct stat status{};
  const bool is_idle =
      fstat(descriptor, &status) == 0 && time(nullptr) - status.st_mtime > foreign_idle_seconds;
  const bool is_local = file.filename().native().starts_with(prefix_of_this_machine());
  if ((is_unlocked && is_local) || (!is_locked && is_idle)) unlink(file.c_str());
  close(descriptor);
}

}  // namespace

OutputFile::OutputFile(fs::path path, Durability durability)
    : path_(std::move(path)), durability_(durability), target_(path_) {
  if (path_.native().find('\0') != std::string::npos) {
    fail<ArgumentError>("cannot write {}: the path has a NUL in it", quote(path_.string()));
  }
  if (durability_ == Durability::Synced) {
    struct stat status{};
    if (stat(path_.c_str(), &status) == 0) replaced_ = status;
    // A rename would ignore that the file is read-only.
    if (replaced_ ? faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0 : errno != ENOENT) {
      fail_writing();
    }
    target_ = replaced_ && !S_ISREG(status.st_mode) ? fs::path() : follow_links(path_);
  }
  if (target_.empty()) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (descriptor_ < 0) fail_writing();
    return;
  }
  // Abandoned files are removed first, because their room may be needed.
  if (durability_ == Durability::Synced && is_search_due(folder_of(target_))) {
    remove_abandoned_files(folder_of(target_));
  }
  const mode_t mode = replaced_ ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  if (!open_unnamed(mode)) open_named(mode);
}

bool OutputFile::open_unnamed(mode_t mode) {
  descriptor_ = open(folder_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) return false;
  // Without /proc, the file could never be given a name.
  if (access(path_to_contents().c_str(), F_OK) != 0) {
    discard();
    return false;
  }
  flock(descriptor_, LOCK_EX | LOCK_NB);
  return true;
}

void OutputFile::open_named(mode_t mode) {
  // Until the file is locked, another writer may take it for abandoned.
  while (true) {
    temporary_ = temporary_beside(target_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (descriptor_ < 0) fail_writing();
    const bool is_taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_taken && (access(temporary_.c_str(), F_OK) == 0 || errno != ENOENT)) return;
    discard();
  }
}

void OutputFile::fail_writing() const {
  const std::string reason = std::generic_category().message(errno);
  fail<Error>("cannot write {}: {}", quote(path_.string()), reason);
}

void OutputFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_writing();
    bytes.remove_prefix(written);
  }
}

fs::path OutputFile::path_to_contents() const {
  if (target_.empty()) return path_;
  return temporary_.empty() ? fs::path(text("/proc/self/fd/{}", descriptor_)) : temporary_;
}

void OutputFile::sync() const {
  if (durability_ == Durability::Synced && !target_.empty() && fsync(descriptor_) != 0) {
    fail_writing();
  }
}

/// Permissions that cannot be kept leave the file more private than it was, never less.
void OutputFile::inherit_permissions(const struct stat& old) const {
  constexpr const char* acl_name = "system.posix_acl_access";
  const bool keeps_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                           fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t acl_bytes = getxattr(target_.c_str(), acl_name, acl.data(), acl.size());
  fremovexattr(descriptor_, acl_name);
  const bool keeps_acl =
      acl_bytes <= 0 || fsetxattr(descriptor_, acl_name, acl.data(), acl_bytes, 0) == 0;
  mode_t mode = old.st_mode & ACCESSPERMS;
  // The group's bits would now apply to other people, who get no more than everyone does.
  if (!keeps_group || !keeps_acl) mode &= ~mode_t{S_IRWXG} | (mode & S_IRWXO) << 3;
  fchmod(descriptor_, mode);
}

bool OutputFile::link_as(const fs::path& name) const {
  const fs::path contents = path_to_contents();
  return linkat(AT_FDCWD, contents.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void OutputFile::commit() {
  if (target_.empty()) return;
  if (replaced_) inherit_permissions(*replaced_);
  sync();
  // A link cannot replace a file, but makes a new one without any temporary name.
  if (temporary_.empty() && !link_as(target_)) {
    const fs::path name = temporary_beside(target_);
    if (!link_as(name)) fail_writing();
    temporary_ = name;
  }
  if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) fail_writing();
  temporary_.clear();
  if (durability_ == Durability::Disposable) return;
  // The file is whole either way, and some file systems cannot sync a folder.
  if (const int folder = open(folder_of(target_).c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void OutputFile::discard() const {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  close(descriptor_);
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces,
                Durability durability) {
  OutputFile file(path, durability);
  for (const std::string_view piece : pieces) file.write(piece);
  file.commit();
}

void remove_abandoned_files(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(temporary_prefix) && name.ends_with(temporary_suffix)) {
      remove_if_abandoned(entry->path());
    }
  }
}

bool make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void save_bytes(const fs::path& path, std::string_view contents) { write_file(path, {contents}); }

void check_writable(const fs::path& path) {
  // Opening a pipe or a descriptor would end its reader's input, or empty its file.
  std::error_code ignored;
  if (fs::is_other(path, ignored) || (!path.empty() && follow_links(path).empty())) return;
  const OutputFile trial(path);
}

}  // namespace plait

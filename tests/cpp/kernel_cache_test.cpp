#include "compiler/kernel_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "platform/process.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

class Cache : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }
  fs::path entry(const std::string& key) const { return folder / (key + ".kernel"); }

  const fs::path folder =
      fs::path(::testing::TempDir()) / ("plait-cache-" + std::to_string(getpid()));
  const KernelCache cache{folder, 3000};
};

TEST_F(Cache, ReturnsWhatWasStoredAndLeavesNothingElse) {
  EXPECT_FALSE(build_id().empty());
  EXPECT_EQ(cache.find("a"), std::nullopt);
  cache.store("a", "code");
  EXPECT_EQ(KernelCache(folder, 3000).find("a"), "code");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Cache, MissesOnADamagedOrMisplacedEntry) {
  for (const char* key : {"flipped", "truncated", "emptied", "source"}) {
    cache.store(key, "some code");
  }
  std::fstream(entry("flipped")).seekp(-1, std::ios::end).put('!');
  fs::resize_file(entry("truncated"), 35);
  fs::resize_file(entry("emptied"), 0);
  fs::copy_file(entry("source"), entry("copy"));
  fs::create_directory(entry("folder"));
  for (const char* key : {"flipped", "truncated", "emptied", "copy", "folder"}) {
    EXPECT_EQ(cache.find(key), std::nullopt) << key;
  }
}

TEST_F(Cache, DropsWhatWasUsedLongestAgo) {
  for (int hours = 4; const char* key : {"a", "b", "c", "d"}) {
    cache.store(key, std::string(900, 'x'));
    fs::last_write_time(entry(key), fs::file_time_type::clock::now() - std::chrono::hours(hours--));
  }
  EXPECT_TRUE(cache.find("a"));
  cache.trim();
  EXPECT_FALSE(cache.find("b"));
  EXPECT_TRUE(cache.find("a") && cache.find("c") && cache.find("d"));
}

TEST_F(Cache, DropsWhatAKilledWriterLeftEvenWithRoomToSpare) {
  const fs::path leftover = folder / ".plait-1-2.part";
  std::ofstream(leftover) << "half";
  fs::last_write_time(leftover, fs::file_time_type::clock::now() - std::chrono::hours(2));
  cache.trim();
  EXPECT_FALSE(fs::exists(leftover));
}

TEST_F(Cache, IgnoresAFolderThatOthersCanWriteTo) {
  cache.store("a", "code");
  fs::permissions(folder, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(KernelCache(folder, 3000).find("a"), std::nullopt);
}

TEST_F(Cache, MissesWhereItCannotWrite) {
  std::ofstream(folder / "file") << "not a folder";
  const KernelCache blocked(folder / "file" / "cache", 3000);
  blocked.store("a", "code");
  blocked.trim();
  EXPECT_EQ(blocked.find("a"), std::nullopt);
  fs::remove_all(folder);
  cache.store("a", "code");
  EXPECT_EQ(cache.find("a"), std::nullopt);
}

}  // namespace
}  // namespace plait::testing

#include "platform/cores.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace plait::testing {
namespace {

class Cgroups : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void put(const std::string& name, const std::string& contents) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents << '\n';
  }

  void put_legacy_quota(const std::string& folder, int quota) const {
    put(folder + "/cpu.cfs_quota_us", std::to_string(quota));
    put(folder + "/cpu.cfs_period_us", "100");
  }

  const std::filesystem::path root =
      std::filesystem::path(::testing::TempDir()) / ("plait-cgroups-" + std::to_string(getpid()));
};

TEST_F(Cgroups, Version1TakesTheTightestOfTheGroupAndItsAncestors) {
  put("proc/self/mountinfo",
      "7 1 0:3 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "8 1 0:4 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct");
  put("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/jobs/a:b\n0::/other");
  put_legacy_quota("sys/fs/cgroup/cpu,cpuacct", -1);
  put_legacy_quota("sys/fs/cgroup/cpu,cpuacct/other", 100);
  EXPECT_EQ(cgroup_cores(root), maximum_threads);
  put_legacy_quota("sys/fs/cgroup/cpu,cpuacct/jobs/a:b", 450);
  EXPECT_EQ(cgroup_cores(root), 5);
  put_legacy_quota("sys/fs/cgroup/cpu,cpuacct/jobs", 300);
  EXPECT_EQ(cgroup_cores(root), 3);
}

TEST_F(Cgroups, AContainerHasItsOwnGroupAtTheTopOfTheMount) {
  put("proc/self/mountinfo", "8 1 0:4 /box\\134x2d1 /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu");
  put_legacy_quota("sys/fs/cgroup/cpu", 400);
  put_legacy_quota("sys/fs/cgroup/cpu/inner", 200);
  for (const auto& [group, cores] :
       {std::pair("/box\\x2d1", 4), {"/box\\x2d1/inner", 2}, {"/", 4}}) {
    put("proc/self/cgroup", std::string("2:cpu:") + group);
    EXPECT_EQ(cgroup_cores(root), cores) << group;
  }
}

TEST_F(Cgroups, Version2MayBeMountedAnywhere) {
  EXPECT_EQ(cgroup_cores(root), maximum_threads);
  put("proc/self/mountinfo", "8 1 0:4 / /my\\040groups rw - cgroup2 cgroup2 rw");
  put("proc/self/cgroup", "0::/jobs/a");
  put("my groups/jobs/a/cpu.max", "max 100");
  put("my groups/jobs/cpu.max", "150 100");
  EXPECT_EQ(cgroup_cores(root), 2);
}

}  // namespace
}  // namespace plait::testing

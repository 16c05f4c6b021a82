#include "core/parallel_for.hpp"
#include "core/system_resources.hpp"
#include "support/helpers.hpp"

namespace headrace::testing {
namespace {

TEST(AtomicFile, ConcurrentWritersNeverExposeAPartialFile) {
  const TemporaryDirectory directory;
  const auto path = directory.write("a", "complete");
  parallel_for(2000, 4, [&](int /*worker_index*/, int64_t /*index*/) {
    try {
      write_file(path, "complete");
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("another process is writing it"));
    }
    EXPECT_EQ(read_file(path), "complete");
  });
}

TEST(AtomicFile, PreservesOldFileUntilCommit) {
  const TemporaryDirectory directory;
  const auto path = directory.write("a", "old");
  {
    AtomicFile file(path);
    file.write("abandoned");
    EXPECT_THROW(AtomicFile{path}, Error);
  }
  EXPECT_EQ(read_file(path), "old");
  write_file(path, "new");
  EXPECT_EQ(read_file(path), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory.path()), {}), 1);
}

TEST(InputFile, ErrorIncludesPathAndCause) {
  const TemporaryDirectory directory;
  EXPECT_THAT(get_input_error([&] { read_file(directory / "missing"); }),
              HasSubstr("missing cannot be read (No such file"));
  EXPECT_THAT(get_input_error([&] { read_file(directory.path()); }), HasSubstr("not a regular file"));
}

TEST(SystemResources, StrictestCgroupV2AncestorSetsLimits) {
  const TemporaryDirectory root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  EXPECT_EQ(get_available_memory_bytes(root.path()), 8000 * 1024);
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\n");
  root.write("sys/fs/cgroup/job/cpu.max", "50000 100000\n");
  EXPECT_EQ(get_available_memory_bytes(root.path()), 4000);
  EXPECT_EQ(get_usable_core_count(root.path()), 1);
}

TEST(SystemResources, ReadsCgroupV1) {
  const TemporaryDirectory root;
  root.write("proc/meminfo", "MemAvailable: 8000 kB\n");
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/x\n4:memory:/docker/x\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 500\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(get_available_memory_bytes(root.path()), 6500);
  EXPECT_EQ(get_usable_core_count(root.path()), 1);
}

}  // namespace
}  // namespace headrace::testing

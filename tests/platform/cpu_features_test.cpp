#include "platform/cpu_features.h"

#include <doctest/doctest.h>
#include <sched.h>

#include <thread>

#include "platform/scratch.h"

using namespace sparkinfer;

namespace {

struct FakeRoot : testing::Scratch {
    FakeRoot(std::initializer_list<std::pair<const char*, const char*>> files) {
        for (const auto& [name, text] : files) write(name, text);
    }
};

}  // namespace

TEST_CASE("version 2 control groups give their tightest limits") {
    const FakeRoot root{{"proc/self/cgroup", "0::/outer/inner\n"},
                        {"sys/fs/cgroup/outer/cpu.max", "350000 100000\n"},
                        {"sys/fs/cgroup/outer/memory.max", "max\n"},
                        {"sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n"},
                        {"sys/fs/cgroup/outer/inner/memory.max", "5000\n"},
                        {"sys/fs/cgroup/outer/inner/memory.stat",
                         "anon_thp 7\nanon 1200\nfile 3000\nshmem_thp 9\nshmem 500\n"}};
    const GroupLimits limits = group_limits(root.path());
    CHECK(limits.cores == 3);
    CHECK(limits.memory_bytes == 5000);
    CHECK(limits.available_bytes == 3300);
}

TEST_CASE("version 1 control groups give their limits, and at least one core") {
    const FakeRoot root{{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n3:memory:/\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
                        {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "20000\n"},
                        {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "900\n"},
                        {"sys/fs/cgroup/memory/memory.stat", "total_rss 600\ntotal_shmem 400\n"}};
    const GroupLimits limits = group_limits(root.path());
    CHECK(limits.cores == 1);
    CHECK(limits.available_bytes == 0);
}

TEST_CASE("without control groups there are no limits") {
    const FakeRoot root{{"proc/version", ""}};
    CHECK_FALSE(group_limits(root.path()).cores);
    CHECK_FALSE(group_limits(root.path()).memory_bytes);
}

TEST_CASE("an affinity mask of one processor leaves one core") {
    std::thread([] {
        cpu_set_t mask;
        CPU_ZERO(&mask);
        CPU_SET(sched_getcpu(), &mask);
        CHECK(sched_setaffinity(0, sizeof mask, &mask) == 0);
        CHECK(usable_cores() == 1);
    }).join();
}

TEST_CASE("the host's cores and memory are plausible") {
    CHECK(usable_cores() >= 1);
    CHECK(usable_cores() <= std::thread::hardware_concurrency());
    const HostMemory memory = host_memory();
    CHECK(memory.available_bytes > (1 << 20));
    CHECK(memory.available_bytes <= memory.total_bytes);
}

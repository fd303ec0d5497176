#include "platform/cpu_features.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "platform/error.h"

namespace sparkinfer {
namespace {

using std::filesystem::path;

// What follows `key` and its separators on the first line that starts with it; or nothing.
std::string read_field(const path& file, std::string_view key = "") {
    std::ifstream stream(file);
    for (std::string line; std::getline(stream, line);) {
        if (!line.starts_with(key)) continue;
        return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
    }
    return {};
}

// "max" and "-1", which mean no limit, are not numbers.
std::optional<uint64_t> leading_number(std::string_view text) {
    uint64_t number = 0;
    const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
    return result.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

std::optional<uint64_t> read_number(const path& file, std::string_view key = "") {
    return leading_number(read_field(file, key));
}

// The folders of the groups that hold this process, ancestors included. Version 2 has one
// hierarchy, whose controller is empty.
std::vector<path> group_folders(const path& root, std::string_view controller) {
    std::vector<path> folders{root / "sys/fs/cgroup" / controller};
    std::ifstream stream(root / "proc/self/cgroup");
    for (std::string line; std::getline(stream, line);) {
        const size_t first = line.find(':');
        const size_t second = line.find(':', first + 1);
        if (second == std::string::npos) continue;
        const std::string controllers =
            concat(',', line.substr(first + 1, second - first - 1), ',');
        if (controllers.find(concat(',', controller, ',')) == std::string::npos) continue;
        for (const path& part : path(line.substr(second + 1)).relative_path()) {
            folders.push_back(folders.back() / part);
        }
    }
    return folders;
}

template <class Number>
void tighten(std::optional<Number>& limit, Number candidate) {
    limit = std::min(limit.value_or(candidate), candidate);
}

void limit_cores(GroupLimits& limits, std::optional<uint64_t> quota,
                 std::optional<uint64_t> period) {
    if (!quota || !period || *period == 0) return;
    tighten(limits.cores, static_cast<uint32_t>(std::max<uint64_t>(*quota / *period, 1)));
}

// Cached files count as available, since the kernel drops them under pressure. Shared memory is
// listed among them, but stays.
void limit_memory(GroupLimits& limits, std::optional<uint64_t> limit, const path& statistics,
                  std::initializer_list<std::string_view> used_keys) {
    if (!limit) return;
    uint64_t used = 0;
    for (const std::string_view key : used_keys) used += read_number(statistics, key).value_or(0);
    tighten(limits.memory_bytes, *limit);
    tighten(limits.available_bytes, *limit - std::min(*limit, used));
}

uint32_t cores_in_affinity_mask() {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0) return std::thread::hardware_concurrency();
    std::set<uint64_t> first_siblings;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &mask)) continue;
        const path file =
            concat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list");
        first_siblings.insert(read_number(file).value_or(cpu));
    }
    return static_cast<uint32_t>(first_siblings.size());
}

}  // namespace

std::string cpu_name() {
    const std::string name = read_field("/proc/cpuinfo", "model name");
    return name.empty() ? "CPU" : name;
}

GroupLimits group_limits(const path& root) {
    GroupLimits limits;
    for (const path& folder : group_folders(root, "")) {
        const std::string quota_and_period = read_field(folder / "cpu.max");
        limit_cores(limits, leading_number(quota_and_period),
                    leading_number(quota_and_period.substr(quota_and_period.find(' ') + 1)));
        limit_memory(limits, read_number(folder / "memory.max"), folder / "memory.stat",
                     {"anon ", "shmem "});
    }
    for (const path& folder : group_folders(root, "cpu")) {
        limit_cores(limits, read_number(folder / "cpu.cfs_quota_us"),
                    read_number(folder / "cpu.cfs_period_us"));
    }
    for (const path& folder : group_folders(root, "memory")) {
        limit_memory(limits, read_number(folder / "memory.limit_in_bytes"), folder / "memory.stat",
                     {"total_rss ", "total_shmem "});
    }
    return limits;
}

uint32_t usable_cores() {
    const uint32_t cores = std::max(cores_in_affinity_mask(), 1U);
    return std::min(cores, group_limits().cores.value_or(cores));
}

HostMemory host_memory() {
    const auto total = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    const uint64_t available =
        read_number("/proc/meminfo", "MemAvailable").value_or(total / 1024) * 1024;
    const GroupLimits limits = group_limits();
    return {std::min(total, limits.memory_bytes.value_or(total)),
            std::min(available, limits.available_bytes.value_or(available)), total};
}

}  // namespace sparkinfer

// What the application asked for, checked and copied.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "device.h"
#include "runtime/paths.h"

namespace sparkinfer {

// All numbered as in the public header.
enum class BackendKind : int32_t { kAuto, kCpu, kCuda, kHip, kVulkan };
enum class DraftKind : int32_t { kNone, kMtp, kNgram, kModel };
enum class SplitKind : int32_t { kLayers, kTensor, kMpi };
enum class LogLevel : int32_t { kDebug, kInfo, kWarning, kError };
enum class FileAccess : int32_t { kCopy = 1, kMap };

constexpr uint32_t kMostDevices = 64;
// Beyond this, positions could overflow an int32_t.
constexpr uint32_t kLongestContext = 1U << 30;

struct Settings {
    BackendKind backend = BackendKind::kAuto;
    std::vector<uint32_t> devices;  // none: the best
    SplitKind split = SplitKind::kLayers;
    bool offload = true;
    uint32_t chats = 1;  // that the memory plan has room for
    uint32_t rank_timeout_ms = 60000;
    si_kernels kernels = SI_KERNELS_BEST;
    uint32_t threads = 0;                              // 0: the backend chooses
    uint32_t context_length = 0;                       // 0: the default
    uint64_t memory_budget = 0;                        // 0: what is free
    uint64_t checkpoint_budget = uint64_t{512} << 20;  // host bytes, for each sequence
    si_kv_type kv_type = SI_KV_F16;
    std::optional<si_type> quantise;
    uint64_t paths = kDefaultPaths;  // those that are on
    DraftKind draft = DraftKind::kNone;
    std::string draft_path;
    uint32_t draft_width = 0;  // rows of a round; 0: it adapts
    bool vocabulary_only = false;
    FileAccess file_access = FileAccess::kCopy;
    std::string module_directory;  // empty: the library's own
    std::string cache_directory;   // empty: none

    std::function<void(LogLevel, const std::string&)> log = [](LogLevel, const std::string&) {};
    // False cancels the load.
    std::function<bool(uint64_t done, uint64_t total)> progress = [](uint64_t, uint64_t) {
        return true;
    };
};

}  // namespace sparkinfer

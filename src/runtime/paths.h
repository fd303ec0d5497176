// The kernel paths: their names, their defaults, and their states in a loaded model.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "plan/passes.h"

namespace sparkinfer {

// By bit number.
inline constexpr std::array kPathNames = {
    "epilogue_q8",  "activation_memo", "moe_device_tilemap", "exact_shape_gateup",
    "prefill_int8", "prefill_fp8",     "moe_prepared_a8w4",  "prefill_fp4"};

constexpr uint64_t kDefaultPaths =
    kPathEpilogueQ8 | kPathActivationMemo | SI_PATH_MOE_DEVICE_TILEMAP;

// Numbered as in the public header.
enum class PathState : int32_t { kOff, kActive, kDeclined };

struct PathReport {
    PathState state = PathState::kOff;
    std::string reason;  // empty if active
};

// Null unless `path` is exactly one known bit.
const char* path_name(uint64_t path);

// The paths that are on. Fails if the masks have unknown bits or contradict each other.
uint64_t resolve_paths(uint64_t enable, uint64_t disable);

}  // namespace sparkinfer

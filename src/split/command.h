// A call on a model or a sequence as data, which can go to other devices, threads and processes.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "exec/model.h"

namespace sparkinfer::split {

// Models and sequences go by number.
constexpr uint32_t kTarget = 0, kCompanion = 1, kNothing = UINT32_MAX;

enum class Verb : uint32_t {
    kLoad,
    kOpen,
    kClose,
    kSetBias,
    kReserve,
    kCommit,
    kRest,
    kRewind,
    kShare,
    kExport,
    kImport,
    kCopyRows,
    kStop,
    // Ranks work on these together, so none can go on after one has failed.
    kRun,
    kAdvance,
    kSteer,
    kWait,
    kProfile
};

constexpr bool is_joint(Verb verb) {
    return verb >= Verb::kRun;
}

struct Row {
    uint32_t sequence, position;
    int32_t token;
};

struct Place {
    uint32_t sequence = kNothing, model = kNothing;
    uint32_t plan = 0, value = 0, row = 0;
};

struct Head {
    Verb verb;
    uint32_t model = kTarget, sequence = kNothing;
    uint32_t number = 0;  // the weight, plan, rows, length, shared sequence or `drain`
    uint32_t bits = 0;    // the parts of a state
    uint32_t in_parts = 0, detached = 0, first_register = 0;
    Place from = {}, to = {};
};

struct Command {
    Head head;
    std::vector<Row> rows = {};
    std::vector<exec::Output> outputs = {};
    std::vector<float> bias = {};
    std::vector<uint32_t> masks = {};  // each output's number, followed by its words
};

// The call's own memory.
struct Local {
    const uint8_t* weight = nullptr;  // whole
    bool lasting = false;
    std::span<std::byte> state = {};
    int32_t* tokens = nullptr;
    float* logits = nullptr;
    uint32_t top_count = 0;
    si_logprobs* logprobs = nullptr;
    int32_t* row_tokens = nullptr;
    si_stage_callback on_stage = [](void*, const si_stage*) {};
    void* user = nullptr;
};

}  // namespace sparkinfer::split

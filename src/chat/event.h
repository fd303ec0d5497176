// What a reply is made of.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sparkinfer {

// Both numbered as in the public header.
enum class EventKind : int32_t {
    kNone,
    kPromptProgress,
    kText,
    kReasoning,
    kToolCall,
    kEnd,
    kLogprobs
};
enum class EndReason : int32_t {
    kNone,
    kEndOfTurn,
    kStopString,
    kTokenLimit,
    kContextFull,
    kCancelled,
    kToolCalls,
    kWarmed
};

struct ReplyCounts {
    uint32_t prompt = 0, reused = 0, processed = 0, generated = 0;  // in tokens
    uint32_t drafted = 0, accepted = 0;
    uint32_t dropped_messages = 0;
};

struct Event {
    EventKind kind = EventKind::kNone;
    ReplyCounts counts = {};
    std::string text = {};  // of a call, its arguments
    EndReason end_reason = EndReason::kNone;
    bool cut_short = false;
    std::string tool_name = {};
    std::string tool_call_id = {};
    int32_t token = 0;
    float logprob = 0;
    std::vector<int32_t> top_tokens = {};
    std::vector<float> top_logprobs = {};
};

}  // namespace sparkinfer

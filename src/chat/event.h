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
    uint32_t reasoning = 0;  // of the generated tokens
    double prompt_seconds = 0, generation_seconds = 0;
};

struct Event {
    EventKind kind = EventKind::kNone;
    ReplyCounts counts = {};
    std::string text = {};  // of a call, its arguments
    EndReason end_reason = EndReason::kNone;
    bool cut_short = false;
    std::string tool_name = {};
    std::string tool_call_id = {};
    // Of a call: the bytes at the end of a continued message that turned out to be its start.
    size_t reclaimed_bytes = 0;
    int32_t token = 0;
    float logprob = 0;
    std::vector<int32_t> top_tokens = {};
    std::vector<float> top_logprobs = {};
};

}  // namespace sparkinfer

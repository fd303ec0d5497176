// Timed work through the public API.
#pragma once

#include <chrono>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "library.h"

namespace cli {

// The sizes of one measurement. A prompt of 0 skips prefill, and no steps to generate skip decode.
struct Workload {
    uint32_t prompt;
    uint32_t generate;
    uint32_t depth;
    uint32_t chats;
};

// The launches of one pass that share a name and a kernel.
struct StageGroup {
    std::string name;
    std::string kernel;
    uint32_t count = 0;
    uint64_t bytes = 0;  // the bytes and the time are totals over these launches
    double seconds = 0;
};

// What one chat generated in one run. Under a schema that can take several replies.
struct DecodeSpan {
    std::chrono::steady_clock::time_point start;
    std::chrono::steady_clock::time_point end;
    uint32_t timed_tokens = 0;
    uint32_t timed_rounds = 0;
    uint32_t generated_tokens = 0;
    uint32_t drafted_tokens = 0;
    uint32_t accepted_tokens = 0;
    uint32_t replies = 1;
    std::string text = {};
};

struct DecodeRun {
    std::vector<std::vector<int32_t>> prompts;  // by chat, as are the spans
    std::vector<DecodeSpan> spans;

    // Tokens a second, of all the chats.
    double rate() const;
    // The mean time of a plain step or a speculative round.
    double round_seconds() const;

private:
    double seconds() const;
};

double median(std::vector<double> values);

// Each measurement makes one untimed run first, and every run has new random tokens, except that
// decode starts from `prompt` if that is not empty.
class Benchmark {
public:
    Benchmark(const Model& model, const BenchOptions& options, const Workload& work,
              std::optional<std::string> schema, std::vector<int32_t> prompt);

    static uint64_t context_needed(const BenchOptions& options, const Workload& work);

    // Tokens a second, one figure a run.
    std::vector<double> prefill_rates();
    std::vector<DecodeRun> decode_runs();
    // Repeats each chat's work with no other running, and throws if its text differs.
    void verify_alone(const std::vector<DecodeRun>& runs);
    // Medians over the chats' decode steps, or over prompt passes if there is no decode.
    std::vector<StageGroup> stages();

private:
    std::vector<int32_t> random_tokens(size_t count);
    void append(const Context& context, const std::vector<int32_t>& tokens);
    void reset_to_depth(const Context& context);
    void reach_depth(const Chat& chat, const std::vector<int32_t>& prompt) const;
    DecodeSpan decode(const Chat& chat, std::vector<int32_t> prompt) const;
    DecodeRun decode_together(const std::vector<Chat>& chats);
    std::vector<std::vector<StageGroup>> profile_prompts();
    std::vector<std::vector<StageGroup>> profile_steps();

    const Model& model_;
    const BenchOptions& options_;
    Workload work_;
    uint32_t vocabulary_size_;
    sparkinfer_sampling sampling_;
    std::optional<std::string> schema_;
    std::vector<int32_t> prompt_;
    std::mt19937 random_{1};
};

}  // namespace cli

// Timed work through the public API.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "library.h"

namespace cli {

// The launches of one pass that share a name and a kernel.
struct StageGroup {
    std::string name;
    std::string kernel;
    uint32_t count = 0;
    uint64_t bytes = 0;  // of them all, as is the time
    double seconds = 0;
};

double median(std::vector<double> values);

// Each measurement makes one untimed run first, and every run has new random tokens.
class Benchmark {
public:
    Benchmark(const Model& model, const BenchOptions& options);

    static uint64_t context_needed(const BenchOptions& options);

    // Tokens a second, one figure a run.
    std::vector<double> prefill_rates();
    std::vector<double> decode_rates();
    // Medians over decode steps, or over prompt passes if there is no decode.
    std::vector<StageGroup> stages();

private:
    std::vector<int32_t> random_tokens(size_t count);
    void append(const Context& context, const std::vector<int32_t>& tokens);
    void reset_to_depth(const Context& context);
    double decode_rate(const std::vector<Chat>& chats);
    std::vector<StageGroup> profile(const Context& context, size_t rows);

    const Model& model_;
    const BenchOptions& options_;
    uint32_t vocabulary_size_;
    std::mt19937 random_{1};
};

}  // namespace cli

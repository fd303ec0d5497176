// Runs a network on one backend. A row's inputs depend on its sequence and position alone, so any
// two ways of cutting the same rows into passes can be compared.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "conformance/conformance.h"
#include "conformance/network.h"
#include "exec/executor.h"

namespace sparkinfer::conformance {

constexpr uint32_t kAllRows = UINT32_MAX;

// One sequence's rows in a pass. Rows that will not last, because they are not kept or are decoys
// for the case to undo, get other inputs and go unrecorded: any trace of them shows as a mismatch.
struct Chunk {
    uint32_t rows;
    uint32_t keep = kAllRows;
    uint32_t sequence = 0;
    bool decoy = false;
};

struct Place {
    uint32_t sequence, position;
    auto operator<=>(const Place&) const = default;
};

// The rows of each output, by name.
using Trace = std::map<std::string, std::map<Place, std::vector<float>>>;

struct Samples {
    std::vector<int32_t> tokens;
    std::vector<float> logits;
    std::vector<si_logprobs> logprobs;
};

using Mask = std::vector<uint32_t>;

struct PassOptions {
    std::map<uint32_t, Mask> masks = {};     // of the steered outputs; an empty one allows all
    std::optional<uint32_t> top_count = {};  // asks for log-probabilities
    // Runs the pass in parts. False drops it, for a pass without outputs that keeps no rows.
    std::function<bool()> between_parts = {};
};

class Runner {
public:
    Runner(const Target& target, const Network& network);

    // Writes the inputs, poisons the outputs, runs, records and commits.
    Samples pass(uint32_t plan, const std::vector<Chunk>& chunks,
                 const std::vector<exec::Output>& outputs = {}, const PassOptions& options = {});
    // One narrow pass of sequence 0 per width.
    void narrow(const std::vector<uint32_t>& widths);
    // As few wide passes as the plan allows.
    void wide(uint32_t rows, uint32_t sequence = 0);

    void set_bias(uint32_t sequence, std::vector<float> bias);
    void rewind(uint32_t sequence, uint32_t length) { slot(sequence).handle->rewind(length); }
    std::vector<std::byte> export_state(uint32_t sequence, exec::StateParts parts);
    void import_state(uint32_t sequence, exec::StateParts parts, uint32_t length,
                      const std::vector<std::byte>& state);

    [[nodiscard]] std::set<std::string> kernels(uint32_t plan, uint32_t rows) const;
    [[nodiscard]] int32_t token_at(Place place, bool decoy = false) const;
    [[nodiscard]] uint32_t length(uint32_t sequence) { return slot(sequence).handle->length(); }
    [[nodiscard]] std::span<const float> bias(uint32_t sequence) { return slot(sequence).bias; }
    [[nodiscard]] uint32_t wide_rows() const { return plans_[kWidePlan].max_rows; }
    [[nodiscard]] const Trace& trace() const { return trace_; }

    // For cases that queue passes themselves.
    [[nodiscard]] exec::Executor& model() const { return *model_; }
    exec::Sequence* sequence(uint32_t index) { return slot(index).handle.get(); }

private:
    struct Slot {
        std::unique_ptr<exec::Sequence> handle;
        std::vector<float> bias = {};
    };
    struct RowSource {
        Place place;
        bool decoy;
    };

    Slot& slot(uint32_t sequence);
    void run(exec::Pass request, const PassOptions& options);
    void write_ports(uint32_t plan, const std::vector<RowSource>& rows);
    void record_ports(uint32_t plan, const std::vector<RowSource>& rows);

    const Network& network_;
    std::vector<si_weight> weights_;
    std::array<Plan, 2> fused_;
    std::array<si_plan, 2> plans_{};
    std::vector<std::vector<std::byte>> loaded_;
    std::unique_ptr<exec::Executor> model_;
    std::map<uint32_t, Slot> sequences_;
    Trace trace_;
};

// Keeps a device open: a GPU takes longer to open than a case takes to run.
struct IdleModel {
    explicit IdleModel(const Target& target);

    Network network;
    Runner runner;
};

}  // namespace sparkinfer::conformance

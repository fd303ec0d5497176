// A model on a device, with its scheduler. Every member function is thread-safe.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/drafting/draft_factory.h"
#include "runtime/placement/assembly.h"
#include "runtime/scheduler.h"

namespace sparkinfer {

// An owning copy of si_stage.
struct Stage {
    std::string name, kernel, reason;
    uint64_t bytes = 0;
    double seconds = 0;
};

class Engine;

// Keeps the engine alive for as long as one of its sequences.
struct CloseSequence {
    std::shared_ptr<Engine> engine;
    void operator()(Sequence* sequence) const noexcept;
};
using OpenSequence = std::unique_ptr<Sequence, CloseSequence>;

class Engine : public std::enable_shared_from_this<Engine> {
public:
    // Tests put a model of their own in front of the real one, to watch or spoil its calls.
    using Wrap = std::function<std::unique_ptr<exec::Model>(std::unique_ptr<exec::Model>,
                                                            const si_model_desc&)>;

    // Loads the weights, on the calling thread. With `mpi`, this is rank 0 of its processes.
    Engine(ModelDescription model, std::vector<Device> devices, const Settings& settings,
           DraftWeights drafter = {}, std::shared_ptr<split::Mpi> mpi = nullptr,
           const Wrap& wrap = {});
    Engine(ModelDescription model, const Device& device, const Settings& settings,
           DraftWeights drafter = {})
        : Engine(std::move(model), with_other_devices(device, settings), settings,
                 std::move(drafter)) {}

    [[nodiscard]] const ModelDescription& model() const { return model_; }
    [[nodiscard]] const Device& device() const { return placement_.target().device; }
    [[nodiscard]] const Placement& placement() const { return placement_; }
    [[nodiscard]] const exec::Model& device_model() const { return *models_.target; }
    [[nodiscard]] const DraftFactory& drafting() const { return drafting_; }
    [[nodiscard]] uint32_t context_length() const { return placement_.desc().capacity; }
    [[nodiscard]] uint32_t max_rows() const { return device_model().max_rows(); }
    // What the model and one chat may hold on the host, besides the devices' memory.
    [[nodiscard]] uint64_t host_bytes() const { return placement_.host_bytes(1); }
    [[nodiscard]] size_t most_checkpoints() const { return home_.most_checkpoints; }  // of one chat
    [[nodiscard]] const Fingerprint& fingerprint() const { return feed_.fingerprint(); }
    [[nodiscard]] std::optional<si_type> quantised_on_load() const { return quantised_on_load_; }
    // By bit number.
    [[nodiscard]] std::span<const PathReport> paths() const { return paths_; }
    [[nodiscard]] Scheduler& scheduler() { return scheduler_; }

    // It takes memory only as it grows.
    OpenSequence open_sequence();
    // The size of the pages and recurrent state that sequences and shared prefixes hold now.
    uint64_t state_bytes();
    // The sequences must have no job. Other jobs wait only while the state moves.
    void share_state(Sequence& sequence, Sequence& source);
    WarmState export_state(Sequence& sequence);
    void import_state(Sequence& sequence, WarmState state);

    std::vector<Stage> list_stages(uint32_t rows);
    // Deals the tokens to the sequences in equal runs, and appends them all in one pass.
    std::vector<Stage> profile(std::span<Sequence* const> sequences,
                               std::span<const int32_t> tokens);

private:
    friend CloseSequence;

    void load_weights(const Settings& settings);
    [[nodiscard]] PathReport report_path(uint64_t path, uint64_t paths_on) const;
    std::unique_ptr<Sequence> make_sequence();
    void offer_memory();

    ModelDescription model_;
    DraftWeights draft_weights_;
    Placement placement_;
    WeightFeed feed_;
    Assembly models_;
    Reclaimer reclaimer_;
    SequenceHome home_;
    DraftFactory drafting_;
    PrefixCache prefixes_;
    std::array<PathReport, kPathNames.size()> paths_;
    std::optional<si_type> quantised_on_load_;
    Scheduler scheduler_;
};

// Fails with the index and value of the first token that is out of range.
void require_tokens_below(std::span<const int32_t> tokens, uint32_t vocabulary_size);

}  // namespace sparkinfer

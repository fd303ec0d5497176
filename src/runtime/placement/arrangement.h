// From a layout, which says where layers go, to the plans and sizes of each part of the model.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/lower.h"
#include "plan/passes.h"
#include "runtime/devices.h"
#include "runtime/drafting/draft_source.h"
#include "runtime/placement/rank_model.h"
#include "split/relay.h"

namespace sparkinfer {

struct Layout {
    uint32_t tokens = 0;  // that each planned sequence is sure to have memory for
    uint32_t widest = 0;  // rows of a pass
    // How many layers each device has. The CPU has any that are left, and every rank has them all.
    std::vector<uint32_t> layer_counts = {};
    std::vector<bool> hosted = {};  // as in Division
    bool has_large_batch = true;    // narrow passes are as large as the devices allow
    bool streams = false;           // long passes take the hosted weights to the device instead

    // The CPU's come after the last device's.
    [[nodiscard]] LayerRange layers_of(size_t device) const;
    [[nodiscard]] uint32_t hosted_count(LayerRange range) const;
    [[nodiscard]] bool offloads() const;
};

// What a backend is told of one model. `desc` points into the rest, so this moves but is not
// copied.
struct PlannedModel {
    PlannedModel() = default;
    PlannedModel(PlannedModel&&) = default;
    PlannedModel& operator=(PlannedModel&&) = default;
    ~PlannedModel() = default;

    Device device;
    std::string holds;  // "layers 0 to 19"
    std::vector<Plan> plans;
    std::vector<si_plan> views;
    std::vector<si_weight> weights;
    std::vector<split::Share> shares;
    std::vector<int32_t> lenders;
    si_model_desc desc{};
    exec::Stash stash;
    exec::Guarantee guarantee;
    exec::Footprint memory;
    uint64_t mapped_bytes = 0;  // of its weights, which the system can drop and read again

    // With a budget that sets no limit.
    [[nodiscard]] exec::Setup setup() const { return {device.table, desc, stash, guarantee}; }
    [[nodiscard]] uint64_t bytes(uint64_t sequences) const {
        return memory.weight_bytes + memory.scratch_bytes + sequences * memory.sequence_bytes;
    }
};

struct Arrangement {
    Layout layout;
    // One for each device or rank, then any of the CPU's layers, then any of the hosted weights.
    std::vector<PlannedModel> parts;
    size_t devices = 0, holders = 0;  // the parts with state are holders
    bool has_ranks = false;
    std::map<uint32_t, split::Link> links;
    PlannedModel drafter;  // beside the first part, or every rank; empty if it has no weights
    PathVerdicts verdicts;
    uint64_t barred_paths = 0;    // that are on, but cannot serve this layout
    uint64_t overhead_bytes = 0;  // on the host: the library itself and the tokenizer
    uint64_t streamed_bytes = 0;  // kept on the host for a GPU, where the CPU has another layout
    uint64_t passing_bytes = 0;   // that loading needs for a while, beyond the weights' places

    [[nodiscard]] bool has_drafter(size_t part) const { return part == 0 || has_ranks; }
    [[nodiscard]] uint64_t bytes_on(size_t part, uint64_t sequences) const {
        return parts[part].device.driver_bytes + parts[part].bytes(sequences) +
               (has_drafter(part) ? drafter.bytes(sequences) : 0);
    }
    [[nodiscard]] uint64_t mapped_on(size_t part) const {
        return parts[part].mapped_bytes + (has_drafter(part) ? drafter.mapped_bytes : 0);
    }
    // Beside the devices' own memory, and without checkpoints.
    [[nodiscard]] uint64_t host_bytes(uint64_t sequences) const;
};

// The rows of a pass up to which the CPU computes hosted weights, even where they can be streamed.
uint32_t short_pass_rows();

class Arranger {
public:
    // All must outlive this, and this its results.
    Arranger(const ModelDescription& model, const DraftWeights& drafter,
             std::vector<Device> devices, const Settings& settings);
    Arranger(const Arranger&) = delete;
    Arranger& operator=(const Arranger&) = delete;

    [[nodiscard]] const ModelDescription& model() const { return model_; }
    [[nodiscard]] const ModelDescription* draft_model() const { return model_of(drafter_); }
    [[nodiscard]] const std::vector<Device>& devices() const { return devices_; }
    [[nodiscard]] bool has_ranks() const { return !ranks_.empty(); }

    // Only the devices' parts.
    [[nodiscard]] Arrangement arrange_devices(const Layout& layout) const;
    void add_host_parts(Arrangement& arrangement) const;

private:
    [[nodiscard]] PlannedModel open_part(const Device& device,
                                         const Arrangement& arrangement) const;
    void add_layers(Arrangement& arrangement, const Device& device) const;
    [[nodiscard]] uint32_t batch_rows(const Layout& layout) const;
    void add_hosted(Arrangement& arrangement, const Device& cpu) const;
    void add_drafter(Arrangement& arrangement) const;
    void count_host_weights(Arrangement& arrangement) const;

    const ModelDescription& model_;
    const DraftWeights& drafter_;
    std::vector<Device> devices_;
    si_model_desc base_;  // without the device, the weights and the plans
    std::string cache_directory_;
    FileAccess file_access_;
    uint32_t chats_;
    bool ranks_are_processes_, has_drafts_;
    std::vector<RankModel> ranks_;
};

}  // namespace sparkinfer

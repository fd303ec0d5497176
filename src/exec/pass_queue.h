// The one state machine of passes. model.h says what each call means to its caller.
//
// A pass is first *staged*: its rows are checked, and their sequences get the memory for them. A
// wide pass may then be *in parts* for a while, an op at a time. Once its trunk and head are
// launched it is *queued*, unless it is steered: then it stops at its logits and is *awaiting
// masks* first. A queued pass writes its results to one of two slots of host memory, from which
// `wait` collects them.
//
// Wide kernels know of one sequence. If a wide pass has several, its products still take all the
// rows at once, and each op that reads a sequence is launched for one run after the other.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "exec/model.h"
#include "exec/segments.h"

namespace sparkinfer::exec {

class PagedSequence;

class PassQueue {
public:
    // A companion shares its target's registers.
    PassQueue(const DeviceQueue& queue, const si_model_desc& desc, Peer peer,
              const PassQueue* target);

    [[nodiscard]] uint32_t vocabulary_size() const { return vocabulary_size_; }
    [[nodiscard]] const si_plan& plan(uint32_t index) const;

    void run(const Pass& pass);
    bool advance(bool drain);
    void steer(std::span<const uint32_t* const> masks);
    void wait();
    void resample(uint32_t output, const uint32_t* mask);
    void profile(const Pass& pass, si_stage_callback callback, void* user);

    // For sequences.
    // Drops the pass in parts if the sequence has rows in it, and no longer offers to resample its
    // rows.
    void forget(const PagedSequence& sequence) noexcept;
    void replay(const si_run& run) const;

private:
    // Where the results of a pass go for its caller.
    struct Results {
        int32_t* tokens;
        int32_t* row_tokens;
        si_logprobs* logprobs;
        size_t rows, outputs;
    };

    struct Work {
        uint32_t plan;
        PassOptions options;
        Results results;
        float* logits;
        std::vector<PagedSequence*> sequences = {};
        std::vector<si_run> runs = {};
        std::vector<si_draw> draws = {};
        std::vector<bool> steered = {};    // by draw
        std::vector<int32_t> tokens = {};  // of the rows
        si_frame frame = {};               // the latest that has all the rows
        uint32_t next_op = 0;
    };

    struct Queued {
        Results results;
        uint32_t slot;
        uint64_t ticket;
    };

    // Offsets in a slot.
    struct SlotLayout {
        uint64_t tokens, row_tokens, logprobs, masks, mask_bytes, bytes;
    };

    static SlotLayout lay_out_slot(const si_model_desc& desc);
    [[nodiscard]] si_address slot_address(uint64_t offset) const;
    [[nodiscard]] std::byte* slot_memory(uint32_t slot, uint64_t offset) const;
    void require_free_slot() const;
    void set_mask(uint32_t output, const uint32_t* mask) const;

    Work stage(const Pass& pass);
    // Tells the device of the pass, with the draws from `first` on that its head takes at once.
    void describe(Work& work, size_t first, size_t count, int32_t only_draw = SI_NONE) const;
    // For a wide pass of several sequences: tells the device of one run alone.
    void describe_run(const Work& work, si_run run) const;
    void launch(const Work& work, uint32_t begin, uint32_t end, Timing timing = {}) const;
    void launch_rest(Work work, Timing timing = {});
    void keep_close_to_device();
    void enqueue(const Results& results);

    const DeviceQueue& queue_;
    const si_model_desc& desc_;
    uint32_t vocabulary_size_;
    Segments segments_;
    SlotLayout layout_;
    Allocation registers_;
    std::array<Allocation, 2> slots_;
    uint32_t next_slot_ = 0;

    std::optional<Work> in_parts_, awaiting_masks_;
    std::deque<Queued> queued_;
    std::optional<Work> last_;  // a narrow pass whose logits are still in place
    uint32_t parts_since_ticket_ = 0;
    std::optional<uint64_t> parts_ticket_;
};

}  // namespace sparkinfer::exec

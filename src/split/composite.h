// Makes a group of parts look like one model, so that the scheduler needs no other case.
#pragma once

#include "exec/state_image.h"
#include "split/member.h"

namespace sparkinfer::split {

// By holder.
using States = std::span<const std::span<std::byte>>;

class Group {
public:
    virtual ~Group() = default;

    // It has the embedding, the head and any companion, and so gives every result.
    [[nodiscard]] virtual Member& leader() = 0;
    // The sum of exec::Model::state_bytes over all the parts.
    [[nodiscard]] virtual uint64_t state_bytes() const = 0;
    // Returns the leader's result.
    virtual uint32_t submit(const Command& command, const Local& local, States states) = 0;
    virtual void list_stages(uint32_t plan, uint32_t rows, const Local& local) const = 0;
    // The notice of the first part that has one.
    [[nodiscard]] virtual const char* kernel_notice() const = 0;

    uint32_t sequences_made = 0;
};

// What one of a group's models keeps for a sequence, and the share of each part that holds some.
struct DividedState {
    StateShape whole;
    std::vector<exec::StateShare> shares;
};

// `number` is kTarget or kCompanion. Weights go by their index in the whole model.
std::unique_ptr<exec::Model> make_composite(std::shared_ptr<Group> group, uint32_t number,
                                            const si_model_desc& desc, DividedState state,
                                            bool is_asynchronous);

}  // namespace sparkinfer::split

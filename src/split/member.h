// One part of a model on its backend, which carries out commands.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "split/command.h"
#include "split/share.h"

namespace sparkinfer::split {

// What it points to outlives the member. The plans are a narrow one, a wide one, and a short wide
// one that takes the passes that it can hold; the last two are optional.
struct Part {
    const si_backend* table;
    si_model_desc desc;
    std::span<const Share> shares;  // by weight
    const si_model_desc* companion = nullptr;
};

class Member {
public:
    // `peer` serves the plans' exchange ops.
    Member(const Part& part, const si_peer& peer);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;

    [[nodiscard]] const si_backend& table() const { return *part_.table; }
    [[nodiscard]] const si_model_desc& desc() const { return part_.desc; }
    [[nodiscard]] si_model* model(uint32_t number = kTarget) const {
        return models_.at(number).get();
    }
    [[nodiscard]] const char* kernel_notice() const { return table().kernel_notice(model()); }
    // The plan that takes a pass which names `plan`.
    [[nodiscard]] uint32_t plan_for(uint32_t plan, size_t rows) const;

    // Gives `finished` for kAdvance, and otherwise 0.
    uint32_t execute(const Command& command, const Local& local);
    // As kRun, but on the very plan that it names.
    void run_exactly(uint32_t plan, const Command& command, const Local& local);

private:
    using Model = std::unique_ptr<si_model, void (*)(si_model*)>;
    using Sequence = std::unique_ptr<si_sequence, void (*)(si_sequence*)>;

    [[nodiscard]] Model create(const si_model_desc& desc) const;
    [[nodiscard]] si_place find(const Place& place) const;
    void load(const Head& head, const Local& local) const;
    void steer(const Command& command) const;

    Part part_;
    si_peer peer_;
    std::vector<std::vector<si_op>> ops_;
    std::vector<si_plan> plans_;
    std::array<Model, 2> models_;
    std::map<uint32_t, Sequence> sequences_;
    uint32_t latest_wide_plan_ = 1;
};

}  // namespace sparkinfer::split

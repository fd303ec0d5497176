// One part of a model on its backend, which carries out commands.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "exec/executor.h"
#include "split/command.h"
#include "split/share.h"

namespace sparkinfer::split {

// What it points to outlives the member. The plans are a narrow one, a wide one, and a short wide
// one that takes the passes that it can hold; the last two are optional.
struct Part {
    exec::Setup setup;
    std::span<const Share> shares;  // by weight
    std::optional<exec::Setup> companion = {};
};

class Member {
public:
    // `peer` serves the plans' exchanges. The member works on the queue of `host`, if given.
    Member(const Part& part, exec::Peer peer, const Member* host = nullptr);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;

    [[nodiscard]] const si_model_desc& desc() const { return part_.setup.desc; }
    [[nodiscard]] exec::Executor& model(uint32_t number = kTarget) const {
        return *models_.at(number);
    }
    // The plan that takes a pass which names `plan`.
    [[nodiscard]] uint32_t plan_for(uint32_t plan, size_t rows) const;

    // Gives `finished` for kAdvance, and otherwise 0.
    uint32_t execute(const Command& command, const Local& local);
    // As kRun, but on the very plan that it names.
    void run_exactly(uint32_t plan, const Command& command, const Local& local);

private:
    [[nodiscard]] exec::Place find(const Place& place) const;
    void load(const Head& head, const Local& local) const;
    void steer(const Command& command) const;

    Part part_;
    std::array<std::unique_ptr<exec::Executor>, 2> models_;
    std::map<uint32_t, std::unique_ptr<exec::Sequence>> sequences_;
    uint32_t latest_wide_plan_ = 1;
};

}  // namespace sparkinfer::split

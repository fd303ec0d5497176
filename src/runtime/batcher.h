// Gathers the running jobs' rows into passes, and keeps an asynchronous device one pass ahead.
#pragma once

#include <array>
#include <list>
#include <vector>

#include "runtime/running_job.h"

namespace sparkinfer {

// Used by the scheduler's thread alone.
class Batcher {
public:
    using Jobs = std::list<RunningJob>;

    explicit Batcher(const DeviceModel& model);

    void admit(Jobs& arrivals) noexcept { jobs_.splice(jobs_.end(), arrivals); }
    // Queues a pass and collects one. False if there was nothing to do.
    bool step() noexcept;
    // Collects the pass that the device is working on, if any. False if there was none.
    bool collect() noexcept;

private:
    struct Share {
        Jobs::iterator job;
        Slice slice;
    };
    struct Pass {
        std::vector<Share> shares;
        std::vector<si_row> rows;
        std::vector<si_output> outputs;
        std::vector<int32_t> sampled;
        std::vector<float> shared_logits;
        float* logits = nullptr;
    };

    void fill(Pass& pass) noexcept;
    float* place_logits(Pass& pass) const;
    bool launch(Pass& pass) noexcept;

    const DeviceModel& model_;
    Jobs jobs_;  // the longest unserved first
    std::array<Pass, 2> passes_;
    Pass* in_flight_ = nullptr;  // queued and settled, but not collected
};

}  // namespace sparkinfer

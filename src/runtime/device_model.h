// A backend's model.
#pragma once

#include "common/call.h"

namespace sparkinfer {

inline void require_finite(int32_t sampled) {
    if (sampled == SI_TOKEN_INVALID) {
        fail(SI_NUMERIC,
             "the model gave logits that are not finite: its weights are damaged, or its attention "
             "has values beyond 65,504, which the cache cannot hold");
    }
}

// Plans are numbered in this order. A small context or a tight budget leaves no wide plan.
constexpr uint32_t kNarrowPlan = 0;
constexpr uint32_t kWidePlan = 1;

inline uint32_t plan_for(size_t rows) {
    return rows <= SI_NARROW_ROWS ? kNarrowPlan : kWidePlan;
}

class DeviceModel {
public:
    // The table and what `desc` points to must outlive this. It owns `made`, or else makes the
    // model.
    DeviceModel(const si_backend& table, const si_model_desc& desc, si_model* made = nullptr);
    ~DeviceModel() { table_.destroy_model(handle_); }
    DeviceModel(const DeviceModel&) = delete;
    DeviceModel& operator=(const DeviceModel&) = delete;

    [[nodiscard]] const si_backend& table() const { return table_; }
    [[nodiscard]] si_model* handle() const { return handle_; }
    [[nodiscard]] uint32_t max_rows() const { return max_rows_; }  // of one pass
    [[nodiscard]] uint32_t capacity() const { return capacity_; }  // of one sequence
    [[nodiscard]] uint32_t vocabulary_size() const { return vocabulary_size_; }
    [[nodiscard]] bool is_recurrent() const { return is_recurrent_; }
    // Empty, or why slower kernels serve in place of those asked for.
    [[nodiscard]] std::string kernel_notice() const {
        const char* notice = table_.kernel_notice(handle_);
        return notice != nullptr ? notice : "";
    }
    // Any thread may ask. The recurrent part has one size at every length.
    [[nodiscard]] uint64_t state_bytes(uint32_t parts, size_t length) const {
        return table_.state_bytes(handle_, parts, static_cast<uint32_t>(length));
    }

private:
    const si_backend& table_;
    si_model* handle_ = nullptr;
    uint32_t max_rows_, capacity_;
    uint32_t vocabulary_size_ = 0;
    bool is_recurrent_ = false;
};

}  // namespace sparkinfer

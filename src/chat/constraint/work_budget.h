// Stops a schema whose combinations or patterns multiply.
#pragma once

#include <string>

#include "platform/error.h"

namespace sparkinfer::constraint {

// Whatever is kept costs this much, so that the budget bounds memory too.
constexpr size_t kStepsPerRecord = 16;

class WorkBudget {
public:
    // `what` names the schema in the error.
    explicit WorkBudget(std::string what) : what_(std::move(what)) {}

    void spend(size_t steps) {
        spent_ += steps;
        if (spent_ <= kMaxSteps) return;
        fail(SI_UNSUPPORTED, what_, " is too complex: working out its combinations takes ",
             "more than ", kMaxSteps, " steps");
    }

    // For one reading of a text.
    void spend_on(std::string_view text) { spend(1 + text.size() / 64); }

private:
    static constexpr size_t kMaxSteps = 4'000'000;

    std::string what_;
    size_t spent_ = 0;
};

}  // namespace sparkinfer::constraint

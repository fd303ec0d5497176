// Chooses one row's experts and their weights, as si_route says.
#pragma once

#include "cpu/steps/step.h"

namespace sparkinfer::cpu {

class Router {
public:
    // Reserves its scratch in `step`.
    Router(const Site& site, const si_route& op, Step& step);

    void route(const Pass& pass, uint32_t row, uint32_t worker, std::span<Route> routes) const;

private:
    // These two leave each route with its score, and return what to divide it by.
    float score_by_softmax(const Pass& pass, std::span<const float> logits, std::span<Route> routes,
                           float* scratch) const;
    float score_by_sigmoid(const Pass& pass, std::span<const float> logits, std::span<Route> routes,
                           float* scratch) const;

    const si_route& op_;
    uint32_t experts_;
    Region<float> scratch_;
};

}  // namespace sparkinfer::cpu

// The suite must fail a backend that is wrong. These are the CPU's table with one call spoiled.
#include <doctest/doctest.h>

#include <vector>

#include "conformance/conformance.h"
#include "cpu_backend.h"

using namespace sparkinfer;

namespace {

conformance::Totals run(const si_backend& backend, const char* filter) {
    return conformance::run({&backend, 0, SI_KERNELS_BEST, 1},
                            conformance::names_containing(filter), nullptr);
}

void expect_caught(const si_backend& backend, const char* filter) {
    INFO(std::string(filter));
    CHECK(run(cpu_backend(), filter).failed == 0);
    CHECK(run(backend, filter).failed > 0);
}

template <auto Spoil>
si_backend with_spoiled_frames() {
    si_backend backend = cpu_backend();
    backend.describe = [](si_model* model, const si_frame* frame, si_error* error) {
        std::vector draws(frame->draws, frame->draws + frame->draw_count);
        si_frame spoiled = *frame;
        spoiled.draws = draws.data();
        for (si_draw& draw : draws) Spoil(spoiled, draw);
        return cpu_backend().describe(model, &spoiled, error);
    };
    return backend;
}

template <auto Spoil>
si_backend with_spoiled_samplers() {
    return with_spoiled_frames<[](si_frame&, si_draw& draw) { Spoil(draw.sampler); }>();
}

}  // namespace

TEST_CASE("the suite catches outputs that are unwritten or slightly wrong") {
    si_backend backend = cpu_backend();
    backend.download = [](si_model*, void*, si_address, uint64_t, si_error*) { return SI_OK; };
    expect_caught(backend, "matmul/Q4_K/narrow");
    expect_caught(backend, "matmul/Q4_K/widths");
    backend.download = [](si_model* model, void* to, si_address from, uint64_t bytes,
                          si_error* error) {
        static uint32_t calls = 0;
        const si_status status = cpu_backend().download(model, to, from, bytes, error);
        if (++calls % 3 != 0) *static_cast<float*>(to) += 1e-3F;
        return status;
    };
    for (const char* filter :
         {"matmul/Q4_K/narrow", "attention/widths", "delta_rule/ratio3/narrow"}) {
        expect_caught(backend, filter);
    }
}

TEST_CASE("the suite catches state that is not copied, or not replayed") {
    si_backend backend = cpu_backend();
    backend.copy = [](si_model* model, si_address to, si_address, uint64_t bytes, si_error* error) {
        return cpu_backend().copy(model, to, 0, bytes, error);
    };
    for (const char* filter : {"state/checkpoint", "state/shared", "state/window/import/f16"})
        expect_caught(backend, filter);
    backend = cpu_backend();
    backend.replay = [](si_model*, uint32_t, const si_run*, si_error*) { return SI_OK; };
    expect_caught(backend, "state/every_prefix");
}

TEST_CASE("the suite catches a sampler that ignores a setting") {
    const auto no_top_k = with_spoiled_samplers<[](si_sampler& sampler) { sampler.top_k = 0; }>();
    expect_caught(no_top_k, "500/top_k_40");
    expect_caught(no_top_k, "70001/top_k_1500");
    expect_caught(no_top_k, "500/top_k_and_top_p");
    const auto no_top_p = with_spoiled_samplers<[](si_sampler& sampler) { sampler.top_p = 1; }>();
    expect_caught(no_top_p, "500/top_k_and_top_p");
    expect_caught(no_top_p, "70001/top_p");
    expect_caught(with_spoiled_samplers<[](si_sampler& sampler) { sampler.min_p = 0; }>(),
                  "500/min_p");
    expect_caught(with_spoiled_samplers<[](si_sampler& sampler) { sampler.seed = 0; }>(),
                  "500/temperature");
    expect_caught(with_spoiled_samplers<[](si_sampler& sampler) { ++sampler.penalty_window; }>(),
                  "window_edge");
    expect_caught(with_spoiled_samplers<[](si_sampler& sampler) { --sampler.penalty_window; }>(),
                  "window_edge");
    expect_caught(with_spoiled_samplers<[](si_sampler& sampler) { ++sampler.reply_start; }>(),
                  "reply_edge");
    expect_caught(with_spoiled_samplers<[](si_sampler& sampler) { --sampler.reply_start; }>(),
                  "reply_edge");
    expect_caught(
        with_spoiled_samplers<[](si_sampler& sampler) { sampler.frequency_penalty = 0; }>(),
        "500/greedy_presence");
}

TEST_CASE("the suite catches a bias or masks that are ignored, and tokens left unranked") {
    expect_caught(with_spoiled_frames<[](si_frame&, si_draw& draw) { draw.bias = 0; }>(),
                  "steer/500/bias");
    expect_caught(with_spoiled_frames<[](si_frame&, si_draw& draw) { draw.mask = 0; }>(),
                  "steer/500/masks");
    expect_caught(with_spoiled_frames<[](si_frame& frame, si_draw&) { frame.top_count /= 2; }>(),
                  "logprobs/500");
}

TEST_CASE("wide plans with F16 inputs run on the CPU, which is their reference") {
    si_backend backend = cpu_backend();
    backend.traits.wide_f16 = 1;
    for (const char* filter : {"/wide", "/fold"}) {
        const conformance::Totals totals = run(backend, filter);
        CHECK(totals.passed > 10);
        CHECK(totals.failed == 0);
    }
}

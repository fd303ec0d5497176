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
si_backend with_spoiled_samplers() {
    si_backend backend = cpu_backend();
    backend.run = [](si_model* model, const si_pass* pass, si_error* error) {
        std::vector outputs(pass->outputs, pass->outputs + pass->output_count);
        for (si_output& output : outputs) Spoil(output.sampler);
        si_pass spoiled = *pass;
        spoiled.outputs = outputs.data();
        return cpu_backend().run(model, &spoiled, error);
    };
    return backend;
}

}  // namespace

TEST_CASE("the suite catches outputs that are unwritten or slightly wrong") {
    si_backend backend = cpu_backend();
    backend.read_value = [](si_model*, uint32_t, uint32_t, uint32_t, float*, si_error*) {
        return SI_OK;
    };
    expect_caught(backend, "matmul/Q4_K/narrow");
    expect_caught(backend, "matmul/Q4_K/widths");
    backend.read_value = [](si_model* model, uint32_t plan, uint32_t value, uint32_t rows,
                            float* data, si_error* error) {
        const si_status status = cpu_backend().read_value(model, plan, value, rows, data, error);
        if (rows > 1) data[0] += 1e-3F;
        return status;
    };
    for (const char* filter :
         {"matmul/Q4_K/narrow", "attention/widths", "delta_rule/ratio3/narrow"}) {
        expect_caught(backend, filter);
    }
}

TEST_CASE("the suite catches an import that restores the length alone") {
    si_backend backend = cpu_backend();
    backend.import_state = [](si_sequence* sequence, uint32_t, uint32_t length, const void* data,
                              si_error* error) {
        return cpu_backend().import_state(sequence, 0, length, data, error);
    };
    expect_caught(backend, "state/checkpoint");
    expect_caught(backend, "sample/history");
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
    si_backend backend = cpu_backend();
    backend.set_bias = [](si_sequence*, const float*, si_error*) { return SI_OK; };
    expect_caught(backend, "steer/500/bias");
    backend = cpu_backend();
    backend.steer = [](si_model* model, const uint32_t* const*, si_error* error) {
        const uint32_t* const none[SI_NARROW_ROWS] = {};
        return cpu_backend().steer(model, none, error);
    };
    expect_caught(backend, "steer/500/masks");
    backend = cpu_backend();
    backend.run = [](si_model* model, const si_pass* pass, si_error* error) {
        si_pass spoiled = *pass;
        spoiled.options.top_count /= 2;
        return cpu_backend().run(model, &spoiled, error);
    };
    expect_caught(backend, "logprobs/500");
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

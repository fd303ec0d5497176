#include "conformance/suite.h"

#include <algorithm>

#include "cpu_backend.h"
#include "platform/error.h"

namespace sparkinfer::conformance {

void Suite::check(const std::string& name, const std::function<std::string()>& body) {
    if (!filter_(name)) return;
    Result result{name, false, {}};
    try {
        result.detail = body();
        result.passed = true;
    } catch (const Error& failure) {
        result.detail = failure.what();
    }
    ++(result.passed ? totals.passed : totals.failed);
    if (report_) report_(result);
}

Trace Suite::play(const Network& network, const Script& script) const {
    Runner runner(target, network);
    script(runner);
    return runner.trace();
}

Trace Suite::play_reference(const Network& network, const Script& script) {
    Runner runner({&cpu_backend(), 0, SI_KERNELS_PORTABLE, 1}, network);
    script(runner);
    return runner.trace();
}

std::string Suite::expect_reference(const Network& network, const Script& script,
                                    Tolerance tolerance) const {
    return expect_close(play(network, script), play_reference(network, script), tolerance);
}

Tolerance Suite::for_wide(Tolerance tolerance) const {
    if (traits.wide_f16 == 0) return tolerance;
    return {std::max(tolerance.typical, kF16Operands.typical),
            std::max(tolerance.worst, kF16Operands.worst)};
}

bool Suite::is_emulated() const {
    std::vector<si_device> devices(target.device + 1);
    uint32_t count = 0;
    call_backend(target.backend->list_devices, devices.data(), target.device + 1, &count);
    return std::string_view(devices.back().name) == "emulated GPU";
}

void Suite::check_both_plans(const std::string& name, const Recipe& recipe, Tolerance tolerance,
                             const std::vector<uint32_t>& wide_rows) {
    check(name + "/narrow", [&] {
        const Script script = [](Runner& runner) { runner.narrow({1, 3, 16}); };
        return expect_reference(Network(traits, recipe), script, tolerance);
    });
    check(name + "/wide", [&] {
        const Script script = [&](Runner& runner) {
            for (const uint32_t rows : wide_rows) runner.wide(rows);
        };
        return expect_reference(Network(traits, recipe), script, for_wide(tolerance));
    });
}

std::string Suite::expect_equal_widths(const Network& network) const {
    Runner runner(target, network);
    runner.narrow({SI_RUN_ROWS});
    const Trace whole = runner.trace();
    // Each split has two widths, and the last repeats the whole pass.
    for (uint32_t first = SI_RUN_ROWS / 2; first <= SI_RUN_ROWS; ++first) {
        runner.rewind(0, 0);
        runner.narrow({first});
        if (first < SI_RUN_ROWS) runner.narrow({SI_RUN_ROWS - first});
        expect_same_bits(runner.trace(), whole);
    }
    if (traits.batch_rows == SI_RUN_ROWS) return "equal bits at widths 1 to 16";

    std::vector<Chunk> batch = {{SI_RUN_ROWS}};
    for (uint32_t sequence = 1; sequence < traits.batch_rows / SI_RUN_ROWS; ++sequence) {
        batch.push_back({SI_RUN_ROWS, kAllRows, sequence});
        runner.pass(kNarrowPlan, {batch.back()});
    }
    const Trace apart = runner.trace();
    const auto expect_same_together = [&] {
        for (const Chunk& chunk : batch) runner.rewind(chunk.sequence, 0);
        runner.pass(kNarrowPlan, batch);
        expect_same_bits(runner.trace(), apart);
    };
    expect_same_together();
    batch.pop_back();
    batch.back().rows = 5;
    expect_same_together();
    return concat("equal bits at widths 1 to ", traits.batch_rows);
}

std::string Suite::expect_equal_deep_widths(const Network& network) const {
    constexpr uint32_t kDepth = 249;
    Runner runner(target, network);
    runner.wide(kDepth);
    runner.narrow({16});
    const Trace whole = runner.trace();
    runner.rewind(0, kDepth);
    runner.narrow({1, 5, 1, 1, 2});
    runner.pass(kNarrowPlan, {{4, 0, 1}, {6, kAllRows, 0}});
    return expect_same_bits(runner.trace(), whole);
}

void Suite::check_widths(const std::string& name, const Recipe& recipe) {
    check(name + "/widths", [&] { return expect_equal_widths(Network(traits, recipe)); });
}

void Suite::check_fold(const std::string& name,
                       const std::function<void(Sketch&, bool folded)>& recipe) {
    check(name + "/fold", [&] {
        const auto trace = [&](bool folded) {
            return play(Network(traits, [&](Sketch& plan) { recipe(plan, folded); }),
                        [](Runner& runner) {
                            runner.narrow({1, 11});
                            runner.wide(21);
                        });
        };
        return expect_same_bits(trace(true), trace(false));
    });
}

void Suite::check_fusions(const std::string& name, const Recipe& recipe) {
    check(name + "/fused", [&] {
        const Script script = [](Runner& runner) { runner.narrow({1, 3, 1}); };
        Network network(traits, recipe);
        const Trace fused = play(network, script);
        network.is_fused = false;
        return expect_same_bits(fused, play(network, script));
    });
}

Totals run(const Target& target, const Filter& filter,
           const std::function<void(const Result&)>& report,
           const std::function<void(const char*)>& notice) {
    Suite suite(target, filter, report);
    const IdleModel idle(target);
    if (const char* text = idle.runner.model().kernel_notice(); text != nullptr && notice) {
        notice(text);
    }
    check_rowwise(suite);
    check_matmul(suite);
    check_many_rows(suite);
    check_range(suite);
    check_experts(suite);
    check_attention(suite);
    check_delta_rule(suite);
    check_activation(suite);
    check_mix(suite);
    check_prepared_experts(suite);
    check_window(suite);
    check_latent_attention(suite);
    check_drafting(suite);
    check_exchange(suite);
    check_state(suite);
    check_sampling(suite);
    check_steering(suite);
    return suite.totals;
}

}  // namespace sparkinfer::conformance

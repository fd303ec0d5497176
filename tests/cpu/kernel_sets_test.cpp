// What the CPU's kernels promise beyond the conformance suite.
#include <doctest/doctest.h>

#include <limits>

#include "blocks/blocks.h"
#include "cpu/fixtures.h"
#include "platform/error.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;

namespace {

Trace play(const Target& target, const Network& network) {
    Runner runner(target, network);
    runner.wide(70);
    runner.narrow({1, 7});
    return runner.trace();
}

Recipe gate_and_up(si_type gate, si_type up, uint32_t rows, uint32_t columns) {
    return [=](Sketch& plan) {
        const int32_t x = plan.input("x", columns);
        plan.add_matmul({{plan.product("gate", gate, x, rows), plan.product("up", up, x, rows),
                          SI_NONE, plan.output("y", rows)}});
    };
}

}  // namespace

TEST_CASE("the thread count changes no bit") {
    const Network network(cpu_backend().traits, [](Sketch& plan) {
        add_attention(plan, {.heads = 6, .kv_heads = 2}, Ending::kFolded);
        add_delta_rule(plan, {2, 4}, Ending::kFolded);
        gate_and_up(SI_TYPE_Q4_K, SI_TYPE_BF16, 170, 256)(plan);
    });
    for (const si_kernels set : all_sets()) {
        const Trace alone = play(cpu_target(set, 1), network);
        for (const uint32_t threads : {2, 7}) {
            CHECK_NOTHROW(expect_same_bits(play(cpu_target(set, threads), network), alone));
        }
    }
}

TEST_CASE("widths that fill no vector") {
    const Network network(cpu_backend().traits, [](Sketch& plan) {
        gate_and_up(SI_TYPE_F32, SI_TYPE_BF16, 13, 51)(plan);
        plan.show("narrower than a vector", plan.input("few", 3), SI_TYPE_F16);
        add_attention(plan, {.head_size = 20, .norms = true, .gated = true});
        add_attention(plan, {.heads = 5, .head_size = 80}, Ending::kFloats, 1);
    });
    const Trace expected = play(cpu_target(SI_KERNELS_PORTABLE), network);
    for (const si_kernels set : vector_sets()) {
        CHECK_NOTHROW(expect_close(play(cpu_target(set), network), expected,
                                   {kF32Sums.typical, kF16Operands.worst}));
        const Stage stage = narrow_stages(Runner(cpu_target(set), network)).at(2);
        CHECK(stage.kernel == "portable F16");
        CHECK(stage.reason.ends_with("divides, not 20"));
    }
}

TEST_CASE("exact_shape_gateup changes the kernel and no bit") {
    si_type gate = SI_TYPE_MQ4V2;
    si_type up = SI_TYPE_MQ4V2;
    SUBCASE("rotated") {}
    SUBCASE("of two types") {
        gate = SI_TYPE_Q4_K;
        up = SI_TYPE_Q5_0;
    }
    Network network(cpu_backend().traits, gate_and_up(gate, up, 17408, 5120));
    for (const si_kernels set : vector_sets()) {
        const auto run = [&](uint64_t paths) {
            network.paths = paths;
            Runner runner(cpu_target(set), network);
            CHECK(narrow_stages(runner).back().kernel.ends_with(
                concat(type_name(up), paths != 0 ? "x5120" : "")));
            if (paths != 0) CHECK(runner.model().path_declined(paths) == nullptr);
            runner.narrow({1, 5});
            return runner.trace();
        };
        CHECK_NOTHROW(expect_same_bits(run(SI_PATH_EXACT_SHAPE_GATEUP), run(0)));
    }
}

TEST_CASE("paths that cannot serve a model say why") {
    Network network(cpu_backend().traits, gate_and_up(SI_TYPE_Q4_K, SI_TYPE_Q4_K, 64, 5120));
    network.paths = SI_PATH_EXACT_SHAPE_GATEUP;
    for (const si_kernels set : all_sets()) {
        const Runner runner(cpu_target(set), network);
        for (const uint64_t path :
             {SI_PATH_EXACT_SHAPE_GATEUP, SI_PATH_MOE_DEVICE_TILEMAP, SI_PATH_PREFILL_INT8,
              SI_PATH_PREFILL_FP8, SI_PATH_PREFILL_FP4}) {
            CHECK(runner.model().path_declined(path) != nullptr);
        }
    }
}

TEST_CASE("a value that is not finite survives quantisation and marks the token") {
    for (const float poison :
         {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
        const Network network(cpu_backend().traits, [&](Sketch& plan) {
            const int32_t x = plan.input("x", 96, [=](Random& random, std::span<float> row) {
                fill_activations(random, row);
                row[40] = poison;
            });
            const int32_t y = plan.value(SI_VALUE_F32, 32);
            plan.add_matmul({{plan.product("w", SI_TYPE_Q4_0, x, 32), kNoProduct, SI_NONE, y}});
            add_fixed_head(plan, y, 50, fill_activations);
        });
        for (const si_kernels set : all_sets()) {
            Runner runner(cpu_target(set), network);
            CHECK(runner.pass(kNarrowPlan, {{1}}, {{0, {}}}).tokens[0] == SI_TOKEN_INVALID);
        }
    }
}

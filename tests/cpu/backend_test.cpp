// The executor's bookkeeping, and its answers to calls that break the contract.
#include <doctest/doctest.h>

#include "cpu/fixtures.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;
using doctest::Contains;

namespace {

void hybrid(Sketch& plan) {
    const si_embed embed{plan.matrix("table", SI_TYPE_Q8_0, 64, 10), plan.output("embedded", 64)};
    plan.add(SI_OP_EMBED).embed = embed;
    add_attention(plan, {});
    add_delta_rule(plan, {});
}

}  // namespace

TEST_CASE("a bad call names its cause, and the next valid one works") {
    const si_backend& backend = cpu_backend();
    Network network(backend.traits, hybrid);
    network.capacity = 30;
    Runner runner(cpu_target(), network);
    runner.narrow({3});
    const auto run_row = [&](uint32_t position, int32_t token) {
        const exec::Row row{runner.sequence(0), position, token};
        const exec::Pass pass{kNarrowPlan, {&row, 1}};
        runner.model().run(pass);
    };
    CHECK_THROWS_WITH(run_row(5, 0), Contains("position 5 does not continue"));
    CHECK_THROWS_WITH(run_row(3, 10), Contains("token 10 is outside the vocabulary of 10"));
    runner.sequence(0)->commit(0);
    CHECK_THROWS_WITH(run_row(3, SI_TOKEN_SAMPLED), Contains("no token has been sampled"));
    CHECK_THROWS_WITH(runner.wide(28), Contains("exceed the context of 30"));
    CHECK_THROWS_WITH(runner.pass(kWidePlan, {{9, 9, 0}, {9, 9, 0}}), Contains("adjacent"));
    CHECK_THROWS_WITH(runner.rewind(0, 2), Contains("from 3 to 2 tokens"));
    CHECK_THROWS_WITH(runner.rewind(0, 4), Contains("from 3 to 4 tokens"));
    CHECK_THROWS_WITH(runner.import_state(0, exec::kCheckpointState, 4, {}),
                      Contains("lies beyond"));
    CHECK_THROWS_WITH(runner.model().wait(), Contains("no pass"));
    CHECK_THROWS_WITH(runner.sequence(0)->commit(1), Contains("1 of 0"));

    CHECK_THROWS_WITH(runner.pass(kWidePlan, {{20, 7, 0, true}}), Contains("cannot keep 7 of 20"));
    CHECK_THROWS_WITH(run_row(3, 0), Contains("neither committed nor aborted"));
    CHECK_THROWS_WITH(runner.export_state(0, exec::kWholeState),
                      Contains("neither committed nor aborted"));
    runner.sequence(0)->commit(0);

    runner.narrow({4});
    Runner undisturbed(cpu_target(), network);
    undisturbed.narrow({7});
    CHECK_NOTHROW(expect_same_bits(runner.trace(), undisturbed.trace()));
}

TEST_CASE("a model that no kernel takes is refused by name") {
    Network network(cpu_backend().traits,
                    [](Sketch& plan) { add_attention(plan, {.head_size = 80}); });
    network.kv_type = SI_KV_Q8;
    CHECK_THROWS_WITH(Runner(cpu_target(), network), Contains("under test: an 8-bit cache"));
    network.kv_type = SI_KV_F16;
    if (!cpu_has_avx512())
        CHECK_THROWS_WITH(Runner(cpu_target(SI_KERNELS_AVX512), network), Contains("AVX-512"));
    if (!cpu_has_avx2())
        CHECK_THROWS_WITH(Runner(cpu_target(SI_KERNELS_AVX2), network), Contains("AVX2"));
}

TEST_CASE("a backend that does not name a feature is not given it") {
    si_backend older = cpu_backend();
    older.traits.features = "soft_cap gelu_erf";
    Target target = cpu_target();
    target.backend = &older;
    const auto network = [&](si_function function) {
        return Network(older.traits, [=](Sketch& plan) {
            const si_row_op op{plan.input("x", 8), SI_NONE, SI_NONE, plan.output("y", 8),
                               function,           2,       1};
            plan.add(SI_OP_ROW).row = op;
        });
    };
    CHECK_NOTHROW(Runner(target, network(SI_FUNCTION_SOFT_CAP)));
    CHECK_THROWS_WITH(Runner(target, network(SI_FUNCTION_GELU)),
                      "the op 'under test' needs the feature 'gelu', which this backend lacks");
}

TEST_CASE("once a wide pass is dropped, none of its sequences can keep its rows") {
    const Network network(cpu_backend().traits, hybrid);
    Runner runner(cpu_target(), network);
    const exec::Row rows[] = {{runner.sequence(0), 0, 0}, {runner.sequence(1), 0, 0}};
    runner.model().run({.plan = kWidePlan, .rows = rows, .options = {.in_parts = true}});
    runner.model().advance(false);
    rows[0].sequence->commit(0);
    CHECK_THROWS_WITH(rows[1].sequence->commit(1), "an unfinished pass cannot be kept");
    CHECK_NOTHROW(rows[1].sequence->commit(0));
}

TEST_CASE("measure counts weights and caches without allocating them") {
    const Network network(cpu_backend().traits, [](Sketch& plan) { add_attention(plan, {}); });
    const si_plan plan = view_of(network.plans[kNarrowPlan].built());
    constexpr uint32_t kCapacity = 1U << 30;
    for (const auto& [type, row_bytes] : {std::pair{SI_KV_F16, 128ULL}, {SI_KV_Q8, 68ULL}}) {
        const si_model_desc desc{0, 1, SI_KERNELS_BEST,           type,  0,  kCapacity,
                                 1, 1, &network.weights[0].shape, &plan, {}, nullptr};
        const exec::Footprint memory = exec::measure({&cpu_backend(), desc, {}, {1, kCapacity}});
        CHECK(memory.weight_bytes == network.weights[0].data.size());
        // The rest is for the tokens and the page table.
        CHECK(memory.sequence_bytes > 2 * row_bytes * kCapacity);
        CHECK(memory.sequence_bytes < (2 * row_bytes + 16) * kCapacity);
        CHECK(memory.scratch_bytes < (1 << 20));
    }
}

TEST_CASE("profile times the stages that are listed, and stages its rows") {
    const Network network(cpu_backend().traits, hybrid);
    Runner runner(cpu_target(), network);
    runner.narrow({9});
    const exec::Row row{runner.sequence(0), 9, 0};
    const exec::Pass pass{kNarrowPlan, {&row, 1}};
    std::vector<Stage> stages;
    runner.model().profile(pass, collect_stage, &stages);
    CHECK_NOTHROW(row.sequence->commit(1));
    const std::vector<Stage> listed = narrow_stages(runner);
    REQUIRE(stages.size() == 3);
    for (size_t i = 0; i < stages.size(); ++i) {
        CHECK(stages[i].name == listed.at(i).name);
        CHECK(stages[i].seconds > 0);
    }
    CHECK(stages[0].bytes == 68);
    CHECK(stages[1].bytes == 10 * 2 * 128);
}

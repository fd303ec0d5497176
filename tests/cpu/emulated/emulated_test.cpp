// The backend on an emulated CPU with AVX-512 and AMX. This shows logic, and nothing of speed.
#include <doctest/doctest.h>

#include "cpu/emulated/machine.h"
#include "cpu/fixtures.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;
using cpu::emulated::machine;

namespace {

Network two_products() {
    return {cpu_backend().traits, [](Sketch& plan) {
                const int32_t x = plan.input("x", 512);
                plan.add_matmul(
                    {{plan.product("gate", SI_TYPE_Q4_K, x, 64),
                      plan.product("up", SI_TYPE_Q6_K, x, 64), SI_NONE, plan.output("y", 64)}});
            }};
}

// Whatever serves as the best set must give the bits of plain AVX-512.
void expect_best(const std::string& name, const std::string& notice) {
    const Network network = two_products();
    Runner best(cpu_target(), network), plain(cpu_target(SI_KERNELS_AVX512), network);
    CHECK(narrow_stages(best).back().kernel == name + " Q4_K Q6_K");
    const char* given = best.model().kernel_notice();
    CHECK((given != nullptr ? given : "") == notice);

    const uint64_t before = machine().tile_products;
    plain.wide(70);
    plain.narrow({16});
    CHECK(machine().tile_products == before);
    best.wide(70);
    const uint64_t after_wide = machine().tile_products;
    CHECK((after_wide > before) == (name == "amx"));
    best.narrow({16});
    CHECK(machine().tile_products == after_wide);
    CHECK(machine().configured_threads == 0);
    CHECK_NOTHROW(expect_same_bits(best.trace(), plain.trace()));
}

}  // namespace

TEST_CASE("AMX serves wide passes alone, and changes no bit") {
    expect_best("amx", "");
}

TEST_CASE("the emulated kernels conform") {
    const Totals totals = run(cpu_target(), names_containing(""), [](const Result& result) {
        CHECK_MESSAGE(result.passed, result.name, ": ", result.detail);
    });
    CHECK(totals.passed > 200);
}

// Permission and the check at start-up last for a process, so these have one each.
TEST_CASE("fresh: a refusal of AMX gives a notice" * doctest::skip()) {
    machine().refuses_amx = true;
    expect_best("avx512",
                "the system refused the use of AMX (No space left on device), so the avx512 "
                "kernels serve instead");
}

TEST_CASE("fresh: wrong AMX products give a notice" * doctest::skip()) {
    machine().spoils_tiles = true;
    expect_best("avx512",
                "the amx kernels gave wrong Q4_0 products in their check at start-up, so the "
                "avx512 kernels serve instead");
}

TEST_CASE("fresh: faulty AVX-512 products give a notice, or an error if asked for" *
          doctest::skip()) {
    machine().spoils_dots = true;
    const Network network = two_products();
    const std::string objection =
        "the avx512 kernels gave wrong Q4_0 products in their check at start-up";
    CHECK_THROWS_WITH(Runner(cpu_target(SI_KERNELS_AVX512), network), objection.c_str());
    const Runner best(cpu_target(), network);
    CHECK(narrow_stages(best).back().kernel == "avx2 Q4_K Q6_K");
    CHECK(best.model().kernel_notice() == objection + ", so the avx2 kernels serve instead");
}

TEST_CASE("fresh: only a model with the best kernels asks for AMX" * doctest::skip()) {
    const Network network = two_products();
    std::vector<si_weight> weights;
    for (const Weight& weight : network.weights) weights.push_back(weight.shape);
    const si_plan plan = view_of(network.plans[kWidePlan].built());
    si_model_desc desc{};
    desc.weight_count = weights.size();
    desc.weights = weights.data();
    desc.plan_count = 1;
    desc.plans = &plan;
    si_memory memory{};
    call_backend(cpu_backend().measure, &desc, &memory);
    const Runner plain(cpu_target(SI_KERNELS_AVX512), network);
    CHECK_FALSE(machine().amx_granted);
    const Runner best(cpu_target(), network);
    CHECK(machine().amx_granted);
}

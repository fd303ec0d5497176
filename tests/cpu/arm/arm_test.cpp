// The backend on 64-bit Arm, under an emulator.
#include <doctest/doctest.h>

#include "cpu/fixtures.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;

namespace {

void expect_best(const std::string& kernel, const std::string& notice) {
    const Network network(cpu_backend().traits,
                          [](Sketch& plan) { plan.show("y", plan.input("x", 64), SI_TYPE_Q8_0); });
    const Runner runner(cpu_target(), network);
    CHECK(narrow_stages(runner).back().kernel == kernel);
    const char* given = runner.model().kernel_notice();
    CHECK((given != nullptr ? given : "") == notice);
}

void expect_conformance(const char* filter, uint32_t least_cases) {
    const Totals totals = run(cpu_target(), names_containing(filter), [](const Result& result) {
        CHECK_MESSAGE(result.passed, result.name, ": ", result.detail);
    });
    CHECK(totals.passed >= least_cases);
}

}  // namespace

TEST_CASE("the NEON kernels are chosen, and conform") {
    expect_best("neon Q8_0", "");
    expect_conformance("", 200);
}

TEST_CASE("older: a CPU without dot products gets the portable kernels, and a notice") {
    expect_best("portable Q8_0",
                "this CPU has neither AVX2 nor NEON's dot products, so the portable kernels serve "
                "instead");
    expect_conformance("matmul/mixed", 3);
}

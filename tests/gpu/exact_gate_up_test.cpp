// exact_shape_gateup on MQ4V2 weights, at its full shape. SPARKINFER_TEST_MODULE names the module,
// and SPARKINFER_TEST_EXACT_KERNEL the kernel that the path should bring.
#include <doctest/doctest.h>

#include <cstdlib>

#include "conformance/compare.h"
#include "cpu_backend.h"
#include "platform/dynamic_library.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;

namespace {

constexpr uint32_t kRows = 17408, kColumns = 5120;
constexpr uint64_t kPath = SI_PATH_EXACT_SHAPE_GATEUP;

std::string setting(const char* name) {
    const char* const value = std::getenv(name);
    REQUIRE_MESSAGE(value != nullptr, name, " is not set");
    return value != nullptr ? value : "";
}

struct Module {
    DynamicLibrary library{setting("SPARKINFER_TEST_MODULE")};
    const si_backend* backend =
        reinterpret_cast<si_backend_entry>(library.symbol(SI_BACKEND_ENTRY))(SI_BACKEND_VERSION);

    [[nodiscard]] Network gate_and_up(uint32_t rows, uint32_t columns) const {
        return {backend->traits, [=](Sketch& plan) {
                    const int32_t x = plan.packed(plan.input("x", columns), SI_TYPE_MQ4V2);
                    plan.add_matmul({{plan.product("gate", SI_TYPE_MQ4V2, x, rows),
                                      plan.product("up", SI_TYPE_MQ4V2, x, rows), SI_NONE,
                                      plan.output("y", rows)}});
                }};
    }
};

bool has_exact_kernel(const Runner& runner) {
    return runner.kernels(kNarrowPlan, 1).contains(setting("SPARKINFER_TEST_EXACT_KERNEL"));
}

}  // namespace

TEST_CASE_FIXTURE(Module, "the exact kernel gives the general kernel's bytes") {
    Network network = gate_and_up(kRows, kColumns);
    const auto run = [&](uint64_t paths) {
        network.paths = paths;
        Runner runner({backend}, network);
        CHECK(has_exact_kernel(runner) == (paths == kPath));
        if (paths == kPath) CHECK(runner.model().path_declined(kPath) == nullptr);
        runner.narrow({1});
        return runner.trace();
    };
    const Trace exact = run(kPath);
    CHECK_NOTHROW(expect_same_bits(exact, run(0)));

    Runner reference({&cpu_backend(), 0, SI_KERNELS_PORTABLE}, network);
    reference.narrow({1});
    CHECK_NOTHROW(expect_close(exact, reference.trace(), kF32Sums));
}

TEST_CASE_FIXTURE(Module, "neighbouring shapes keep the general kernel") {
    for (const auto& [rows, columns] :
         {std::pair{kRows + 32, kColumns}, std::pair{kRows, kColumns - 256}}) {
        Network network = gate_and_up(rows, columns);
        network.paths = kPath;
        const Runner runner({backend}, network);
        CHECK_FALSE(has_exact_kernel(runner));
    }
}

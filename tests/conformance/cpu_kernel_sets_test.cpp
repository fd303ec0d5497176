#include <doctest/doctest.h>

#include "conformance/conformance.h"
#include "cpu_backend.h"
#include "platform/cpu_features.h"
#include "skip.h"

using namespace sparkinfer;

namespace {

// Three threads divide few task counts evenly. The reference has one.
void expect_conformance(si_kernels kernels) {
    const conformance::Totals totals =
        conformance::run({&cpu_backend(), 0, kernels, 3}, conformance::names_containing(""),
                         [](const conformance::Result& result) {
                             CHECK_MESSAGE(result.passed, result.name, ": ", result.detail);
                         });
    CHECK(totals.passed > 200);
}

}  // namespace

TEST_CASE("the portable kernels conform") {
    expect_conformance(SI_KERNELS_PORTABLE);
}

TEST_CASE("the AVX2 kernels conform") {
    if (!cpu_has_avx2()) return skip_because("this CPU lacks AVX2");
    expect_conformance(SI_KERNELS_AVX2);
}

TEST_CASE("the AVX-VNNI kernels conform") {
    if (!cpu_has_avx_vnni()) return skip_because("this CPU lacks AVX-VNNI");
    expect_conformance(SI_KERNELS_AVX_VNNI);
}

TEST_CASE("the AVX-512 kernels conform") {
    if (!cpu_has_avx512()) return skip_because("this CPU lacks AVX-512");
    expect_conformance(SI_KERNELS_AVX512);
}

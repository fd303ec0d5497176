// The main function of every doctest program. A run that asserts nothing is not a pass.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>
#include <set>
#include <string>

#include "skip.h"

namespace {

constexpr int kSkipped = 77;  // SKIP_RETURN_CODE in CMakeLists.txt

std::set<std::string> skip_reasons;
int assertions = 0;

struct AssertionCounter : doctest::ConsoleReporter {
    using ConsoleReporter::ConsoleReporter;

    void test_run_end(const doctest::TestRunStats& stats) override {
        assertions = stats.numAsserts;
        ConsoleReporter::test_run_end(stats);
    }
};

}  // namespace

REGISTER_REPORTER("counting", 1, AssertionCounter);

void skip_because(std::string_view reason) {
    skip_reasons.emplace(reason);
}

int main(int count, char** arguments) {
    doctest::Context context;
    context.setOption("reporters", "counting");
    context.applyCommandLine(count, arguments);
    const int status = context.run();
    if (status != 0 || context.shouldExit()) return status;
    for (const std::string& reason : skip_reasons) std::printf("skipped: %s\n", reason.c_str());
    if (!skip_reasons.empty()) return kSkipped;
    if (assertions == 0) std::puts("no assertion was made: does the filter match a case?");
    return assertions == 0 ? 1 : 0;
}

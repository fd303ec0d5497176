// The delta rule. Its state is F32 and errors fade with it, so narrow passes are held to F32 sums.
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {

void check_delta_rule(Suite& suite) {
    const auto compare = [&](const std::string& name, const DeltaRule& shape, Tolerance tolerance,
                             const Script& script) {
        suite.check("delta_rule/" + name, [&] {
            const Network network(suite.traits, [&](Plan& plan) { add_delta_rule(plan, shape); });
            return suite.expect_reference(network, script, tolerance);
        });
    };
    for (const DeltaRule shape : {DeltaRule{2, 2}, {2, 6}}) {
        const std::string name = concat("ratio", shape.value_heads / shape.key_heads);
        // The first passes are shorter than the convolution's window.
        compare(name + "/narrow", shape, kF32Sums, [](Runner& runner) {
            runner.narrow({1, 1, 2, 16, 3});
        });
        compare(name + "/wide", shape, suite.for_wide(kF32Sums), [](Runner& runner) {
            runner.narrow({2});
            runner.wide(37);
            runner.narrow({1, 4});
            runner.wide(17);
        });
    }
    compare("long", {}, suite.for_wide(kF32Sums), [](Runner& runner) {
        runner.wide(150);
        runner.wide(70);
        runner.narrow({2});
    });
    // Passes end just before, at and just after a chunk of 64 rows, or within the window.
    compare("chunk_edges", {1, 2}, suite.for_wide(kF32Sums), [](Runner& runner) {
        for (const uint32_t rows : {1, 63, 2, 64, 65, 129}) runner.wide(rows);
        runner.narrow({2});
    });
    compare("alike_rows", {.alike_rows = true}, suite.for_wide(kF32Sums), [](Runner& runner) {
        runner.wide(150);
        runner.wide(64);
        runner.narrow({2});
    });
    compare("sequences", {1, 2}, kF32Sums, [](Runner& runner) {
        runner.pass(kNarrowPlan, {{3, kAllRows, 0}, {1, kAllRows, 1}, {5, kAllRows, 2}});
        runner.pass(kNarrowPlan, {{1, kAllRows, 2}, {14, kAllRows, 1}, {1, kAllRows, 0}});
        runner.pass(kNarrowPlan, {{2, kAllRows, 1}, {2, kAllRows, 0}});
    });
    suite.check_widths("delta_rule", [](Plan& plan) { add_delta_rule(plan, {}); });
    suite.check_fold("delta_rule", [](Plan& plan, bool folded) {
        add_delta_rule(plan, {1, 2}, folded ? Ending::kFolded : Ending::kSeparate);
    });
}

}  // namespace sparkinfer::conformance

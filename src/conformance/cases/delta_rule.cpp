// The recurrences. Their state is F32 and errors fade with it, so narrow passes are held to F32
// sums.
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {

namespace {

// The cases of one op.
template <class Shape>
struct Rule {
    Suite& suite;
    std::string op;
    void (*add)(Sketch&, const Shape&, Ending, uint32_t);

    void compare(const std::string& name, const Shape& shape, Tolerance tolerance,
                 const Script& script) const {
        suite.check(concat(op, '/', name), [&] {
            const Network network(suite.traits,
                                  [&](Sketch& plan) { add(plan, shape, Ending::kFloats, 0); });
            return suite.expect_reference(network, script, tolerance);
        });
    }

    void check_shape(const std::string& name, const Shape& shape) const {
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

    void check_passes(const Shape& two_heads) const {
        compare("long", {}, suite.for_wide(kF32Sums), [](Runner& runner) {
            runner.wide(150);
            runner.wide(70);
            runner.narrow({2});
        });
        // Passes end just before, at and just after a chunk of 64 rows, or within the window.
        compare("chunk_edges", two_heads, suite.for_wide(kF32Sums), [](Runner& runner) {
            for (const uint32_t rows : {1, 63, 2, 64, 65, 129}) runner.wide(rows);
            runner.narrow({2});
        });
        compare("sequences", two_heads, kF32Sums, [](Runner& runner) {
            runner.pass(kNarrowPlan, {{3, kAllRows, 0}, {1, kAllRows, 1}, {5, kAllRows, 2}});
            runner.pass(kNarrowPlan, {{1, kAllRows, 2}, {14, kAllRows, 1}, {1, kAllRows, 0}});
            runner.pass(kNarrowPlan, {{2, kAllRows, 1}, {2, kAllRows, 0}});
        });

        suite.check_widths(op, [&](Sketch& plan) { add(plan, {}, Ending::kFloats, 0); });
    }

    void check_fold(const Shape& shape) const {
        suite.check_fold(op, [&](Sketch& plan, bool folded) {
            add(plan, shape, folded ? Ending::kFolded : Ending::kSeparate, 0);
        });
    }

    void check_delta_passes(const Shape& two_heads) const {
        check_passes(two_heads);
        check_fold(two_heads);
        compare("alike_rows", {.alike_rows = true}, suite.for_wide(kF32Sums), [](Runner& runner) {
            runner.wide(150);
            runner.wide(64);
            runner.narrow({2});
        });
    }
};

}  // namespace

void check_delta_rule(Suite& suite) {
    const Rule<DeltaRule> by_head{suite, "delta_rule", add_delta_rule};
    by_head.check_shape("ratio1", {2, 2});
    by_head.check_shape("ratio3", {2, 6});
    by_head.check_delta_passes({1, 2});

    const Rule<ChannelDelta> by_channel{suite, "channel_delta", add_channel_delta};
    by_channel.check_shape("floor", {.heads = 3});
    by_channel.check_shape("softplus", {.heads = 2, .decay_floor = 0});
    by_channel.check_shape("floor_forgets", {.forgets = true});
    by_channel.check_shape("softplus_forgets", {.decay_floor = 0, .forgets = true});
    by_channel.check_delta_passes({.heads = 2});

    const Rule<Convolution> convolution{suite, "convolution", add_convolution};
    convolution.check_shape("biased", {});
    convolution.check_shape("gated", {288, true});
    convolution.check_passes({64, true});
    convolution.check_fold({288, true});

    const Rule<StateSpace> state_space{suite, "state_space", add_state_space};
    state_space.check_shape("size64", {4, 2, 64, 128});
    state_space.check_shape("size80", {2, 2, 80, 96});
    state_space.check_passes({});
}

}  // namespace sparkinfer::conformance

// Attention with a window, and with a softplus gate. The tolerances are attention's.
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// Narrower than usual, so that passes begin and end within pages.
constexpr uint32_t kWideRows = 48;

constexpr Attention kShapes[] = {
    {.heads = 6, .head_size = 128, .rope_size = 64, .norms = true, .gate = Gate::kPerHead},
    {.heads = 4, .kv_heads = 2, .gate = Gate::kPerElement},
    {.heads = 8, .head_size = 128, .norms = true, .gate = Gate::kPerHead, .window = 24},
    {.heads = 4, .kv_heads = 2, .gate = Gate::kPerElement, .window = 5},
    {.window = 1},
    {.gated = true, .window = 16},
    {.window = 100},
};
constexpr Attention kSmall = {.gate = Gate::kPerHead, .window = 21};

void check_cache_type(Suite& suite, si_kv_type kv_type) {
    const std::string prefix = kv_type == SI_KV_Q8 ? "window/q8/" : "window/f16/";
    const auto compare = [&](const std::string& name, const Attention& shape, const Script& script,
                             uint32_t wide_rows = kWideRows) {
        suite.check(prefix + name, [&] {
            Network network(
                suite.traits, [&](Sketch& plan) { add_attention(plan, shape); }, wide_rows);
            network.kv_type = kv_type;
            network.capacity = 700;
            return suite.expect_reference(
                network, script, kv_type == SI_KV_Q8 ? requantised(kF16Operands) : kF16Operands);
        });
    };
    for (const Attention& shape : kShapes) {
        const std::string name = concat("size", shape.head_size, "_keys",
                                        shape.window != 0 ? concat(shape.window) : "_all");
        compare(name + "/narrow", shape, [](Runner& runner) {
            runner.narrow({1, 3, 16, 1, 9, 1});
        });
        compare(name + "/wide", shape, [](Runner& runner) {
            runner.wide(37);
            runner.narrow({2});
            runner.wide(70);
            runner.narrow({1});
        });
    }
    compare("wraps/narrow", kSmall, [](Runner& runner) {
        while (runner.length(0) < 280) runner.narrow({16, 1, 13});
    });
    compare("wraps/wide", kSmall, [](Runner& runner) {
        while (runner.length(0) < 400) {
            runner.wide(2 * kWideRows + 19);
            runner.narrow({1});
        }
    });
    // A window of several tiles, inside one pass and across passes. The last row fills the context.
    compare(
        "long", {.window = 150},
        [](Runner& runner) {
            runner.wide(683);
            runner.narrow({16, 1});
        },
        256);
    compare(
        "deep", {.heads = 2, .head_size = 128, .gate = Gate::kPerHead, .window = 530},
        [](Runner& runner) {
            runner.wide(640);
            runner.wide(23);
        },
        256);
    compare("beyond_the_context", {.window = 1000}, [](Runner& runner) {
        runner.wide(40);
        runner.narrow({3});
    });
    compare("sequences", kSmall, [](Runner& runner) {
        runner.wide(140, 1);
        runner.pass(kNarrowPlan, {{3, kAllRows, 0}, {1, kAllRows, 1}, {5, kAllRows, 2}});
        runner.pass(kNarrowPlan, {{1, kAllRows, 2}, {14, kAllRows, 1}, {1, kAllRows, 0}});
    });
}

}  // namespace

void check_window(Suite& suite) {
    check_cache_type(suite, SI_KV_F16);
    check_cache_type(suite, SI_KV_Q8);
    suite.check_widths("window", [](Sketch& plan) { add_attention(plan, kShapes[3]); });
    suite.check_fold("window/gate_per_head", [](Sketch& plan, bool folded) {
        add_attention(plan, kSmall, folded ? Ending::kFolded : Ending::kSeparate);
    });
    suite.check_fold("window/gate_per_element", [](Sketch& plan, bool folded) {
        add_attention(plan, kShapes[3], folded ? Ending::kFolded : Ending::kSeparate);
    });
}

}  // namespace sparkinfer::conformance

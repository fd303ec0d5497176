// Attention. At any width a backend may round queries and probabilities to F16, as its keys and
// values are, and a key may round the other way as it enters the cache.
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr Attention kShapes[] = {
    {.heads = 6, .kv_heads = 2, .head_size = 64, .pairing = SI_ROPE_ADJACENT},
    {.heads = 2,
     .kv_heads = 2,
     .head_size = 96,
     .rope_size = 48,
     .pairing = SI_ROPE_ADJACENT,
     .rope_scale = 1.2F},
    {.heads = 8, .kv_heads = 1, .head_size = 128, .norms = true},
    {.heads = 6, .kv_heads = 1, .head_size = 256, .rope_size = 64, .norms = true, .gated = true},
    {.heads = 16,
     .kv_heads = 1,
     .head_size = 64,
     .rope_size = 32,
     .gated = true,
     .rope_scale = 1.1F},
    {.heads = 8, .kv_heads = 2, .has_sinks = true},
    {.heads = 6, .kv_heads = 2, .head_size = 512, .norms = true, .rope_scale = 1.2F},
};
constexpr Attention kSmall = {.heads = 2, .rope_size = 32, .norms = true, .gated = true};
// It has more queries for a cache head than one block takes.
constexpr Attention kLarge = {.heads = 35, .head_size = 512};
constexpr uint32_t kLongRows = 610;

void check_cache_type(Suite& suite, si_kv_type kv_type) {
    const std::string prefix = kv_type == SI_KV_Q8 ? "attention/q8/" : "attention/f16/";
    const Tolerance tolerance = kv_type == SI_KV_Q8 ? requantised(kF16Operands) : kF16Operands;
    const auto with_network = [&](const std::string& name, const Attention& shape,
                                  const std::function<std::string(const Network&)>& body) {
        suite.check(prefix + name, [&] {
            Network network(suite.traits, [&](Sketch& plan) { add_attention(plan, shape); });
            network.kv_type = kv_type;
            network.capacity = kLongRows + 43;
            return body(network);
        });
    };
    const auto compare = [&](const std::string& name, const Attention& shape,
                             const Script& script) {
        with_network(name, shape, [&](const Network& network) {
            return suite.expect_reference(network, script, tolerance);
        });
    };

    for (const Attention& shape : kShapes) {
        const std::string name =
            concat("size", shape.head_size, "_group", shape.heads / shape.kv_heads);
        compare(name + "/narrow", shape, [](Runner& runner) { runner.narrow({1, 3, 16, 1}); });
        compare(name + "/wide", shape, [](Runner& runner) {
            runner.wide(37);
            runner.narrow({2});
            runner.wide(30);
            runner.narrow({1});
        });
    }
    // The last row fills the cache.
    compare("long", {}, [](Runner& runner) {
        runner.wide(kLongRows);
        runner.narrow({1, 16, 16, 9, 1});
    });
    // Few rows after many may split their keys, and some splits then have none for a query.
    for (const Attention& shape : {kShapes[2], kShapes[3], kShapes[5]}) {
        compare(concat("deep/size", shape.head_size), shape, [](Runner& runner) {
            runner.wide(kLongRows - 90);
            runner.wide(19);
            runner.wide(110);
        });
    }
    compare("sequences", kSmall, [](Runner& runner) {
        runner.wide(140, 1);
        runner.pass(kNarrowPlan, {{3, kAllRows, 0}, {1, kAllRows, 1}, {5, kAllRows, 2}});
        runner.pass(kNarrowPlan, {{1, kAllRows, 2}, {14, kAllRows, 1}, {1, kAllRows, 0}});
    });
    compare("large_heads/sequences", kLarge, [](Runner& runner) {
        runner.wide(21, 1);
        runner.pass(kNarrowPlan, {{2, kAllRows, 0}, {3, kAllRows, 1}});
    });
    with_network("deep_widths", kSmall,
                 [&](const Network& network) { return suite.expect_equal_deep_widths(network); });
}

}  // namespace

void check_attention(Suite& suite) {
    check_cache_type(suite, SI_KV_F16);
    check_cache_type(suite, SI_KV_Q8);
    suite.check_widths("attention", [](Sketch& plan) { add_attention(plan, kShapes[0]); });
    for (const Attention& shape : {kShapes[5], Attention{.head_size = 512}}) {
        suite.check_widths(concat("attention/size", shape.head_size),
                           [&](Sketch& plan) { add_attention(plan, shape); });
    }
    for (const Attention& shape : {kSmall, kShapes[1], Attention{.head_size = 512}}) {
        suite.check_fold(concat("attention/size", shape.head_size), [&](Sketch& plan, bool folded) {
            add_attention(plan, shape, folded ? Ending::kFolded : Ending::kSeparate);
        });
    }
}

}  // namespace sparkinfer::conformance

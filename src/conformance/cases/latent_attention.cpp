// Latent attention. A backend may round the operands of all its four products to F16.
#include "blocks/blocks.h"
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {

void check_latent_attention(Suite& suite) {
    const auto compare = [&](const std::string& name, const LatentAttention& shape,
                             const Script& script, si_kv_type kv_type = SI_KV_F16) {
        suite.check("latent_attention/" + name, [&] {
            Network network(suite.traits, [&](Sketch& plan) { add_latent_attention(plan, shape); });
            network.kv_type = kv_type;
            return suite.expect_reference(network, script, kF16Operands);
        });
    };
    constexpr LatentAttention kShapes[] = {
        {.heads = 3},
        {.heads = 2, .key_up = SI_TYPE_BF16, .gated = false},
        {.heads = 1, .key_up = SI_TYPE_F32},
        {.heads = 2, .key_up = SI_TYPE_Q5_0, .value_up = SI_TYPE_Q4_K},
        {.heads = 2, .key_up = SI_TYPE_Q4_0, .key_size = 192, .value_size = 256}};
    for (const LatentAttention& shape : kShapes) {
        const std::string name = type_name(shape.value_up);
        compare(name + "/narrow", shape, [](Runner& runner) { runner.narrow({1, 3, 16, 1}); });
        compare(name + "/wide", shape, [](Runner& runner) {
            runner.wide(37);
            runner.narrow({2});
            runner.wide(30);
            runner.narrow({1});
        });
    }
    // More heads than one matrix instruction has rows, and no multiple of them.
    compare("many_heads/narrow", {.heads = 20}, [](Runner& runner) { runner.narrow({3, 1}); });
    compare("many_heads/wide", {.heads = 20}, [](Runner& runner) { runner.wide(18); });
    // The last row fills the cache.
    compare("long", {}, [](Runner& runner) {
        runner.wide(315);
        runner.narrow({1, 16, 1});
    });
    compare("sequences", {}, [](Runner& runner) {
        runner.wide(70, 1);
        runner.pass(kNarrowPlan, {{3, kAllRows, 0}, {1, kAllRows, 1}, {5, kAllRows, 2}});
        runner.pass(kNarrowPlan, {{1, kAllRows, 2}, {14, kAllRows, 1}, {1, kAllRows, 0}});
    });
    compare(
        "ignores_the_cache_type", {},
        [](Runner& runner) {
            runner.narrow({5, 1});
        },
        SI_KV_Q8);

    const Recipe small = [](Sketch& plan) { add_latent_attention(plan, {}); };
    suite.check_widths("latent_attention", small);
    suite.check("latent_attention/deep_widths",
                [&] { return suite.expect_equal_deep_widths(Network(suite.traits, small)); });
    suite.check_fold("latent_attention", [](Sketch& plan, bool folded) {
        add_latent_attention(plan, {.heads = 2}, folded ? Ending::kFolded : Ending::kSeparate);
    });
}

}  // namespace sparkinfer::conformance

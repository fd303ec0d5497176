#include <doctest/doctest.h>

#include "cpu/fixtures.h"
#include "cpu/products.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;
using namespace sparkinfer::cpu;

TEST_CASE("a row reads the same from either layout") {
    for (const TypeTraits& traits : kTypes) {
        const si_weight shape = matrix_shape(traits.type, 2 * kTileRows, 3 * traits.block_values);
        if (!can_interleave(shape)) continue;
        INFO(std::string(traits.name));
        Random random(traits.name);
        const std::vector<std::byte> rows = random_matrix(random, shape);
        for (const uint32_t strip_rows : {4, 8, 16}) {
            const std::vector<std::byte> strips = interleaved_copy(shape, strip_rows, rows);
            CHECK(strips != rows);
            for (const size_t row : {0, 21, 63}) {
                std::vector<float> expected(shape.columns), actual(shape.columns);
                read_row(shape, {rows.data()}, row, expected.data());
                read_row(shape, {strips.data(), strip_rows}, row, actual.data());
                CHECK(actual == expected);
            }
        }
    }
}

TEST_CASE("dense quantised matrices are interleaved, if they all fit") {
    const Network network(cpu_backend().traits, [](Sketch& plan) {
        const si_embed embed{plan.matrix("table", SI_TYPE_Q8_0, 64, 32), plan.output("x", 64)};
        plan.add(SI_OP_EMBED).embed = embed;
        const auto projection = [&](const char* name, si_type type, uint32_t rows) {
            return si_projection{plan.product(name, type, embed.output, rows), kNoProduct, SI_NONE,
                                 plan.output(name, rows)};
        };
        plan.add_matmul({projection("dense", SI_TYPE_Q8_0, 64), projection("odd", SI_TYPE_Q8_0, 40),
                         projection("floats", SI_TYPE_F16, 64)});
    });
    std::vector<si_weight> weights;
    for (const Weight& weight : network.weights) weights.push_back(weight.shape);
    const si_plan plan = view_of(network.plans[kNarrowPlan].built());
    si_model_desc desc{};
    desc.weight_count = weights.size();
    desc.weights = weights.data();
    desc.plan_count = 1;
    desc.plans = &plan;
    const uint64_t dense_bytes = weight_bytes(weights.at(1));
    CHECK(choose_interleaved(desc, dense_bytes) == std::vector{false, true, false, false});
    CHECK(choose_interleaved(desc, dense_bytes - 1) == std::vector(4, false));
    weights[1].slabs = 2;
    CHECK(choose_interleaved(desc, UINT64_MAX) == std::vector(4, false));
}

TEST_CASE("an embedding that is also a product's matrix is read from its interleaved copy") {
    const Network network(cpu_backend().traits, [](Sketch& plan) {
        const si_product tied = plan.product("tied", SI_TYPE_Q6_K, plan.input("x", 256), 1024);
        plan.add_matmul({{tied, kNoProduct, SI_NONE, plan.output("y", 1024)}});
        plan.add(SI_OP_EMBED).embed = {tied.weight, plan.output("embedded", 256)};
    });
    const auto play = [&](si_kernels set) {
        Runner runner(cpu_target(set), network);
        const std::vector<Stage> stages = narrow_stages(runner);
        CHECK((stages.at(1).reason == "it has interleaved weights") ==
              (set != SI_KERNELS_PORTABLE));
        runner.narrow({1, 16});
        return runner.trace();
    };
    const Trace expected = play(SI_KERNELS_PORTABLE);
    for (const si_kernels set : vector_sets()) {
        CHECK_NOTHROW(expect_close(play(set), expected, kF32Sums));
    }
}

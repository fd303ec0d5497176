#include "plan/patterns.h"

#include <doctest/doctest.h>

using namespace sparkinfer;

namespace {

// Small plans of shapes that no model lowers to.
struct Sketch {
    int32_t value(si_value_kind kind = SI_VALUE_F32, uint32_t slots = 1) {
        plan.values.push_back({kind, 64, slots, 0});
        return static_cast<int32_t>(plan.values.size() - 1);
    }
    si_op& op(si_op_kind kind) {
        plan.ops.emplace_back().kind = kind;
        ++plan.head_begin;
        return plan.ops.back();
    }
    int32_t norm(int32_t input) {
        const int32_t output = value();
        op(SI_OP_NORM).norm = {input, 0, output, SI_NONE, 1e-6F};
        return output;
    }
    int32_t expert_up(int32_t input, int32_t routes) {
        const int32_t output = value(SI_VALUE_F32, 4);
        op(SI_OP_EXPERT_UP).expert_up = {
            routes, {0, SI_NONE, input}, {1, SI_NONE, input}, output, {}};
        return output;
    }
    int32_t quantise(int32_t input, si_value_kind kind = SI_VALUE_Q8) {
        const int32_t output = value(kind, plan.values[input].slots);
        op(SI_OP_QUANTISE).quantise = {input, output, SI_NONE, 0};
        return output;
    }
    int32_t project(int32_t input) {
        const int32_t output = value();
        op(SI_OP_MATMUL).matmul = {
            1, {{{0, SI_NONE, input}, {SI_NONE, SI_NONE, SI_NONE}, SI_NONE, output}}, {}, {}};
        return output;
    }
    [[nodiscard]] std::vector<int32_t> projected() const {
        std::vector<int32_t> inputs;
        for (const si_op& each : plan.ops) {
            if (each.kind == SI_OP_MATMUL) inputs.push_back(each.matmul.projections[0].main.input);
        }
        return inputs;
    }
    // Returns how often the pattern matched.
    int apply(bool (*pattern)(Rewrite&, si_op&)) {
        Rewrite rewrite(plan, {});
        int count = 0;
        for (si_op& each : plan.ops) count += pattern(rewrite, each) ? 1 : 0;
        rewrite.finish();
        return count;
    }

    Plan plan;
};

}  // namespace

TEST_CASE("the memo merges within a kind and never across kinds") {
    Sketch sketch;
    const int32_t source = sketch.norm(sketch.value());
    for (const si_value_kind kind : {SI_VALUE_Q8, SI_VALUE_F16, SI_VALUE_Q8, SI_VALUE_F16}) {
        sketch.project(sketch.quantise(source, kind));
    }
    const std::vector<int32_t> before = sketch.projected();
    CHECK(sketch.apply(merge_quantise_ops) == 2);
    CHECK(sketch.projected() == std::vector{before[0], before[1], before[0], before[1]});
    CHECK(sketch.plan.head_begin == sketch.plan.ops.size());
    CHECK(sketch.apply(fold_quantise_into_norm) == 0);
}

TEST_CASE("the memo never crosses layers") {
    Sketch sketch;
    int32_t stream = sketch.value();
    for (int layer = 0; layer < 2; ++layer) {
        stream = sketch.project(sketch.quantise(sketch.norm(stream)));
    }
    const std::vector<int32_t> before = sketch.projected();
    CHECK(sketch.apply(merge_quantise_ops) == 0);
    CHECK(sketch.projected() == before);
}

TEST_CASE("the memo never crosses routings of one activation") {
    Sketch sketch;
    const int32_t source = sketch.value();
    const int32_t first = sketch.expert_up(source, sketch.value(SI_VALUE_ROUTES));
    const int32_t second = sketch.expert_up(source, sketch.value(SI_VALUE_ROUTES));
    for (const int32_t routed : {first, second, first}) sketch.project(sketch.quantise(routed));
    const std::vector<int32_t> before = sketch.projected();
    CHECK(sketch.apply(merge_quantise_ops) == 1);
    CHECK(sketch.projected() == std::vector{before[0], before[1], before[0]});
}

TEST_CASE("a norm keeps its floats only while something reads them") {
    for (const bool floats_are_read : {false, true}) {
        Sketch sketch;
        const int32_t floats = sketch.norm(sketch.value());
        const int32_t packed = sketch.quantise(floats);
        if (floats_are_read) sketch.project(floats);
        CHECK(sketch.apply(fold_quantise_into_norm) == 1);
        CHECK(sketch.plan.ops[0].norm.packed == packed);
        CHECK(sketch.plan.ops[0].norm.output == (floats_are_read ? floats : SI_NONE));
    }
}

TEST_CASE("the epilogue folds only a sole reader into a producer that can pack") {
    Sketch sketch;
    const int32_t hidden = sketch.expert_up(sketch.value(), sketch.value(SI_VALUE_ROUTES));
    const int32_t packed = sketch.quantise(hidden);
    int32_t expected = hidden;
    SUBCASE("a sole reader") {
        expected = packed;
    }
    SUBCASE("a second reader") {
        sketch.project(hidden);
    }
    SUBCASE("an exposed value") {
        sketch.plan.values[hidden].exposed = 1;
    }
    sketch.quantise(sketch.project(packed));  // a projection without a gate cannot pack
    CHECK(sketch.apply(fold_quantise_into_producer) == (expected == packed ? 1 : 0));
    CHECK(sketch.plan.ops[0].expert_up.output == expected);
}

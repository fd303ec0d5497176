// Dense products of so many rows that a backend may rewrite their operands, in 8 bits if a path
// says so.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "conformance/suite.h"
#include "formats/blocks.h"
#include "formats/half.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kEightBitRows = 259;
constexpr uint32_t kBothPaths = SI_PATH_PREFILL_INT8 | SI_PATH_PREFILL_FP8;

// Rounding both operands errs by about 1% of a result's size in int8, and by 4% in FP8. A row's
// largest error is three times that, and the largest of all five. A gated product has two errors.
constexpr Tolerance kInt8Operands = {0.04, 0.15};
constexpr Tolerance kFp8Operands = {0.16, 0.6};

si_projection plain(Plan& plan, const std::string& name, si_type type, int32_t input,
                    uint32_t rows) {
    return {plan.product(name, type, input, rows), kNoProduct, SI_NONE, plan.output(name, rows)};
}

// Two products share an input. The second has too few outputs for a whole panel.
Recipe side_by_side(si_type type, uint32_t columns, uint32_t rows) {
    return [=](Plan& plan) {
        const int32_t x = plan.packed(plan.input("x", columns), type);
        si_projection summed = plain(plan, "summed", type, x, rows);
        summed.residual = plan.input("residual", rows, fill_between(-0.1F, 0.1F));
        plan.add_matmul({summed, plain(plan, "small", SI_TYPE_Q5_0, x, 20)}, kBothPaths);
    };
}

Recipe gated(uint32_t rows, bool memo) {
    return [=](Plan& plan) {
        const int32_t x = plan.input("x", 256);
        const si_product gate = plan.product("gate", SI_TYPE_Q4_K, x, rows);
        const si_product up = plan.product("up", SI_TYPE_Q6_K, memo ? gate.input : x, rows);
        const int32_t hidden =
            plan.value(memo ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32, rows);
        plan.add_matmul({{gate, up, SI_NONE, hidden}}, kBothPaths);
        plan.show("y", hidden, SI_TYPE_Q8_0);
    };
}

// Values that FP8 holds exactly once the row is scaled, so that nothing is rounded.
void fill_exact_in_fp8(Random& random, std::span<float> row) {
    const int exponent = static_cast<int>(random.below(5)) - 12;
    for (float& value : row) {
        value = std::ldexp(static_cast<float>(random.below(29)) - 14,
                           exponent + static_cast<int>(random.below(6)));
    }
    row[random.below(static_cast<uint32_t>(row.size()))] = std::ldexp(448.0F, exponent);
}

void exact_in_fp8(Plan& plan) {
    constexpr uint32_t kColumns = 416, kRows = 140;
    const si_projection projection =
        plain(plan, "y", SI_TYPE_F16, plan.input("x", kColumns, fill_exact_in_fp8), kRows);
    Random random("exact weights");
    std::vector<float> row(kColumns);
    std::vector<uint16_t> halves;
    for (uint32_t i = 0; i < kRows; ++i) {
        fill_exact_in_fp8(random, row);
        std::ranges::transform(row, std::back_inserter(halves), f32_to_f16);
    }
    std::vector<std::byte>& data = plan.weight(projection.main.weight).data;
    std::memcpy(data.data(), halves.data(), data.size());
    plan.add_matmul({projection}, kBothPaths);
}

// A covered product leaves its rewritten weights in scratch. Then come 512-wide ones that the
// 8-bit kernels decline, or may not take: they must use their own weights, at full precision.
void declined(Plan& plan) {
    const int32_t x = plan.input("x", 512);
    const si_product taken = plan.product("taken", SI_TYPE_Q4_K, x, 24);
    plan.add_matmul({{taken, kNoProduct, SI_NONE, plan.value(SI_VALUE_F32, 24)}}, kBothPaths);
    si_projection biased = plain(plan, "biased", SI_TYPE_Q4_K, x, 24);
    biased.main.bias = plan.vector("bias", 24, fill_between(-1, 1));
    plan.add_matmul({biased, plain(plan, "odd", SI_TYPE_Q4_K, x, 23),
                     plain(plan, "floats", SI_TYPE_F32, x, 24)},
                    kBothPaths);
    plan.add_matmul({plain(plan, "uncovered", SI_TYPE_Q4_K, x, 24)});
}

class Cases {
public:
    Cases(Suite& suite, std::string name, uint64_t path, uint32_t rows)
        : suite_(suite), name_(std::move(name)), path_(path), rows_(rows) {}

    // Whether these rows and this path get kernels that an ordinary wide pass has not.
    [[nodiscard]] bool have_own_kernels(const Recipe& recipe) const {
        const std::unique_ptr<Network> network = network_of(recipe);
        const Runner runner(suite_.target, *network);
        return runner.kernels(kWidePlan, rows_) != runner.kernels(kWidePlan, SI_NARROW_ROWS + 1);
    }

    void check(const std::string& name, const Recipe& recipe, Tolerance tolerance) const {
        suite_.check(concat(name_, '/', name), [&] {
            return suite_.expect_reference(*network_of(recipe), script(), tolerance);
        });
    }

    void check_gated(uint32_t rows, Tolerance tolerance) const {
        check("gated", gated(rows, true), tolerance);
        suite_.check(name_ + "/gated/fold", [&] {
            return expect_same_bits(suite_.play(*network_of(gated(rows, true)), script()),
                                    suite_.play(*network_of(gated(rows, false)), script()));
        });
    }

private:
    [[nodiscard]] std::unique_ptr<Network> network_of(const Recipe& recipe) const {
        auto network = std::make_unique<Network>(suite_.traits, recipe, rows_);
        network->paths |= path_;
        network->capacity = rows_;
        return network;
    }
    [[nodiscard]] Script script() const {
        return [this](Runner& runner) { runner.wide(rows_); };
    }

    Suite& suite_;
    std::string name_;
    uint64_t path_;
    uint32_t rows_;
};

void check_eight_bits(Suite& suite, const char* name, uint64_t path, Tolerance tolerance) {
    const Cases cases(suite, name, path, kEightBitRows);
    if (!cases.have_own_kernels(exact_in_fp8)) return;
    cases.check("Q4_K", side_by_side(SI_TYPE_Q4_K, 1280, 36), tolerance);
    cases.check("Q8_0", side_by_side(SI_TYPE_Q8_0, 96, 300), tolerance);
    cases.check_gated(160, tolerance);
    cases.check("declined", declined, kF16Operands);
    if (path == SI_PATH_PREFILL_FP8) cases.check("exact", exact_in_fp8, kF16Operands);
}

}  // namespace

void check_many_rows(Suite& suite) {
    if (suite.traits.max_rows < kEightBitRows) return;
    check_eight_bits(suite, "prefill_int8", SI_PATH_PREFILL_INT8, kInt8Operands);
    check_eight_bits(suite, "prefill_fp8", SI_PATH_PREFILL_FP8, kFp8Operands);

    const Cases cases(suite, "many_rows", 0, suite.traits.max_rows - 131);
    const Recipe large = side_by_side(SI_TYPE_Q8_0, 96, 4100);
    if (!cases.have_own_kernels(large)) return;
    cases.check("Q8_0", large, kF16Operands);
    cases.check_gated(1952, kF16Operands);
}

}  // namespace sparkinfer::conformance

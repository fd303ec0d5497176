// Dense products of so many rows that a backend may rewrite their operands, in 8 or 4 bits if a
// path says so.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "blocks/blocks.h"
#include "blocks/half.h"
#include "conformance/cases/range.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kEightBitRows = 259;
constexpr uint32_t kBothPaths = SI_PATH_PREFILL_INT8 | SI_PATH_PREFILL_FP8;

// Rounding both operands errs by about 1% of a result's size in int8, and by 4% in FP8. A row's
// largest error is three times that, and the largest of all five. A gated product has two errors.
constexpr Tolerance kInt8Operands = {0.04, 0.15};
constexpr Tolerance kFp8Operands = {0.16, 0.6};

si_projection plain(Sketch& plan, const std::string& name, si_type type, int32_t input,
                    uint32_t rows) {
    return {plan.product(name, type, input, rows), kNoProduct, SI_NONE, plan.output(name, rows)};
}

// Two products share an input. The second has too few outputs for a whole panel.
Recipe side_by_side(si_type type, uint32_t columns, uint32_t rows) {
    return [=](Sketch& plan) {
        const int32_t x = plan.packed(plan.input("x", columns), type);
        si_projection summed = plain(plan, "summed", type, x, rows);
        summed.residual = plan.input("residual", rows, fill_between(-0.1F, 0.1F));
        plan.add_matmul({summed, plain(plan, "small", SI_TYPE_Q5_0, x, 20)}, kBothPaths);
    };
}

Recipe gated(uint32_t rows, bool memo) {
    return [=](Sketch& plan) {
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

void exact_in_fp8(Sketch& plan) {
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
void declined(Sketch& plan) {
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

// Each block is a 6 and other E2M1 values under one scale of the type, so that nothing is rounded.
// A `blur` moves those others by up to that share of the way to a neighbour.
Fill fill_exact_in_fp4(si_type type, float blur) {
    return [=](Random& random, std::span<float> row) {
        constexpr float kLevels[] = {-0.5F, 0, 0.5F, 1, 1.5F, 2, 3, 4, 6, 6};
        const uint32_t size = type == SI_TYPE_MXFP4 ? 32 : 16;
        const int exponent = static_cast<int>(random.below(3)) - 7;
        for (size_t first = 0; first < row.size(); first += size) {
            const uint32_t eighths = 8 + (type == SI_TYPE_MXFP4 ? 0 : random.below(8)),
                           largest = random.below(size);
            const float scale = std::ldexp(static_cast<float>(eighths),
                                           exponent - static_cast<int>(random.below(4)));
            for (uint32_t i = 0; i < size; ++i) {
                const uint32_t level = 1 + random.below(8),
                               neighbour = level - 1 + 2 * random.below(2);
                const float value =
                    std::lerp(kLevels[level], kLevels[neighbour], blur * random.between(0, 1));
                row[first + i] =
                    (random.below(2) == 0 ? scale : -scale) * (i == largest ? 6 : value);
            }
        }
    };
}

Recipe fp4_summed(si_type type, uint32_t columns, uint32_t rows, float blur = 0) {
    return [=](Sketch& plan) {
        si_projection summed =
            plain(plan, "y", type, plan.input("x", columns, fill_exact_in_fp4(type, blur)), rows);
        summed.residual = plan.input("residual", rows, fill_between(-0.1F, 0.1F));
        plan.add_matmul({summed}, SI_PATH_PREFILL_FP4);
    };
}

Recipe fp4_gated(si_type type, bool memo) {
    return [=](Sketch& plan) {
        constexpr uint32_t kRows = 160;
        const int32_t x = plan.input("x", 64, fill_exact_in_fp4(type, 0));
        const si_product gate = plan.product("gate", type, x, kRows);
        const si_product up = plan.product("up", type, memo ? gate.input : x, kRows);
        plan.add_matmul({{gate, up, SI_NONE, plan.output("y", kRows)}}, SI_PATH_PREFILL_FP4);
    };
}

// Inputs that FP4 would round, for products that must not take it.
void declined_by_fp4(Sketch& plan) {
    const int32_t x = plan.input("x", 64);
    const si_product gate = plan.product("gate", SI_TYPE_MXFP4, x, 32),
                     up = plan.product("up", SI_TYPE_NVFP4, x, 32);
    plan.add_matmul({{gate, up, SI_NONE, plan.output("unlike", 32)},
                     plain(plan, "other", SI_TYPE_IQ4_NL, x, 24)},
                    SI_PATH_PREFILL_FP4);
    plan.add_matmul({plain(plan, "uncovered", SI_TYPE_MXFP4, x, 24)});
}

class Cases {
public:
    Cases(Suite& suite, std::string name, uint64_t path, uint32_t rows)
        : suite_(suite), name_(std::move(name)), path_(path), rows_(rows) {}

    // Whether these rows and this path get kernels that an ordinary wide pass has not.
    [[nodiscard]] bool have_own_kernels(const Recipe& recipe) const {
        const std::unique_ptr<Network> network = network_of(recipe);
        const Runner runner(suite_.target, *network);
        return runner.kernels(kWidePlan, rows_) != runner.kernels(kWidePlan, SI_RUN_ROWS + 1);
    }

    void check(const std::string& name, const Recipe& recipe, Tolerance tolerance) const {
        suite_.check(concat(name_, '/', name), [&] {
            return suite_.expect_reference(*network_of(recipe), script(), tolerance);
        });
    }

    // The backend, given one recipe, must agree with the reference given the other.
    void check_against(const std::string& name, const Recipe& recipe, const Recipe& expected,
                       Tolerance tolerance) const {
        suite_.check(concat(name_, '/', name), [&] {
            return expect_close(suite_.play(*network_of(recipe), script()),
                                Suite::play_reference(*network_of(expected), script()), tolerance);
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
    cases.check("range", gated_beyond_f16(SI_TYPE_BF16, 0x1p24F, 160, path), tolerance);
    cases.check("declined", declined, kF16Operands);
    if (path == SI_PATH_PREFILL_INT8)
        cases.check("IQ3_S", side_by_side(SI_TYPE_IQ3_S, 256, 20), tolerance);
    if (path == SI_PATH_PREFILL_FP8) cases.check("exact", exact_in_fp8, kF16Operands);
}

void check_four_bits(Suite& suite) {
    const Cases cases(suite, "prefill_fp4", SI_PATH_PREFILL_FP4, kEightBitRows);
    if (!cases.have_own_kernels(fp4_summed(SI_TYPE_MXFP4, 64, 4))) return;
    for (const si_type type : {SI_TYPE_MXFP4, SI_TYPE_NVFP4}) {
        const std::string name = type_name(type);
        cases.check(name + "/wide", fp4_summed(type, 192, 300), kF32Sums);
        cases.check(name + "/long", fp4_summed(type, type == SI_TYPE_MXFP4 ? 1056 : 1088, 20),
                    kF32Sums);
        cases.check_against(name + "/rounding", fp4_summed(type, 128, 20, 0.48F),
                            fp4_summed(type, 128, 20), kF32Sums);
        cases.check(name + "/gated", fp4_gated(type, type == SI_TYPE_NVFP4), kF32Sums);
    }
    cases.check("declined", declined_by_fp4, kF16Operands);
}

// A type that is slow to decode may be rewritten for fewer rows than the others.
void check_slow_type(Suite& suite) {
    const Cases cases(suite, "many_rows", 0, kEightBitRows);
    const Recipe generic = side_by_side(SI_TYPE_IQ2_XS, 512, 36);
    if (cases.have_own_kernels(generic)) cases.check("IQ2_XS", generic, kF16Operands);
}

}  // namespace

void check_many_rows(Suite& suite) {
    if (suite.traits.max_rows < kEightBitRows) return;
    check_eight_bits(suite, "prefill_int8", SI_PATH_PREFILL_INT8, kInt8Operands);
    check_eight_bits(suite, "prefill_fp8", SI_PATH_PREFILL_FP8, kFp8Operands);
    check_four_bits(suite);
    check_slow_type(suite);

    const Cases cases(suite, "many_rows", 0, suite.traits.max_rows - 131);
    const Recipe large = side_by_side(SI_TYPE_Q8_0, 96, 4100);
    if (!cases.have_own_kernels(large)) return;
    cases.check("Q8_0", large, kF16Operands);
    cases.check_gated(1952, kF16Operands);
    cases.check("range/huge", gated_beyond_f16(SI_TYPE_Q8_0, 0x1p20F, 1952), kF16Operands);
    cases.check("range/tiny", gated_beyond_f16(SI_TYPE_BF16, 0x1p-24F, 1952), kF16Operands);
}

}  // namespace sparkinfer::conformance

// The vector sets' products, called directly. The emulated sets and Arm run these too.
#include "cpu/products.h"

#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "cpu/kernel_choice.h"
#include "cpu/known_answers.h"
#include "cpu/scalar_maths.h"
#include "platform/cpu_features.h"
#include "skip.h"

using namespace sparkinfer;
using namespace sparkinfer::cpu;

namespace {

constexpr uint32_t kInputs = 37;

std::vector<Kernels> vector_kernels() {
    std::vector<Kernels> sets;
    if (cpu_has_avx2()) sets.push_back(choose_kernels(SI_KERNELS_AVX2, false).kernels);
    if (cpu_has_avx_vnni()) sets.push_back(choose_kernels(SI_KERNELS_AVX_VNNI, false).kernels);
    if (cpu_has_avx512()) sets.push_back(choose_kernels(SI_KERNELS_AVX512, false).kernels);
    if (cpu_has_amx() || cpu_has_neon_dot()) {
        const KernelChoice best = choose_kernels(SI_KERNELS_BEST, true);
        REQUIRE(best.notice == "");
        sets.push_back(best.kernels);
    }
    if (sets.empty()) skip_because("this CPU has no vector set");
    return sets;
}

template <class Test>
void for_each_set_and_type(const Test& test) {
    for (const Kernels& kernels : vector_kernels()) {
        for (const TypeTraits& traits : kTypes) {
            if (!is_quantised(traits.type)) continue;
            INFO(std::string(kernels.name), " ", std::string(traits.name));
            test(kernels, traits);
        }
    }
}

// A copy that ends where its mapping does, as a file's last tensor may.
class Fenced {
public:
    explicit Fenced(const std::vector<std::byte>& bytes)
        : page_(sysconf(_SC_PAGESIZE)), size_((divide_up(bytes.size(), page_) + 1) * page_) {
        start_ = static_cast<std::byte*>(
            mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        REQUIRE(mprotect(start_ + size_ - page_, page_, PROT_NONE) == 0);
        data = start_ + size_ - page_ - bytes.size();
        std::ranges::copy(bytes, data);
    }
    Fenced(const Fenced&) = delete;
    Fenced& operator=(const Fenced&) = delete;
    ~Fenced() { munmap(start_, size_); }

    std::byte* data;

private:
    size_t page_, size_;
    std::byte* start_;
};

// By input and then row.
std::vector<float> multiply(const Inputs& inputs, const si_weight& shape, const std::byte* weights,
                            bool interleaved, size_t first, uint32_t count) {
    std::vector<float> tile((count + 1) * kTileRows, std::numeric_limits<float>::quiet_NaN());
    std::memset(inputs.scratch.data(), 0xff, inputs.kernels.multiply_scratch_bytes(shape.columns));
    inputs.multiply(shape, weights, interleaved, first, count, tile.data());
    CHECK(std::isnan(tile[size_t{count} * kTileRows]));
    std::vector<float> products;
    for (size_t i = 0; i < count; ++i) {
        products.insert(products.end(), &tile[i * kTileRows], &tile[i * kTileRows + shape.rows]);
    }
    return products;
}

// The largest error against sums in double precision, as a share of the sum of the terms' sizes.
double worst_error(const std::vector<float>& products, const si_weight& shape,
                   const std::vector<std::byte>& weights, std::vector<float> inputs) {
    for (size_t first = 0; is_quantised(shape.type) && first < inputs.size(); first += kQ8Block) {
        int8_t codes[kQ8Block];
        const float scale = quantise_block(&inputs[first], codes);
        for (size_t i = 0; i < kQ8Block; ++i) inputs[first + i] = scale * codes[i];
    }
    double worst = 0;
    std::vector<float> row(shape.columns);
    for (size_t r = 0; r < shape.rows; ++r) {
        dequantise_row(shape.type, &weights[r * row_bytes(shape.type, shape.columns)], row.data(),
                       row.size());
        for (size_t i = 0; i < products.size() / shape.rows; ++i) {
            double sum = 0, size = 0;
            for (size_t c = 0; c < row.size(); ++c) {
                const double term = double{row[c]} * inputs[i * row.size() + c];
                sum += term;
                size += std::abs(term);
            }
            const double error = std::abs(products[i * shape.rows + r] - sum) / size;
            if (std::isnan(error)) return error;
            worst = std::max(worst, error);
        }
    }
    return worst;
}

// A few F32 roundings of each term.
constexpr double kBound = 1e-6;

// Sets every bit that leaves the block's values moderate.
void saturate(const TypeTraits& traits, std::byte* block) {
    std::vector<float> values(traits.block_values);
    for (size_t i = 0; i < traits.block_bytes; ++i) {
        const std::byte old = std::exchange(block[i], std::byte{0xff});
        dequantise_row(traits.type, block, values.data(), values.size());
        if (!std::ranges::all_of(values, [](float x) { return std::abs(x) < 100; }) ||
            values[0] == 0) {
            block[i] = old;
        }
    }
}

}  // namespace

TEST_CASE("a product is right, and has the same bits beside any other inputs and in both layouts") {
    for_each_set_and_type([](const Kernels& kernels, const TypeTraits& traits) {
        // A whole panel and a block more.
        const uint32_t columns = kLargeBlock + traits.block_values;
        const std::vector<float> values = random_inputs(kInputs, columns);
        const Inputs inputs(kernels, values, matrix_shape(traits.type, 1, columns));
        for (const uint32_t rows : {1U, 19U, kTileRows}) {
            const si_weight shape = matrix_shape(traits.type, rows, columns);
            conformance::Random random(traits.name);
            const std::vector<std::byte> bytes = conformance::random_matrix(random, shape);
            const Fenced file(bytes);
            const std::vector<float> all = multiply(inputs, shape, file.data, false, 0, kInputs);
            CHECK(worst_error(all, shape, bytes, values) < kBound);

            const auto expect_parts = [&](const std::byte* weights, bool interleaved) {
                for (const uint32_t count : {1, 2, 3, 4, 6, 7, 16}) {
                    INFO(rows, " rows, ", count, " inputs, interleaved: ", interleaved);
                    const auto part = multiply(inputs, shape, weights, interleaved, count, count);
                    CHECK(std::memcmp(part.data(), &all[size_t{count} * rows],
                                      part.size() * sizeof(float)) == 0);
                }
            };
            expect_parts(file.data, false);
            if (can_interleave(shape)) {
                expect_parts(Fenced(interleaved_copy(shape, kernels.strip_rows, bytes)).data, true);
            }
        }
    });
}

TEST_CASE("a product of floats is right, and has the same bits beside any other inputs") {
    constexpr uint32_t kCount = 13;
    for (const Kernels& kernels : vector_kernels()) {
        for (const si_type type : {SI_TYPE_F32, SI_TYPE_F16, SI_TYPE_BF16}) {
            // Less than a vector, and several stretches with and without a part of one.
            for (const uint32_t columns : {3U, 2048U, 2048U + 70}) {
                INFO(std::string(kernels.name), " ", std::string(type_name(type)), " ", columns);
                const si_weight shape = matrix_shape(type, 19, columns);
                conformance::Random random("weights");
                const std::vector<std::byte> bytes = conformance::random_matrix(random, shape);
                const Fenced file(bytes);
                const std::vector<float> values = random_inputs(kCount, columns);
                const Inputs inputs(kernels, values, shape);
                const std::vector<float> all = multiply(inputs, shape, file.data, false, 0, kCount);
                CHECK(worst_error(all, shape, bytes, values) < kBound);
                for (const uint32_t count : {1, 2, 5, 6}) {
                    const auto part = multiply(inputs, shape, file.data, false, count, count);
                    CHECK(std::equal(part.begin(), part.end(), &all[size_t{count} * shape.rows]));
                }
            }
        }
    }
}

TEST_CASE("every entry of a grid is looked up right") {
    // These blocks name each of 2,048 entries sixteen times on average.
    const uint32_t columns = 32 * kLargeBlock;
    for (const Kernels& kernels : vector_kernels()) {
        for (const si_type type : {SI_TYPE_IQ1_S, SI_TYPE_IQ1_M, SI_TYPE_IQ2_XXS, SI_TYPE_IQ2_XS,
                                   SI_TYPE_IQ2_S, SI_TYPE_IQ3_XXS, SI_TYPE_IQ3_S}) {
            INFO(std::string(kernels.name), " ", std::string(type_name(type)));
            const si_weight shape = matrix_shape(type, kTileRows, columns);
            conformance::Random random("weights");
            const std::vector<std::byte> bytes = conformance::random_matrix(random, shape);
            const std::vector<float> values = random_inputs(1, columns);
            const auto products =
                multiply(Inputs(kernels, values, shape), shape, bytes.data(), false, 0, 1);
            CHECK(worst_error(products, shape, bytes, values) < kBound);
        }
    }
}

TEST_CASE("inputs may be in any order") {
    for (const Kernels& kernels : vector_kernels()) {
        const si_weight shape = matrix_shape(SI_TYPE_Q4_K, kTileRows, kLargeBlock);
        conformance::Random random("weights");
        const std::vector<std::byte> bytes = conformance::random_matrix(random, shape);
        Inputs inputs(kernels, random_inputs(kInputs, shape.columns), shape);
        const auto products = [&] {
            return multiply(inputs, shape, bytes.data(), false, 0, kInputs);
        };
        std::vector<float> expected = products();
        for (const size_t input : {20, 9}) {
            std::swap(inputs.list[input], inputs.list[input + 2]);
            std::swap_ranges(&expected[input * kTileRows], &expected[(input + 1) * kTileRows],
                             &expected[(input + 2) * kTileRows]);
            CHECK(products() == expected);
        }
    }
}

TEST_CASE("the largest codes overflow no partial sum") {
    for_each_set_and_type([](const Kernels& kernels, const TypeTraits& traits) {
        const si_weight shape = matrix_shape(traits.type, 1, traits.block_values);
        conformance::Random random(traits.name);
        std::vector<std::byte> bytes = conformance::random_matrix(random, shape);
        saturate(traits, bytes.data());
        if (traits.type == SI_TYPE_Q8_0) std::fill(bytes.begin() + 2, bytes.end(), std::byte{127});
        for (const float sign : {1.0F, -1.0F}) {
            const std::vector<float> values(size_t{kInputs} * shape.columns, sign);
            const Inputs inputs(kernels, values, shape);
            for (const uint32_t count : {1U, kInputs}) {
                const auto products = multiply(inputs, shape, bytes.data(), false, 0, count);
                CHECK(worst_error(products, shape, bytes, values) < kBound);
            }
        }
    });
}

TEST_CASE("the check at start-up passes a sound set, and names what a faulty one gets wrong") {
    for (Kernels kernels : vector_kernels()) {
        CHECK(check_known_answers(kernels) == "");
        kernels.name = "faulty";
        kernels.strip_rows /= 2;
        CHECK(check_known_answers(kernels).starts_with("the faulty kernels gave wrong Q4_0"));
    }
}

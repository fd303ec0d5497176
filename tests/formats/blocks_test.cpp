#include "blocks/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <span>

#include "common/rotation.h"
#include "platform/scratch.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

namespace {

float f16_by_definition(uint32_t bits) {
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const auto fraction = static_cast<float>(bits & 1023);
    const float magnitude = exponent == 0   ? std::ldexp(fraction, -24)
                            : exponent < 31 ? std::ldexp(1024 + fraction, exponent - 25)
                            : fraction == 0 ? INFINITY
                                            : NAN;
    return bits & 0x8000 ? -magnitude : magnitude;
}

// Value `i` of a block, from byte offsets alone.
float value_by_definition(si_type type, const uint8_t* block, int i) {
    const auto half = [&](int at) { return f16_by_definition(block[at] | block[at + 1] << 8); };
    // Number `i` of `bits` bits, in a field packed in runs of `run` bytes.
    const auto field = [&](int at, int bits, int run) {
        const int per_byte = 8 / bits;
        return block[at + run * (i / (per_byte * run)) + i % run] >> bits * (i / run % per_byte) &
               ((1 << bits) - 1);
    };
    const auto grouped = [&](int code) {
        const uint8_t* a = block + 4 + i / 32 % 4;
        const int scale = i < 128 ? a[0] % 64 : a[8] % 16 + 16 * (a[0] / 64);
        const int min = i < 128 ? a[4] % 64 : a[8] / 16 + 16 * (a[4] / 64);
        return half(0) * scale * code - half(2) * min;
    };
    switch (type) {
        case SI_TYPE_Q8_0: return half(0) * static_cast<int8_t>(block[2 + i]);
        case SI_TYPE_Q4_0: return half(0) * (field(2, 4, 16) - 8);
        case SI_TYPE_Q4_1: return half(0) * field(4, 4, 16) + half(2);
        case SI_TYPE_Q5_0: return half(0) * (field(6, 4, 16) + 16 * field(2, 1, 1) - 16);
        case SI_TYPE_Q5_1: return half(0) * (field(8, 4, 16) + 16 * field(4, 1, 1)) + half(2);
        case SI_TYPE_Q4_K: return grouped(field(16, 4, 32));
        case SI_TYPE_Q5_K: return grouped(field(48, 4, 32) + 16 * field(16, 1, 32));
        default:
            return half(208) * static_cast<int8_t>(block[192 + i / 16]) *
                   (field(0, 4, 64) + 16 * field(128, 2, 32) - 32);
    }
}

bool same(float a, float b) {
    return a == b || (std::isnan(a) && std::isnan(b));
}

std::vector<float> round_trip(si_type type, const std::vector<float>& values) {
    std::vector<uint8_t> row(row_bytes(type, values.size()), 0xff);
    quantise_row(type, values.data(), row.data(), values.size());
    std::vector<float> result(values.size(), NAN);
    dequantise_row(type, row.data(), result.data(), result.size());
    return result;
}

double rms_error(si_type type, const std::vector<float>& values) {
    const std::vector<float> result = round_trip(type, values);
    double sum = 0;
    for (size_t i = 0; i < values.size(); ++i) sum += std::pow(result[i] - values[i], 2);
    return std::sqrt(sum / values.size());
}

template <class Distribution>
std::vector<float> draw(Distribution distribution) {
    std::mt19937 random(1);
    std::vector<float> values(1 << 17);
    for (float& value : values) value = distribution(random);
    return values;
}

}  // namespace

TEST_CASE("F16 converts exactly, and rounds to nearest even") {
    int wrong = 0;
    for (uint32_t bits = 0; bits < 65536; ++bits) {
        const float value = f16_by_definition(bits);
        wrong += !same(f16_to_f32(bits), value);
        if (!std::isfinite(value)) {
            wrong += !same(f16_by_definition(f32_to_f16(value)), value);
            continue;
        }
        const float next = (bits & 0x7fff) == 0x7bff ? std::copysign(65536.0F, value)
                                                     : f16_by_definition(bits + 1);
        const float middle = (value + next) / 2;
        wrong += f32_to_f16(value) != bits;
        wrong += f32_to_f16(std::nextafter(middle, value)) != bits;
        wrong += f32_to_f16(middle) != bits + bits % 2;
        wrong += f32_to_f16(std::nextafter(middle, next)) != bits + 1;
    }
    CHECK(wrong == 0);
}

TEST_CASE("BF16 rounds to nearest even, and keeps NaN") {
    CHECK(round_trip(SI_TYPE_BF16, {-1.5F, 257, 259, 257.5F}) ==
          std::vector<float>{-1.5F, 256, 260, 258});
    CHECK(std::isnan(bf16_to_f32(f32_to_bf16(std::bit_cast<float>(0x7f800001)))));
}

TEST_CASE("random blocks at an odd address decode as the format defines") {
    const std::pair<si_type, uint32_t> sizes[] = {
        {SI_TYPE_Q4_0, 18}, {SI_TYPE_Q4_1, 20},  {SI_TYPE_Q5_0, 22},  {SI_TYPE_Q5_1, 24},
        {SI_TYPE_Q8_0, 34}, {SI_TYPE_Q4_K, 144}, {SI_TYPE_Q5_K, 176}, {SI_TYPE_Q6_K, 210}};
    std::mt19937 random(1);
    for (const auto& entry : sizes) {
        const si_type type = entry.first;
        INFO(std::string(type_name(type)));
        REQUIRE(block_bytes(type) == entry.second);
        const size_t count = 37 * block_values(type);
        std::vector<uint8_t> bytes(1 + row_bytes(type, count));
        std::ranges::generate(bytes, random);
        std::vector<float> values(count + 1, 12345);
        dequantise_row(type, &bytes[1], values.data(), count);
        int wrong = 0;
        for (size_t i = 0; i < count; ++i) {
            const uint8_t* block = &bytes[1 + i / block_values(type) * entry.second];
            wrong += !same(values[i], value_by_definition(type, block, i % block_values(type)));
        }
        CHECK(wrong == 0);
        CHECK(values[count] == 12345);
    }
}

TEST_CASE("Q8_0 is within half a step of each value, even with a subnormal scale") {
    for (const float deviation : {100.0F, 0.02F, 1e-4F, 1e-7F}) {
        const auto values = draw(std::normal_distribution<float>(0, deviation));
        const auto result = round_trip(SI_TYPE_Q8_0, values);
        int wrong = 0;
        for (size_t first = 0; first < values.size(); first += 32) {
            float largest = 0;
            for (size_t i = first; i < first + 32; ++i)
                largest = std::max(largest, std::abs(values[i]));
            const float step = largest / 127 * 1.001F + 0x1p-24F;
            for (size_t i = first; i < first + 32; ++i)
                wrong += !(std::abs(result[i] - values[i]) <= step / 2);
        }
        CHECK(wrong == 0);
    }
}

// The bounds are llama.cpp's errors over the standard deviation, measured as in docs/formats.md.
TEST_CASE("Q4_K errs no more than llama.cpp's") {
    CHECK(rms_error(SI_TYPE_Q4_K, draw(std::normal_distribution<float>(0, 0.02F))) < 0.0713 * 0.02);
    CHECK(rms_error(SI_TYPE_Q4_K, draw(std::uniform_real_distribution<float>(-1, 1))) <
          0.0546 / std::sqrt(3));
}

TEST_CASE("Q4_K keeps values that it can hold") {
    CHECK(rms_error(SI_TYPE_Q4_K, std::vector<float>(256, 0)) == 0);
    CHECK(rms_error(SI_TYPE_Q4_K, std::vector<float>(256, 3)) < 3e-3);
    CHECK(rms_error(SI_TYPE_Q4_K, std::vector<float>(256, -3)) < 3e-3);
    CHECK(rms_error(SI_TYPE_Q4_K, draw(std::uniform_int_distribution<int>(-1, 1))) < 1e-3);
    std::vector<float> on_grid;
    for (int group = 0; group < 8; ++group) {
        for (int i = 0; i < 32; ++i) on_grid.push_back((63 - 7 * group) * (i % 16) - 8 * 9 * group);
    }
    CHECK(rms_error(SI_TYPE_Q4_K, on_grid) == 0);
}

TEST_CASE("the rotation gives the format's test values") {
    const auto hex = [](const rotation::Signs& signs) {
        std::string text;
        for (const uint8_t byte : std::bit_cast<std::array<uint8_t, sizeof signs>>(signs)) {
            text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
        }
        return text;
    };
    CHECK(hex(rotation::kBefore) ==
          "6f431f7edba4cc7df732616531ea6134acf88f3f38308757889d933fa3258e40");
    CHECK(hex(rotation::kAfter) ==
          "61b35e61a484ab8e3bc0812461c61c51b819d43a93ecf3be71423aeee9af0f39");
    std::vector<float> values(rotation::kSize);
    std::iota(values.begin(), values.end(), 0);
    rotation::rotate(values.data());
    CHECK(std::vector{values[0], values[1], values[2], values[3], values[255]} ==
          std::vector<float>{-56.25, 53.75, -159.25, -62.75, 12});
}

TEST_CASE("MQ4V2 errs less than a grid from each half's least value to its greatest") {
    std::vector<float> values = draw(std::student_t_distribution<float>(5));
    std::fill_n(values.begin(), rotation::kSize, 0);
    const std::vector<float> result = round_trip(SI_TYPE_MQ4V2, values);
    double ours = 0;
    double plain = 0;
    for (size_t first = 0; first < values.size(); first += 128) {
        if (first % rotation::kSize == 0) rotation::rotate(&values[first]);
        const auto [low, high] = std::ranges::minmax(std::span(&values[first], 128));
        for (size_t i = first; i < first + 128; ++i) {
            ours += std::pow(result[i] - values[i], 2);
            if (high > low)
                plain += std::pow(std::remainder(values[i] - low, (high - low) / 15), 2);
        }
    }
    CHECK(std::sqrt(ours / plain) < 0.95);
}

TEST_CASE("what cannot be quantised is an error") {
    for (const si_type type : {SI_TYPE_Q8_0, SI_TYPE_Q4_K, SI_TYPE_MQ4V2}) {
        for (const float bad : {NAN, -INFINITY, 1e30F}) {
            std::vector<float> values(512, 1);
            values[300] = bad;
            check_error([&] { round_trip(type, values); }, SI_BAD_MODEL, {"not finite"});
        }
    }
    check_error([] { round_trip(SI_TYPE_Q6_K, std::vector<float>(256)); }, SI_UNSUPPORTED,
                {"Q6_K"});
}

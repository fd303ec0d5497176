#include "hip/matrix_check.h"

#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "common/codebooks.h"
#include "common/mxfp8.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

constexpr std::array kKindNames = {"signed 8-bit", "unsigned 8-bit", "16-bit", "FP8"};

// Floats are whole numbers up to 7, so that every sum is exact in any order.
int32_t small_number(std::minstd_rand& random) {
    return static_cast<int32_t>(random() % 15) - 7;
}

uint32_t half_bits(int32_t number) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
    return number == 0 ? 0 : (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112U << 23)) >> 13;
}

struct Word {
    uint32_t bits = 0;
    std::array<int32_t, 4> values{};
};

Word draw_word(MatrixKind kind, std::minstd_rand& random) {
    Word word;
    for (uint32_t i = 0; i < (kind == kHalves ? 2U : 4U); ++i) {
        int32_t& value = word.values.at(i);
        if (kind == kHalves) {
            word.bits |= half_bits(value = small_number(random)) << (16 * i);
        } else if (kind == kFp8Bytes) {
            value = small_number(random);
            word.bits |= uint32_t{mxfp8::to_e4m3(static_cast<float>(value))} << (8 * i);
        } else {
            value = static_cast<int32_t>(random() % 256) - (kind == kSignedBytes ? 128 : 0);
            word.bits |= (static_cast<uint32_t>(value) & 255) << (8 * i);
        }
    }
    return word;
}

uint32_t sum_bits(MatrixKind kind, int32_t sum) {
    return kind == kHalves || kind == kFp8Bytes ? std::bit_cast<uint32_t>(static_cast<float>(sum))
                                                : static_cast<uint32_t>(sum);
}

// A wrong layout is off by 0.5 or more, and how a card rounds is not the question.
bool is_near(float result, float answer) {
    return std::abs(result - answer) < 0.25F;
}

// Fills in one call's operands, and its results in `answers`. kernels/wave.cuh has the layout.
void pose_call(MatrixKind kind, std::minstd_rand& random, MatrixProbe& probe,
               MatrixProbe& answers) {
    std::array<std::array<Word, 6>, kLanes> words;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
        MatrixProbe::Fragments& mine = probe.fragments[kind][lane];
        for (uint32_t i = 0; i < 6; ++i) {
            words[lane][i] =
                draw_word(i >= 4 && kind == kUnsignedBytes ? kSignedBytes : kind, random);
            (i < 4 ? mine.a[i] : mine.b[i - 4]) = words[lane][i].bits;
        }
    }
    for (uint32_t cell = 0; cell < 4 * kLanes; ++cell) {
        const uint32_t lane = cell / 4, i = cell % 4, column = lane % 4 * 2 + i % 2;
        int32_t sum = small_number(random);
        probe.fragments[kind][lane].sums[i] = sum_bits(kind, sum);
        for (uint32_t k = 0; k < 32; ++k) {
            const uint32_t t = k / 4 % 4, far = k / 16;
            sum += words[lane / 4 * 4 + t][i / 2 + 2 * far].values[k % 4] *
                   words[4 * column + t][4 + far].values[k % 4];
        }
        answers.fragments[kind][lane].sums[i] = sum_bits(kind, sum);
    }
}

// kernels/formats/fp4.cuh has the tile's layout.
void pose_scaled_product(std::minstd_rand& random, MatrixProbe& probe, MatrixProbe& answers) {
    constexpr uint32_t kCodeBytes = kStripRows * kTileColumns / 2, kOne = 127;
    ScaledTile& input = probe.scaled_input;
    for (uint8_t& code : input.codes)
        code = mxfp8::to_e4m3(static_cast<float>(small_number(random)));
    for (uint8_t& exponent : input.exponents) exponent = kOne + random() % 2;
    for (uint32_t i = 0; i < sizeof probe.scaled_weights; ++i) {
        probe.scaled_weights[i] = i < kCodeBytes ? random() % 256 : kOne + random() % 2;
    }
    for (uint32_t cell = 0; cell < kStripRows * kTileColumns; ++cell) {
        const uint32_t row = cell / kTileColumns, k = cell % kTileColumns, block = k / kBlock;
        const uint32_t lane = row % 8 * 4 + k / 8 % 4, word = block % 2 * 2 + k / 4 % 2;
        const uint32_t nibble = ((block / 2 * kLanes + lane) * 4 + word) * 8 + row / 8 * 4 + k % 4;
        const uint32_t code = probe.scaled_weights[nibble / 2] >> (nibble % 2 * 4) & 15;
        const uint32_t exponent = probe.scaled_weights[kCodeBytes + row % 8 * 16 + block / 2 * 4 +
                                                       row / 8 * 2 + block % 2];
        answers.scaled_sums[row] += static_cast<float>(codebooks::kDoubledE2m1[code]) / 2 *
                                    mxfp8::scale(exponent) * mxfp8::from_e4m3(input.codes[k]) *
                                    mxfp8::scale(input.exponents[block]);
    }
}

}  // namespace

std::string matrix_fault(Driver& driver) {
    const auto probe = std::make_unique<MatrixProbe>(), answers = std::make_unique<MatrixProbe>();
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the same test every time
    for (uint32_t kind = 0; kind < kMatrixKinds; ++kind) {
        pose_call(static_cast<MatrixKind>(kind), random, *probe, *answers);
    }
    pose_scaled_product(random, *probe, *answers);

    const Resource memory = driver.allocate(sizeof(MatrixProbe));
    driver.upload(memory.get(), probe.get(), sizeof(MatrixProbe));
    driver.launch(Launch::of<Kernel::check_matrices>(
        {{}, kLanes}, {{}, static_cast<MatrixProbe*>(memory.get())}));
    driver.download(probe.get(), memory.get(), sizeof(MatrixProbe));

    for (uint32_t cell = 0; cell < kMatrixKinds * kLanes * 4; ++cell) {
        const uint32_t kind = cell / 4 / kLanes, lane = cell / 4 % kLanes;
        const uint32_t result = probe->fragments[kind][lane].sums[cell % 4],
                       answer = answers->fragments[kind][lane].sums[cell % 4];
        if (kind < kHalves ? result != answer
                           : !is_near(std::bit_cast<float>(result), std::bit_cast<float>(answer))) {
            return concat("the ", kKindNames.at(kind),
                          " matrix instruction gave a wrong sum in lane ", lane);
        }
    }
    for (uint32_t row = 0; row < kStripRows && driver.limits().has_scaled_experts; ++row) {
        if (!is_near(probe->scaled_sums[row], answers->scaled_sums[row])) {
            return concat("the block-scaled matrix instruction gave a wrong sum in row ", row);
        }
    }
    return "";
}

}  // namespace sparkinfer::gpu

// Comparisons of traces. Each throws an Error that describes the first mismatch, or else returns
// a line on how close the two were.
#pragma once

#include "conformance/runner.h"

namespace sparkinfer::conformance {

// A row's error is its largest |actual - expected| / (|expected| + the output's root mean square).
// Half of an output's rows must be within `typical`, and all within `worst`.
struct Tolerance {
    double typical, worst;
};

// Copies and single products, which may differ by an F32 rounding or two.
constexpr Tolerance kExact = {5e-7, 5e-7};
// F32 sums of up to a few thousand terms in another order err by 2^-24 * sqrt(terms), about 4e-6.
// That is multiplied by the cancellation of block offsets, and by the tail of many results.
constexpr Tolerance kF32Sums = {5e-5, 1e-4};
// Operands rounded to F16 for matrix instructions: a few times 2^-11 each, with the same tail.
constexpr Tolerance kF16Operands = {4e-3, 1e-2};

// A value that both sides compute and then quantise now and then falls on either side of a rounding
// boundary. That moves one term by 1/127 of its block's largest, in a few rows only.
constexpr Tolerance requantised(Tolerance tolerance) {
    return {tolerance.typical, 3e-2};
}

std::string number_text(double number, int digits = 8);

std::string expect_close(const Trace& actual, const Trace& expected, Tolerance tolerance);
std::string expect_same_bits(const Trace& actual, const Trace& expected);

}  // namespace sparkinfer::conformance

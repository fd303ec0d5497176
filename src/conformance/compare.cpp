#include "conformance/compare.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

using Rows = Trace::mapped_type;

[[noreturn]] void mismatch(const std::string& name, Place place, size_t column, float actual,
                           float expected, const std::string& remark) {
    fail(SI_NUMERIC, name, ", sequence ", place.sequence, ", position ", place.position,
         ", column ", column, ": ", number_text(actual), " instead of ", number_text(expected),
         remark);
}

const Rows& matching_rows(const Trace& actual, const std::string& name, const Rows& expected) {
    const auto found = actual.find(name);
    if (found == actual.end() ||
        !std::ranges::equal(found->second, expected, {}, &Rows::value_type::first,
                            &Rows::value_type::first)) {
        fail(SI_INTERNAL, "the two runs have different rows of ", name);
    }
    return found->second;
}

double root_mean_square(const Rows& rows) {
    double squares = 0;
    double count = 0;
    for (const auto& [place, row] : rows) {
        for (const double value : row) squares += value * value;
        count += static_cast<double>(row.size());
    }
    return std::sqrt(squares / count);
}

}  // namespace

std::string number_text(double number, int digits) {
    char buffer[32];
    return {
        buffer,
        std::to_chars(buffer, std::end(buffer), number, std::chars_format::general, digits).ptr};
}

std::string expect_close(const Trace& actual, const Trace& expected, Tolerance tolerance) {
    if (expected.empty()) fail(SI_INTERNAL, "the case recorded nothing");
    Tolerance seen{0, 0};
    for (const auto& [name, expected_rows] : expected) {
        const Rows& actual_rows = matching_rows(actual, name, expected_rows);
        const double scale = root_mean_square(expected_rows);
        std::vector<double> row_errors;
        for (const auto& [place, row] : expected_rows) {
            const std::vector<float>& other = actual_rows.at(place);
            double& row_error = row_errors.emplace_back();
            for (size_t i = 0; i < row.size(); ++i) {
                const double error = std::abs(other[i] - row[i]) / (std::abs(row[i]) + scale);
                if (std::isnan(error) || error > tolerance.worst) {
                    mismatch(name, place, i, other[i], row[i],
                             concat(" (error ", number_text(error, 2), ", allowed ",
                                    number_text(tolerance.worst), ')'));
                }
                row_error = std::max(row_error, error);
            }
        }
        std::ranges::sort(row_errors);
        const double median = row_errors[(row_errors.size() - 1) / 2];
        if (median > tolerance.typical) {
            fail(SI_NUMERIC, name, ": the median row's error is ", number_text(median, 2),
                 ", allowed ", number_text(tolerance.typical));
        }
        seen = {std::max(seen.typical, median), std::max(seen.worst, row_errors.back())};
    }
    return concat("median error ", number_text(seen.typical, 2), " of ",
                  number_text(tolerance.typical), ", largest ", number_text(seen.worst, 2), " of ",
                  number_text(tolerance.worst));
}

std::string expect_same_bits(const Trace& actual, const Trace& expected) {
    if (expected.empty()) fail(SI_INTERNAL, "the case recorded nothing");
    for (const auto& [name, expected_rows] : expected) {
        const Rows& actual_rows = matching_rows(actual, name, expected_rows);
        for (const auto& [place, row] : expected_rows) {
            const std::vector<float>& other = actual_rows.at(place);
            for (size_t i = 0; i < row.size(); ++i) {
                // Two outputs that were both left poisoned are no match.
                if (std::isnan(row[i]) ||
                    std::bit_cast<uint32_t>(other[i]) != std::bit_cast<uint32_t>(row[i])) {
                    mismatch(name, place, i, other[i], row[i], " (the bits must be equal)");
                }
            }
        }
    }
    return "equal bits";
}

}  // namespace sparkinfer::conformance

#include "common/mxfp8.h"

#include <doctest/doctest.h>

using namespace sparkinfer::mxfp8;

TEST_CASE("E4M3 rounds to the nearest value, and to the even code between two") {
    const auto value_of = [](int code) {
        return code < 8 ? std::ldexp(static_cast<float>(code), -9)
                        : std::ldexp(static_cast<float>(8 + code % 8), code / 8 - 10);
    };
    for (int code = 0; code < 126; ++code) {
        const float middle = (value_of(code) + value_of(code + 1)) / 2;
        CHECK(from_e4m3(static_cast<uint8_t>(code + 128)) == -value_of(code));
        CHECK(to_e4m3(value_of(code)) == code);
        CHECK(to_e4m3(std::nextafter(middle, 0.0F)) == code);
        CHECK(to_e4m3(middle) == code + code % 2);
        CHECK(to_e4m3(-std::nextafter(middle, 500.0F)) == code + 129);
    }
    CHECK(from_e4m3(to_e4m3(1e30F)) == 448);
    CHECK(std::isnan(from_e4m3(to_e4m3(NAN))));
}

TEST_CASE("the two scale rules of MXFP8 change exponent at their own edges") {
    CHECK(scale(input_exponent(224.1F)) == 1);
    CHECK(scale(input_exponent(447.9F)) == 1);
    CHECK(scale(input_exponent(448.1F)) == 2);
    CHECK(scale(input_exponent(0)) == 0x1p-42F);
    CHECK(scale(activation_exponent(192)) == 1);
    CHECK(scale(activation_exponent(383.9F)) == 1);
    CHECK(scale(activation_exponent(384)) == 2);
    CHECK(rounded(0, activation_exponent(0)) == 0);
    CHECK(std::isnan(rounded(INFINITY, input_exponent(INFINITY))));
    CHECK(std::isnan(rounded(INFINITY, activation_exponent(INFINITY))));
}

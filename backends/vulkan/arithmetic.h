// Counting in whole units.
#pragma once

#include <type_traits>

namespace sparkinfer::vulkan {

template <class Number>
constexpr Number divide_up(Number count, std::type_identity_t<Number> unit) {
    return (count + unit - 1) / unit;
}

template <class Number>
constexpr Number round_up(Number count, std::type_identity_t<Number> unit) {
    return divide_up(count, unit) * unit;
}

}  // namespace sparkinfer::vulkan

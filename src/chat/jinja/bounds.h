// Templates come with models, so nothing that they do is unbounded.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/error.h"

namespace sparkinfer::jinja {

constexpr size_t kMaxValueBytes = size_t{64} << 20U;  // with all that the value holds
constexpr size_t kMaxItems = size_t{1} << 20U;
constexpr size_t kMaxValueDepth = 128;
constexpr size_t kMaxSourceBytes = size_t{1} << 20U;
constexpr size_t kMaxSyntaxDepth = 64;
constexpr size_t kMaxEvaluationDepth = 600;

// Work is counted in bytes made or read, so one budget bounds both time and memory.
constexpr size_t kItemCost = 32;
constexpr size_t kStepCost = 64;
constexpr size_t kObjectCost = 256;
constexpr uint64_t kBaseBudget = uint64_t{1} << 29U;
constexpr uint64_t kBudgetPerInputByte = 512;

template <class... Parts>
[[noreturn]] void raise(const Parts&... parts) {
    fail(SI_TEMPLATE, parts...);
}

template <class... Parts>
[[noreturn]] void raise_at(size_t line, const Parts&... parts) {
    raise("chat template, line ", line, ": ", parts...);
}

inline void require_value_bytes(size_t bytes) {
    if (bytes > kMaxValueBytes) raise("a value grew past ", kMaxValueBytes >> 20U, " MiB");
}

inline void require_item_count(size_t count) {
    if (count > kMaxItems) raise("a sequence grew past ", kMaxItems, " items");
}

// Counts one level of recursion while it lives.
class Nesting {
public:
    explicit Nesting(size_t& depth) : depth_(depth) { ++depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

private:
    size_t& depth_;
};

}  // namespace sparkinfer::jinja

// The GGUF container.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor.h"

namespace sparkinfer {

enum class GgufKind : uint32_t {
    kU8,
    kI8,
    kU16,
    kI16,
    kU32,
    kI32,
    kF32,
    kBool,
    kString,
    kArray,
    kU64,
    kI64,
    kF64
};

// A value's elements as stored. A scalar is one element.
struct GgufValue {
    GgufKind kind;
    bool is_array;
    uint64_t count;
    std::span<const uint8_t> bytes;
};

// Keys, values and returned strings are views of the header, and live as long as it does. Strings
// are not checked to be UTF-8. A value of the wrong kind, or a missing key that has no fallback,
// throws Error(SI_BAD_MODEL) naming the key.
class GgufMetadata {
public:
    // A repeated key is an error.
    void insert(std::string_view key, const GgufValue& value);

    [[nodiscard]] const std::map<std::string_view, GgufValue>& entries() const { return values_; }
    [[nodiscard]] bool has(std::string_view key) const;
    [[nodiscard]] bool is_array(std::string_view key) const;
    // The number of an array's elements.
    [[nodiscard]] uint64_t length(std::string_view key) const;

    [[nodiscard]] std::string_view string(std::string_view key) const;
    [[nodiscard]] std::string_view string(std::string_view key, std::string_view fallback) const;
    // Any integer kind, or a boolean.
    [[nodiscard]] int64_t integer(std::string_view key) const;
    [[nodiscard]] int64_t integer(std::string_view key, int64_t fallback) const;
    // Any float or integer kind.
    [[nodiscard]] double number(std::string_view key) const;
    [[nodiscard]] bool boolean(std::string_view key, bool fallback) const;

    [[nodiscard]] std::vector<std::string_view> strings(std::string_view key) const;
    [[nodiscard]] std::vector<int64_t> integers(std::string_view key) const;
    [[nodiscard]] std::vector<float> floats(std::string_view key) const;

private:
    [[nodiscard]] const GgufValue& at(std::string_view key) const;

    std::map<std::string_view, GgufValue> values_;
};

struct Gguf {
    ModelFiles files;
    std::shared_ptr<std::byte[]> header;  // of the first file
    GgufMetadata metadata;
    TensorMap tensors;
};

// Opens a file, or all the shards of a split file given its first.
Gguf open_gguf(const std::string& path);

}  // namespace sparkinfer

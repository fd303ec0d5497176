#include <cstring>

#include "formats/diagnose.h"
#include "formats/gguf.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

template <class Number>
Number element(const GgufValue& value, size_t index) {
    Number number;
    std::memcpy(&number, value.bytes.data() + index * sizeof(Number), sizeof(Number));
    return number;
}

[[noreturn]] void fail_kind(std::string_view key, const char* wanted) {
    fail(SI_BAD_MODEL, "GGUF key ", quote_name(key), " must be ", wanted);
}

int64_t integer_at(const GgufValue& value, size_t index, std::string_view key, const char* wanted) {
    switch (value.kind) {
        case GgufKind::kU8:
        case GgufKind::kBool: return element<uint8_t>(value, index);
        case GgufKind::kI8: return element<int8_t>(value, index);
        case GgufKind::kU16: return element<uint16_t>(value, index);
        case GgufKind::kI16: return element<int16_t>(value, index);
        case GgufKind::kU32: return element<uint32_t>(value, index);
        case GgufKind::kI32: return element<int32_t>(value, index);
        case GgufKind::kI64: return element<int64_t>(value, index);
        case GgufKind::kU64:
            if (element<int64_t>(value, index) < 0) fail_kind(key, "below 2^63");
            return element<int64_t>(value, index);
        default: fail_kind(key, wanted);
    }
}

double number_at(const GgufValue& value, size_t index, std::string_view key, const char* wanted) {
    switch (value.kind) {
        case GgufKind::kF32: return element<float>(value, index);
        case GgufKind::kF64: return element<double>(value, index);
        case GgufKind::kU64: return static_cast<double>(element<uint64_t>(value, index));
        default: return static_cast<double>(integer_at(value, index, key, wanted));
    }
}

// The parser has checked the lengths.
std::string_view take_string(const uint8_t*& at) {
    uint64_t length = 0;
    std::memcpy(&length, at, sizeof(length));
    const std::string_view text(reinterpret_cast<const char*>(at) + sizeof(length), length);
    at += sizeof(length) + length;
    return text;
}

}  // namespace

void GgufMetadata::insert(std::string_view key, const GgufValue& value) {
    if (!values_.emplace(key, value).second) {
        fail(SI_BAD_MODEL, "key ", quote_name(key), " is repeated");
    }
}

const GgufValue& GgufMetadata::at(std::string_view key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) fail(SI_BAD_MODEL, "GGUF key ", quote_name(key), " is missing");
    return found->second;
}

bool GgufMetadata::has(std::string_view key) const {
    return values_.contains(key);
}

bool GgufMetadata::is_array(std::string_view key) const {
    return has(key) && at(key).is_array;
}

uint64_t GgufMetadata::length(std::string_view key) const {
    if (!at(key).is_array) fail_kind(key, "an array");
    return at(key).count;
}

std::string_view GgufMetadata::string(std::string_view key) const {
    const GgufValue& value = at(key);
    if (value.is_array || value.kind != GgufKind::kString) fail_kind(key, "a string");
    const uint8_t* next = value.bytes.data();
    return take_string(next);
}

std::string_view GgufMetadata::string(std::string_view key, std::string_view fallback) const {
    return has(key) ? string(key) : fallback;
}

int64_t GgufMetadata::integer(std::string_view key) const {
    if (is_array(key)) fail_kind(key, "an integer");
    return integer_at(at(key), 0, key, "an integer");
}

int64_t GgufMetadata::integer(std::string_view key, int64_t fallback) const {
    return has(key) ? integer(key) : fallback;
}

double GgufMetadata::number(std::string_view key) const {
    if (is_array(key)) fail_kind(key, "a number");
    return number_at(at(key), 0, key, "a number");
}

bool GgufMetadata::boolean(std::string_view key, bool fallback) const {
    if (is_array(key)) fail_kind(key, "a boolean");
    return has(key) ? integer_at(at(key), 0, key, "a boolean") != 0 : fallback;
}

std::vector<std::string_view> GgufMetadata::strings(std::string_view key) const {
    const GgufValue& value = at(key);
    if (!value.is_array || (value.kind != GgufKind::kString && value.count > 0)) {
        fail_kind(key, "an array of strings");
    }
    std::vector<std::string_view> texts(value.count);
    const uint8_t* next = value.bytes.data();
    for (std::string_view& text : texts) text = take_string(next);
    return texts;
}

std::vector<int64_t> GgufMetadata::integers(std::string_view key) const {
    const GgufValue& value = at(key);
    std::vector<int64_t> numbers(length(key));
    for (size_t i = 0; i < numbers.size(); ++i) {
        numbers[i] = integer_at(value, i, key, "an array of integers");
    }
    return numbers;
}

std::vector<float> GgufMetadata::floats(std::string_view key) const {
    const GgufValue& value = at(key);
    std::vector<float> numbers(length(key));
    for (size_t i = 0; i < numbers.size(); ++i) {
        numbers[i] = static_cast<float>(number_at(value, i, key, "an array of numbers"));
    }
    return numbers;
}

}  // namespace sparkinfer

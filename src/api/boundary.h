// What every C entry point does: check pointers, copy sized structs, and catch everything.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

#include "platform/error.h"
#include "platform/process.h"
#include "sparkinfer.h"

namespace sparkinfer::api {

// Call it inside a catch block.
sparkinfer_status report_current_exception(sparkinfer_error** error) noexcept;

template <class Body>
sparkinfer_status guard(sparkinfer_error** error, const Body& body) noexcept {
    const DefaultArithmetic arithmetic;
    try {
        body();
        return SPARKINFER_OK;
    } catch (...) {
        return report_current_exception(error);
    }
}

template <class T>
T& require(T* pointer, const char* name) {
    if (pointer == nullptr) fail(SI_INVALID_ARGUMENT, name, " is null");
    if constexpr (requires { pointer->origin.is_inherited(); }) {
        if (pointer->origin.is_inherited()) {
            fail(SI_INVALID_ARGUMENT, "this ", name,
                 " belongs to the parent process: after fork(), load the model again");
        }
    }
    return *pointer;
}

// An inherited handle is abandoned, since its destructor would wait for threads that are not there.
template <class Handle>
void free_handle(Handle* handle) noexcept {
    const DefaultArithmetic arithmetic;
    if (handle != nullptr && !handle->origin.is_inherited()) delete handle;
}

// An empty array may be null.
template <class T>
std::span<T> array_argument(T* data, uint64_t count, const char* name) {
    if (count > PTRDIFF_MAX / sizeof(T))
        fail(SI_INVALID_ARGUMENT, name, " has a length of ", count);
    if (count > 0) require(data, name);
    return {data, static_cast<size_t>(count)};
}

// Unchecked bytes, for paths. Fails if they hold a NUL.
std::string_view path_argument(const char* path, uint64_t length, const char* name);
// Fails unless it is UTF-8.
std::string_view text_argument(const char* text, uint64_t length, const char* name);

template <class Enum>
Enum enum_argument(int32_t value, Enum last, const char* name) {
    if (value < 0 || value > static_cast<int32_t>(last)) {
        fail(SI_INVALID_ARGUMENT, "unknown ", name, ": ", value);
    }
    return static_cast<Enum>(value);
}

void require_known_flags(uint32_t flags, uint32_t known, const char* name);

// Fails if the struct could not hold its own size and one field, or ends inside a field.
void require_struct_size(uint32_t size, size_t alignment, const char* name);
// A newer caller's fields are zero unless it wants something that this library lacks.
void require_zero_tail(const void* given, size_t known_size, uint32_t size, const char* name);

// Fields that an older caller lacks keep their defaults.
template <class Struct>
Struct read_struct(const Struct* given, Struct defaults, const char* name) {
    const uint32_t size = require(given, name).size;
    require_struct_size(size, alignof(Struct), name);
    require_zero_tail(given, sizeof(Struct), size, name);
    std::memcpy(&defaults, given, std::min<size_t>(size, sizeof(Struct)));
    return defaults;
}

// Writes `size` bytes and no more. Fields that only a newer caller knows become zero.
template <class Struct>
void write_struct(Struct* target, uint32_t size, Struct value, const char* name) {
    require(target, name);
    require_struct_size(size, alignof(Struct), name);
    value.size = size;
    std::memset(target, 0, size);
    std::memcpy(target, &value, std::min<size_t>(size, sizeof(Struct)));
}

template <class Struct>
void write_struct(Struct* target, const Struct& value, const char* name) {
    write_struct(target, require(target, name).size, value, name);
}

// Stores the full count, and then fails if the buffer is too small for it.
template <class Range, class T>
void write_array(const Range& values, T* buffer, uint64_t capacity, uint64_t* count) {
    require(count, "the pointer for the count") = values.size();
    if (values.size() > capacity) {
        fail(SI_BUFFER_TOO_SMALL, "the result has a length of ", values.size(),
             ", but the buffer holds ", capacity);
    }
    std::ranges::copy(values, array_argument(buffer, values.size(), "the buffer").begin());
}

}  // namespace sparkinfer::api

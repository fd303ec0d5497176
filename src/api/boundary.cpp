#include "api/boundary.h"

#include <new>
#include <string>

#include "text/utf8.h"

struct sparkinfer_error {
    sparkinfer_status status;
    std::string message;
};

namespace sparkinfer::api {
namespace {

// No struct will grow this far, so a larger size is an uninitialised one.
constexpr uint32_t kLargestStruct = 4096;

std::string_view bytes_argument(const char* bytes, uint64_t length, const char* name) {
    if (length == SPARKINFER_NUL_TERMINATED) return &require(bytes, name);
    const std::span<const char> array = array_argument(bytes, length, name);
    return {array.data(), array.size()};
}

sparkinfer_status report(sparkinfer_error** error, sparkinfer_status status,
                         const char* message) noexcept {
    if (error == nullptr) return status;
    try {
        // A message may quote a path or a name from a damaged file.
        Utf8Decoder decoder;
        std::string text = decoder.push(message);
        text += decoder.finish();
        *error = new sparkinfer_error{status, std::move(text)};
    } catch (const std::bad_alloc&) {
        *error = nullptr;
    }
    return status;
}

}  // namespace

sparkinfer_status report_current_exception(sparkinfer_error** error) noexcept {
    try {
        throw;
    } catch (const Error& failure) {
        return report(error, failure.status(), failure.what());
    } catch (const std::bad_alloc&) {
        return report(error, SPARKINFER_ERROR_OUT_OF_MEMORY, "out of host memory");
    } catch (const std::exception& failure) {
        return report(error, SPARKINFER_ERROR_INTERNAL, failure.what());
    } catch (...) {
        return report(error, SPARKINFER_ERROR_INTERNAL, "unknown exception");
    }
}

std::string_view path_argument(const char* path, uint64_t length, const char* name) {
    const std::string_view bytes = bytes_argument(path, length, name);
    if (bytes.find('\0') != std::string_view::npos) {
        fail(SI_INVALID_ARGUMENT, name, " has a NUL within its length");
    }
    return bytes;
}

std::string_view text_argument(const char* text, uint64_t length, const char* name) {
    const std::string_view bytes = bytes_argument(text, length, name);
    require_utf8(bytes, name);
    return bytes;
}

void require_known_flags(uint32_t flags, uint32_t known, const char* name) {
    if ((flags & ~known) != 0) fail(SI_INVALID_ARGUMENT, "unknown ", name, ": ", flags & ~known);
}

void require_struct_size(uint32_t size, size_t alignment, const char* name) {
    if (size <= sizeof(size) || size > kLargestStruct || size % alignment != 0) {
        fail(SI_INVALID_ARGUMENT, name, ".size is ", size, ", but must be the size of the struct");
    }
}

void require_zero_tail(const void* given, size_t known_size, uint32_t size, const char* name) {
    const auto* bytes = static_cast<const unsigned char*>(given);
    for (size_t offset = known_size; offset < size; ++offset) {
        if (bytes[offset] != 0) {
            fail(SI_UNSUPPORTED, name, " sets a field at offset ", offset,
                 " that needs a newer version of the library");
        }
    }
}

}  // namespace sparkinfer::api

uint32_t sparkinfer_version(void) {
    return SPARKINFER_VERSION_MAJOR * 10000 + SPARKINFER_VERSION_MINOR * 100 +
           SPARKINFER_VERSION_PATCH;
}

sparkinfer_status sparkinfer_error_status(const sparkinfer_error* error) {
    return error != nullptr ? error->status : SPARKINFER_OK;
}

const char* sparkinfer_error_message(const sparkinfer_error* error) {
    return error != nullptr ? error->message.c_str() : "";
}

void sparkinfer_error_free(sparkinfer_error* error) {
    delete error;
}

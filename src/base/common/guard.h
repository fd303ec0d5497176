// Turns exceptions into statuses at a backend's table.
#pragma once

#include <new>
#include <string_view>

#include "device.h"
#include "platform/error.h"

namespace sparkinfer {

template <size_t Size>
void copy_text(char (&to)[Size], std::string_view text) noexcept {
    to[text.copy(to, Size - 1)] = '\0';
}

template <class Body>
si_status guarded(si_error* error, const Body& body) noexcept {
    try {
        body();
        return SI_OK;
    } catch (const Error& failure) {
        copy_text(error->message, failure.what());
        return failure.status();
    } catch (const std::bad_alloc&) {
        copy_text(error->message, "out of host memory");
        return SI_OUT_OF_MEMORY;
    } catch (const std::exception& failure) {
        copy_text(error->message, failure.what());
        return SI_INTERNAL;
    }
}

}  // namespace sparkinfer

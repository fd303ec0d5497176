// Takes a function or an object from a library that was opened at run time.
#pragma once

#include "platform/dynamic_library.h"
#include "platform/error.h"

namespace sparkinfer::split {

template <class Pointer>
void bind(const DynamicLibrary& library, const char* name, Pointer& pointer) {
    pointer = reinterpret_cast<Pointer>(library.symbol(name));
    if (pointer == nullptr) fail(SI_DEVICE, "the collective library has no ", name);
}

}  // namespace sparkinfer::split

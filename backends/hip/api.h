// AMD's runtime, opened at run time.
#pragma once

#include <type_traits>

#include "hip/abi.h"
#include "platform/dynamic_library.h"

namespace sparkinfer::hip {

class Api {
public:
    // Throws Error(SI_DEVICE) if there is no runtime, or it is too old or has no device.
    Api();

    // Throws an error that names what was being done.
    void check(Status status, const char* doing) const;
    // HIP keeps a thread's last failure, which the application would take for one of its own.
    void forget(Status status) const;

#define SI_MEMBER(name, Signature) std::add_pointer_t<Signature> name = nullptr;
    SI_HIP_CALLS(SI_MEMBER)
#undef SI_MEMBER

    int device_count = 0;

private:
    DynamicLibrary library_;
};

}  // namespace sparkinfer::hip

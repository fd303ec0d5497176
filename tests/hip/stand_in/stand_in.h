// A stand-in for AMD's runtime, which sends launches to the emulator. The environment sets it up:
//   SPARKINFER_TEST_HIP_CARDS         their targets, as "gfx1036,gfx950" (default: no card)
//   SPARKINFER_TEST_HIP_PROCESSORS    of each card (default 4)
//   SPARKINFER_TEST_HIP_MEBIBYTES     of each card (default 8192)
//   SPARKINFER_TEST_HIP_WRONG_LAYOUT  if set, matrix instructions differ from AMD's tables
//
// Queued work runs only when something waits for it, and fresh memory is full of NaNs. A call that
// breaks HIP's rules aborts the process, and so does an object that is live when the process ends.
#pragma once

#include <cstddef>
#include <cstdint>

#include "hip/abi.h"

#pragma GCC visibility push(default)

namespace sparkinfer::hip {

extern "C" {
#define SI_DECLARE(name, Signature) \
    using name##_type = Signature;  \
    name##_type name;
SI_HIP_CALLS(SI_DECLARE)
#undef SI_DECLARE
}

}  // namespace sparkinfer::hip

// For the tests that link it.
namespace sparkinfer::stand_in {

// Starts the counts anew, and makes that call of the function fail, counting from 1; 0 fails none.
// A release that fails still frees its object.
void fail_call(const char* function, uint64_t number);
// Makes every call fail until the next fail_call.
void lose_device();
uint64_t calls_of(const char* function);

size_t live_objects();
// The threads whose next hipGetLastError would report a failure.
size_t unclaimed_failures();

}  // namespace sparkinfer::stand_in

#pragma GCC visibility pop

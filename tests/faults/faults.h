// Makes the Nth call of a kind fail. The program replaces the C library's functions to do so.
#pragma once

#include <cstdint>

namespace faults {

enum class Kind : uint8_t { kNone, kMemory, kFile, kDevice };

// Calls count from 1. If the fault `lasts`, every later call fails too.
void arm(Kind kind, uint64_t number, bool lasts);
// Returns how many calls there were since arming.
uint64_t disarm();

// Blocks of memory, mappings and descriptors.
int64_t held_resources();

}  // namespace faults

// For a module, which finds it by name.
extern "C" __attribute__((visibility("default"))) bool device_call_fails();

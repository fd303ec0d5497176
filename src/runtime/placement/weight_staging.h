// The host memory that weights take on their way from the files to their places.
#pragma once

#include "runtime/placement/arrangement.h"

namespace sparkinfer {

// What a part counts among its weights but leaves in the files.
uint64_t bytes_left_in_files(const PlannedModel& part, const WeightTable& table);

// What loading needs for a while, beyond the weights' final places and any copies of the files.
uint64_t passing_bytes(const WeightTable& table, BackendKind backend, FileAccess access);

// Null for a copy: its pages would be released from the process's count, but not from memory.
ReleasePages page_releaser(const WeightFiles& files);

}  // namespace sparkinfer

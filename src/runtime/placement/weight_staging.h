// The host memory that weights take on their way from the files to their places.
#pragma once

#include "runtime/placement/arrangement.h"

namespace sparkinfer {

// In all of these, `drafter` is null unless there is one with weights.

uint64_t file_bytes(const ModelDescription& model, const ModelDescription* drafter);

// What copies of the files add to an arrangement, whose CPU parts read some weights from them.
uint64_t copy_bytes(const Arrangement& arrangement, const ModelDescription& model,
                    const ModelDescription* drafter);

// What loading needs for a while, beyond the weights' final places and any copies of the files.
uint64_t passing_bytes(const Arrangement& arrangement, const ModelDescription& model,
                       const ModelDescription* drafter, FileAccess access);

// It leaves copies alone: their pages would leave the process's count, but not memory.
ReleasePages page_releaser(const ModelDescription& model, const ModelDescription* drafter);

}  // namespace sparkinfer

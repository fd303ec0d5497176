// Tensor parallelism within a process: a thread for each rank.
#pragma once

#include "split/composite.h"
#include "split/nccl.h"

namespace sparkinfer::split {

// Without `nccl`, or on a backend that has no stream for it, the ranks add in host memory.
std::unique_ptr<Group> make_thread_team(std::span<const Part> parts, std::unique_ptr<Nccl> nccl);

}  // namespace sparkinfer::split

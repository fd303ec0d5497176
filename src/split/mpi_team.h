// Tensor parallelism across processes. Rank 0 has the scheduler, and sends its commands to the
// rest.
#pragma once

#include <functional>

#include "split/composite.h"
#include "split/mpi.h"

namespace sparkinfer::split {

// Calls `use` with a whole weight of the target or its companion, from this process's own files
// unless `known` has it. Returns the weight's fingerprint.
using ReadWeight = std::function<uint64_t(uint32_t model, uint32_t weight, const Local& known,
                                          const std::function<void(const Local&)>& use)>;

// For rank 0.
std::unique_ptr<Group> make_mpi_team(const Part& part, std::shared_ptr<Mpi> mpi,
                                     ReadWeight read_weight);

// For the others. Returns when rank 0 drops its team.
void follow_mpi_team(const Part& part, Mpi& mpi, const ReadWeight& read_weight);

}  // namespace sparkinfer::split

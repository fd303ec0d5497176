// Makes a placement's parts on their backends.
#pragma once

#include "runtime/placement.h"
#include "runtime/weight_feed.h"
#include "split/mpi.h"

namespace sparkinfer {

struct Assembly {
    // Host memory for checkpoints, and for the pages of any part on the CPU.
    std::shared_ptr<exec::Budget> host_budget;
    std::unique_ptr<exec::Model> target, companion;  // the second is null if no drafter has weights
};

// `mpi` is null unless the ranks are processes, and this is then rank 0.
Assembly assemble(const Placement& placement, const Settings& settings, WeightFeed& feed,
                  std::shared_ptr<split::Mpi> mpi);

// For the other ranks. Returns once rank 0 has freed its model.
void follow(const Placement& placement, const Settings& settings, split::Mpi& mpi);

// Chooses this process's device, and lists it once for each rank with the least memory of any.
std::vector<Device> devices_of_ranks(Settings settings, split::Mpi& mpi);

}  // namespace sparkinfer

// A library with NCCL's entry points that moves no data, and records what each rank asks of it.
#pragma once

#include <cstddef>
#include <vector>

struct NcclCall {
    bool gathers;
    size_t count;
    bool operator==(const NcclCall&) const = default;
};

struct NcclRank {
    int device = 0;
    std::vector<NcclCall> calls = {};
    void* stream = nullptr;  // of the latest call
    bool is_aborted = false, is_destroyed = false;
};

// Of the latest ncclCommInitAll.
std::vector<NcclRank>& nccl_ranks();

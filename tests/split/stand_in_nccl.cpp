#include "stand_in_nccl.h"

namespace {

constexpr int kInvalidArgument = 4, kFloat32 = 7;

int record(NcclRank* rank, NcclCall call, int type, void* stream) {
    if (type != kFloat32 || rank->is_aborted || rank->is_destroyed) return kInvalidArgument;
    rank->calls.push_back(call);
    rank->stream = stream;
    return 0;
}

}  // namespace

std::vector<NcclRank>& nccl_ranks() {
    static std::vector<NcclRank> ranks;
    return ranks;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int ncclCommInitAll(NcclRank** ranks, int count, const int* devices) {
    nccl_ranks().assign(count, {});
    for (int i = 0; i < count; ++i) (ranks[i] = &nccl_ranks()[i])->device = devices[i];
    return 0;
}
int ncclAllReduce(const void*, void*, size_t count, int type, int op, NcclRank* rank,
                  void* stream) {
    return op == 0 ? record(rank, {false, count}, type, stream) : kInvalidArgument;
}
int ncclAllGather(const void*, void*, size_t count, int type, NcclRank* rank, void* stream) {
    return record(rank, {true, count}, type, stream);
}
int ncclGroupStart() {
    return 0;
}
int ncclGroupEnd() {
    return 0;
}
int ncclCommAbort(NcclRank* rank) {
    rank->is_aborted = true;
    return 0;
}
int ncclCommDestroy(NcclRank* rank) {
    rank->is_destroyed = true;
    return 0;
}
const char* ncclGetErrorString(int) {
    return "invalid argument";
}
}
// NOLINTEND(readability-identifier-naming)

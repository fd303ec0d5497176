// One rank's share of a model under tensor parallelism.
#pragma once

#include "models/model.h"
#include "split/share.h"

namespace sparkinfer {

// The description has the shapes of the weights but not their bytes. It lists the whole ones too,
// which its layers no longer name.
struct RankModel {
    ModelDescription model;
    std::vector<split::Share> shares;  // by weight
};

// Heads, hidden widths and the vocabulary are divided; the rest is repeated. Fails, with the counts
// that would do, if `ranks` does not divide the heads or the blocks.
RankModel share_of(const ModelDescription& whole, uint32_t rank, uint32_t ranks);

}  // namespace sparkinfer

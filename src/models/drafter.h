// A drafter that reads its target's hidden states, as data. docs/models.md has the maths.
#pragma once

#include <algorithm>

#include "models/model.h"

namespace sparkinfer {

// An MTP head drafts among this many of the vocabulary's first tokens, which BPE numbers by how
// common they are. Reading the whole head would take longer than all the rest of a step.
inline constexpr uint32_t kMtpVocabulary = 65536;

enum class DrafterKind : uint8_t { kMtp, kBlock /* DFlash and DSpark */ };

// A weight of the drafter that is the target's weight `lender`, or its first rows.
struct Loan {
    int32_t weight, lender;
};

struct DrafterDescription {
    DrafterKind kind = DrafterKind::kMtp;
    // Its layers and its weight table. `architecture` is "mtp", "dflash" or "dspark". The
    // vocabulary is the target's, though the head may have fewer rows.
    ModelDescription model;
    std::vector<Loan> loans;
    Taps taps;  // that the target must have

    // features = rms(fusion [rms(embedding, embedding_norm); rms(each tap, its norm)], fusion_norm)
    // Only MTP has the embedding, and the other norms are optional.
    int32_t embedding_norm = SI_NONE;
    std::vector<int32_t> tap_norms;
    Linear fusion;
    int32_t fusion_norm = SI_NONE;
    bool layers_norm_context = true;  // before they make keys and values of the features

    // Only a block drafter has these; see si_chain.
    uint32_t block_size = 0;  // at most SI_RUN_ROWS
    int32_t mask_token = 0;
    bool drafts_from_anchor = false;  // k drafts take k rows, rather than k + 1
    int32_t places = SI_NONE, chain_table = SI_NONE, chain_link = SI_NONE;

    [[nodiscard]] uint32_t tap_width() const {
        return model.width * static_cast<uint32_t>(taps.output_state ? 1 : taps.layers.size());
    }
    [[nodiscard]] uint32_t block_rows(uint32_t drafts) const {
        return drafts + (drafts_from_anchor ? 0 : 1);
    }
    // A verify pass also holds the anchor.
    [[nodiscard]] uint32_t most_drafts() const {
        const uint32_t most = SI_RUN_ROWS - 1;
        return kind == DrafterKind::kMtp ? most : std::min(most, block_size - block_rows(0));
    }
};

// Whether it is an MTP sidecar or a block drafter, supported or not, rather than a whole model.
bool holds_drafter(const ModelSource& source);

// The block drafter in `source`, or else its MTP head: `source` may be the target's own. Throws,
// naming the cause, if there is none or it does not fit. `target` must outlive the result.
DrafterDescription describe_drafter(const ModelSource& source, const ModelDescription& target,
                                    std::optional<si_type> quantise = {});

}  // namespace sparkinfer

// Recipes for the two ops that keep state.
#pragma once

#include "conformance/network.h"

namespace sparkinfer::conformance {

// How an op's result is exposed: itself, or through a matrix after either kind of quantisation.
enum class Ending { kFloats, kFolded, kSeparate };

struct Attention {
    uint32_t heads = 2, kv_heads = 1, head_size = 64, rope_size = head_size;
    si_rope_pairing pairing = SI_ROPE_NEOX;
    bool norms = false, gated = false;
    float rope_scale = 1;
};

struct DeltaRule {
    uint32_t key_heads = 1, value_heads = 1;
    bool alike_rows = false;  // nearly parallel keys, written at nearly full strength
};

// `index` counts the plan's ops of that kind.
void add_attention(Plan& plan, const Attention& shape, Ending ending = Ending::kFloats,
                   uint32_t index = 0);
void add_delta_rule(Plan& plan, const DeltaRule& shape, Ending ending = Ending::kFloats,
                    uint32_t index = 0);

}  // namespace sparkinfer::conformance

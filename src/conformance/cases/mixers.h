// Recipes for the ops that keep state.
#pragma once

#include "conformance/network.h"

namespace sparkinfer::conformance {

// How an op's result is exposed: itself, or through a matrix after either kind of quantisation.
enum class Ending { kFloats, kFolded, kSeparate };

enum class Gate { kNone, kPerHead, kPerElement };  // by softplus

struct Attention {
    uint32_t heads = 2, kv_heads = 1, head_size = 64, rope_size = head_size;
    si_rope_pairing pairing = SI_ROPE_NEOX;
    bool norms = false, gated = false;
    float rope_scale = 1;
    Gate gate = Gate::kNone;
    uint32_t window = 0;
    bool sees_block = false, only_appends = false;
};

struct LatentAttention {
    uint32_t heads = 1;
    si_type key_up = SI_TYPE_Q8_0, value_up = key_up;
    bool gated = true;
};

struct DeltaRule {
    uint32_t key_heads = 1, value_heads = 1;
    bool alike_rows = false;  // nearly parallel keys, written at nearly full strength
};

struct ChannelDelta {
    uint32_t heads = 1;
    float decay_floor = -5;
    bool alike_rows = false;
    bool forgets = false;  // half of the channels decay as fast as they can, in every row
};

// `index` counts the plan's ops of that kind.
void add_attention(Sketch& plan, const Attention& shape, Ending ending = Ending::kFloats,
                   uint32_t index = 0);
void add_delta_rule(Sketch& plan, const DeltaRule& shape, Ending ending = Ending::kFloats,
                    uint32_t index = 0);
void add_latent_attention(Sketch& plan, const LatentAttention& shape,
                          Ending ending = Ending::kFloats, uint32_t index = 0);
void add_channel_delta(Sketch& plan, const ChannelDelta& shape, Ending ending = Ending::kFloats,
                       uint32_t index = 0);

}  // namespace sparkinfer::conformance
